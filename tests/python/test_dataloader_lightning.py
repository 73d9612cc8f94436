"""Lightning, resumed from any checkpoint, trains on what the unbroken run trained on."""

import logging

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint, OnExceptionCheckpoint
from torch.utils import data

import stoker
from tests.python.dataloader_cases import (
    Noisy,
    Numbers,
    Overstated,
    Shards,
    plain,
    seed_all,
    seeded,
)

pytestmark = pytest.mark.filterwarnings("ignore")

EPOCHS = 3


class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.trained = []

    def training_step(self, batch):
        self.trained.append((self.current_epoch, plain(batch)))
        return self.weight.square()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


@pytest.fixture(scope="module", autouse=True)
def host():
    """While one loader lives, the others need not import PyTorch again."""
    loader = stoker.DataLoader(Numbers(), num_workers=1)
    next(iter(loader))
    logging.disable(logging.INFO)
    yield
    logging.disable(logging.NOTSET)
    loader.close()


def shuffled(workers):
    return stoker.DataLoader(Noisy(12), 4, True, num_workers=workers, generator=seeded())


def sampled(workers):
    sampler = data.DistributedSampler(range(12), 1, 0)
    return stoker.DataLoader(Noisy(12), 4, sampler=sampler, num_workers=workers, generator=seeded())


def iterated(workers, kind=Shards):
    return stoker.DataLoader(kind(), 2, num_workers=workers, generator=seeded())


RUNS = {
    "without workers": (lambda: shuffled(0), {}),
    "set_epoch": (lambda: sampled(1), {}),
    "max_steps": (lambda: sampled(0), {"max_steps": 8, "max_epochs": None}),
    "limited": (lambda: shuffled(0), {"limit_train_batches": 2}),
    "limited steps": (lambda: sampled(0), {"limit_train_batches": 2, "max_steps": 6}),
    "no length": (lambda: iterated(1), {}),
    "two loaders": (lambda: [shuffled(0), sampled(0)], {}),
}


def fit(make, keys, checkpoint=None, callbacks=()):
    seed_all(1 if checkpoint else 0)
    net = Net()
    trainer = lightning.Trainer(
        **{"max_epochs": EPOCHS, **keys},
        accelerator="cpu",
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
    )
    trainer.fit(net, make(), stoker.DataLoader(Numbers(size=1)), ckpt_path=checkpoint)
    return net.trained, trainer


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize(
    "when",
    [
        {"every_n_train_steps": 1},
        {"save_on_train_epoch_end": False},
        {"save_on_train_epoch_end": True},
    ],
    ids=["batch", "validation", "epoch"],
)
def test_it_resumes_from_every_checkpoint(name, when, tmp_path):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    unbroken, _ = fit(*RUNS[name], callbacks=[saver])
    steps = [step for step, (epoch, _) in enumerate(unbroken, 1) if epoch < EPOCHS - 1]
    saved = [step for step in steps if (tmp_path / f"step={step}.ckpt").exists()]
    assert len(saved) >= 2
    for step in saved:
        resumed, _ = fit(*RUNS[name], tmp_path / f"step={step}.ckpt")
        assert resumed == unbroken[step:], step


@pytest.mark.parametrize("name", ["without workers", "limited steps", "no length"])
def test_a_run_that_max_steps_has_stopped_goes_on(name, tmp_path):
    make, keys = RUNS[name]
    unbroken, _ = fit(make, keys)
    for step in (2, 3, 4):
        _, trainer = fit(make, keys | {"max_steps": step})
        trainer.save_checkpoint(tmp_path / "stopped.ckpt")
        resumed, _ = fit(make, keys, tmp_path / "stopped.ckpt")
        assert resumed == unbroken[step:], step


@pytest.mark.parametrize("step", [1, 2, 3])
def test_a_batch_whose_step_has_failed_is_given_again(step, tmp_path):
    def fail(trainer, *_):
        if trainer.global_step == step:
            raise MemoryError

    make, keys = RUNS["without workers"]
    callbacks = [LambdaCallback(on_before_backward=fail), OnExceptionCheckpoint(tmp_path, "failed")]
    with pytest.raises(MemoryError):
        fit(make, keys, callbacks=callbacks)
    assert fit(make, keys, tmp_path / "failed.ckpt")[0] == fit(make, keys)[0][step:]


@pytest.mark.parametrize("workers", [0, 1])
def test_the_resumed_epoch_needs_no_generator_of_its_own(workers, tmp_path):
    def make():
        return stoker.DataLoader(Noisy(12), 4, True, num_workers=workers)

    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, save_on_train_epoch_end=True)
    unbroken, _ = fit(make, {"max_epochs": 2}, callbacks=[saver])
    assert fit(make, {"max_epochs": 2}, tmp_path / "step=3.ckpt")[0] == unbroken[3:]


def test_an_epoch_that_ends_before_its_length_is_not_taken_up_again(tmp_path):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, save_on_train_epoch_end=True)
    unbroken, _ = fit(lambda: iterated(1, Overstated), {}, callbacks=[saver])
    resumed, _ = fit(lambda: iterated(1, Overstated), {}, tmp_path / "step=3.ckpt")
    assert resumed == unbroken[3:]
