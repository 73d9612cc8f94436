"""Lightning makes each DataLoader again for its two ranks. Each writes what it saw to RANK.json."""

import json
import os
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils import data

import stoker

CPU = min(os.sched_getaffinity(0))
KEYS = {"hang_timeout": 40, "give_up_after": 200, "cpus": [CPU]}
ROWS = data.TensorDataset(torch.arange(23))


class Wrapped(data.DataLoader):
    def __init__(self, dataset, **others):
        super().__init__(dataset, **others)


class Net(lightning.LightningModule):
    def __init__(self, make):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(1, 1)
        self.make, self.trained, self.validated = make, [], []

    def train_dataloader(self):
        return self.make(True)

    def val_dataloader(self):
        return self.make(False)

    def training_step(self, batch):
        self.trained.append(batch[0].tolist())
        return self.layer(batch[0][:, None].float()).square().mean()

    def validation_step(self, batch):
        self.validated.append(batch[0].tolist())

    def on_train_end(self):
        loader = self.trainer.train_dataloader
        self.loader = {"sampler": type(loader.sampler).__name__}
        if isinstance(loader, stoker.DataLoader):
            self.loader["keys"] = loader._epochs.keys == KEYS
            self.loader["count"] = type(loader.num_workers).__name__
            self.loader["has workers"] = bool(loader.stats()["workers"])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def fit(make, checkpoint=None, callbacks=()):
    net = Net(make)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=3,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
    )
    trainer.fit(net, ckpt_path=checkpoint)
    trainer.strategy.barrier()
    seen = {"trained": net.trained, "validated": net.validated, "loader": net.loader}
    return seen | {"weights": net.layer.weight.tolist()}


def plain(shuffle, kind=data.DataLoader):
    return kind(ROWS, batch_size=4, shuffle=shuffle)


def ours(shuffle):
    return stoker.DataLoader(ROWS, 4, shuffle=shuffle, num_workers="auto", **KEYS)


def made_early(make):
    """Lightning notes the arguments only of what is made inside its hooks."""
    return {shuffle: make(shuffle) for shuffle in (False, True)}.get


def main():
    makers = {
        "ours": ours,
        "supervised": lambda shuffle: stoker.supervise(plain(shuffle), **KEYS),
        "subclass": lambda shuffle: stoker.supervise(plain(shuffle, Wrapped), **KEYS),
    }
    savers = [
        ModelCheckpoint("saved", "batch-{step}", save_top_k=-1, every_n_train_steps=2),
        ModelCheckpoint("saved", "epoch-{step}", save_top_k=-1, save_on_train_epoch_end=True),
    ]
    report = {"plain": fit(plain)}
    host = ours(False)
    next(iter(host))
    report["runs"] = {"in a hook": fit(ours, callbacks=savers)}
    report["runs"]["subclass in a hook"] = fit(makers["subclass"])
    report["runs"] |= {name: fit(made_early(make)) for name, make in makers.items()}
    names = ["batch-step=4", "batch-step=6", "epoch-step=3"]
    report["resumed"] = {name: fit(ours, f"saved/{name}.ckpt") for name in names}
    Path(f"{torch.distributed.get_rank()}.json").write_text(json.dumps(report))
    torch.distributed.barrier()


if __name__ == "__main__":
    main()
