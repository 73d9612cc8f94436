"""Lightning starts the second rank itself, inside `fit`. Each writes what it saw to RANK.json."""

import json
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import stoker

EPOCHS = 2


class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(16, 1)
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained.append(batch["y"][: len(batch["y"]) - batch.padding].tolist())
        return self.layer(batch["x"]).square().mean()

    def validation_step(self, batch):
        self.validated += batch["y"][: len(batch["y"]) - batch.padding].tolist()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def fit(loader, checkpoint=None, callbacks=()):
    net = Net()
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=EPOCHS,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
    )
    trainer.fit(net, loader.torch(), loader.derive().torch(), ckpt_path=checkpoint)
    trainer.strategy.barrier()
    weights = net.layer.weight.tolist()
    return {"trained": net.trained, "validated": net.validated, "weights": weights}


def open_loader():
    return stoker.Loader(sys.argv[1], batch_size=30, rank="auto", world_size="auto")


def saver(name, **when):
    return ModelCheckpoint("saved", name + "-{step}", save_top_k=-1, **when)


def main():
    unsaid, early = stoker.Loader(sys.argv[1]), open_loader()
    report = {"length_before_fit": len(early), "resumed": {}}
    next(iter(early))
    savers = [
        saver("batch", every_n_train_steps=1),
        saver("validation", every_n_epochs=1, save_on_train_epoch_end=False),
    ]
    report["unbroken"] = fit(early, callbacks=savers)
    fit(open_loader(), callbacks=[saver("epoch", save_on_train_epoch_end=True)])
    for checkpoint in sorted(Path("saved").iterdir()):
        report["resumed"][checkpoint.stem] = fit(open_loader(), checkpoint)
    try:
        fit(unsaid)
    except stoker.SpecError as error:
        report["unsaid"] = str(error)
    Path(f"{torch.distributed.get_rank()}.json").write_text(json.dumps(report))
    torch.distributed.barrier()


if __name__ == "__main__":
    main()
