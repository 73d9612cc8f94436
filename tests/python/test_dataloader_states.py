"""A DataLoader that is resumed gives what the unbroken one gave, alone and under Lightning."""

import io
import json
import random

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint, OnExceptionCheckpoint
from torch.utils import data

import stoker
from tests.python.dataloader_cases import (
    SIZE,
    Eager,
    Noisy,
    Numbers,
    Overstated,
    Shards,
    batches_of,
    next_draws,
    plain,
    seed_all,
    seeded,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:::lightning", "ignore:Validating sparse"
)


class Counting(data.Sampler):
    """Only its own state tells its epochs apart."""

    loops = 0

    def __iter__(self):
        self.loops += 1
        yield from random.Random(self.loops).sample(range(SIZE), SIZE)

    def state_dict(self):
        return {"loops": self.loops}

    def load_state_dict(self, state):
        self.loops = state["loops"]


class SelfAdvancing(data.Sampler):
    """Goes on to its next epoch by itself, as accelerate's does."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        yield from random.Random(self.epoch).sample(range(SIZE), SIZE)
        self.epoch += 1


@pytest.fixture(scope="module", autouse=True)
def host():
    """While one loader lives, the others need not import PyTorch again."""
    loader = stoker.DataLoader(Numbers(), num_workers=1)
    next(iter(loader))
    yield
    loader.close()


ARGUMENTS = {
    "shuffle": lambda: {"shuffle": True},
    "generator": lambda: {"shuffle": True, "generator": seeded()},
    "whole batches": lambda: {"dataset": Noisy(24), "shuffle": True, "generator": seeded()},
    "eager": lambda: {"sampler": Eager()},
    "weighted": lambda: {"sampler": data.WeightedRandomSampler([1] * SIZE, 20, True, seeded())},
    "stateful": lambda: {"sampler": Counting()},
    "self-advancing": lambda: {"sampler": SelfAdvancing()},
    "iterable": lambda: {"dataset": Shards(), "batch_size": 4},
}


def make(name, workers, **others):
    keys = {"dataset": Noisy(), "batch_size": 8, **ARGUMENTS[name](), **others}
    return stoker.DataLoader(**keys, num_workers=workers)


def through_json(state):
    return json.loads(json.dumps(state))


def unbroken(loader):
    """Every state of two epochs, each with what the next loop must give, and the one after that."""
    seed_all(0)
    epochs, places = [], []
    for epoch in range(4):
        places.append((loader.state_dict(), epoch, 0))
        loop, batches = iter(loader), []
        places.append((loader.state_dict(), epoch, 0))
        for batch in loop:
            batches.append(plain(batch))
            places.append((loader.state_dict(), epoch, len(batches)))
        places[-1] = (places[-1][0], epoch + 1, 0)
        epochs.append(batches)
    assert epochs[0] != epochs[1]
    return [
        (through_json(state), epochs[epoch][taken:], epochs[epoch + 1])
        for state, epoch, taken in places
        if epoch < 2 or (epoch, taken) == (2, 0)
    ]


def resume(loader, state):
    seed_all(99)
    loader.load_state_dict(state)
    assert loader.state_dict() == state
    return batches_of(loader)


@pytest.mark.parametrize(("before", "after"), [(0, 0), (2, 0), (0, "auto")])
@pytest.mark.parametrize("name", sorted(ARGUMENTS.keys() - {"iterable"}))
def test_it_resumes_from_every_step_under_any_workers(name, before, after):
    loader = make(name, after)
    for place, (state, rest, following) in enumerate(unbroken(make(name, before))):
        if name == "self-advancing":  # a later epoch would say that the program has gone on
            loader.sampler.epoch = 0
        assert resume(loader, state) == rest, place
        if "generator" in ARGUMENTS[name]():
            assert batches_of(loader) == following, place


@pytest.mark.parametrize("workers", [0, 2])
def test_an_iterable_dataset_resumes_from_every_step(workers):
    loader = make("iterable", workers)
    for place, (state, rest, _) in enumerate(unbroken(make("iterable", workers))):
        assert resume(loader, state) == rest, place


@pytest.mark.parametrize(("workers", "persistent"), [(1, True), (1, False), (0, False)])
def test_persistent_workers_are_resumed_by_any_others(workers, persistent):
    loader = make("generator", workers, persistent_workers=persistent)
    for state, rest, following in unbroken(make("generator", 2, persistent_workers=True)):
        assert resume(loader, state) == rest
        later = [list(loader), list(loader)]
        assert [len(batches) for batches in later] == [3, 3]
        assert later[0][0][1].tolist() != later[1][0][1].tolist()
        assert not persistent or batches_of(later[0]) == following


@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0)])
def test_a_sampler_that_pytorch_starts_twice_resumes_under_other_workers(before, after):
    loader = make("eager", before, batch_size=None)
    loop = iter(loader)
    next(loop)
    state, rest = loader.state_dict(), batches_of(loop)
    assert resume(make("eager", after, batch_size=None), state) == rest


@pytest.mark.parametrize(("before", "after"), [(0, 0), (0, 1), (1, 0)])
def test_loaders_that_were_zipped_resume(before, after):
    loaders = [make("shuffle", before) for _ in range(2)]
    loop = zip(*loaders, strict=True)
    next(loop)
    states, rest = [loader.state_dict() for loader in loaders], batches_of(loop)
    loaders = [make("shuffle", after) for _ in range(2)]
    for loader, state in zip(loaders, states, strict=True):
        loader.load_state_dict(state)
    assert batches_of(zip(*loaders, strict=True)) == rest


@pytest.mark.parametrize("workers", [0, 1])
def test_a_run_may_be_broken_at_every_step(workers):
    expected = batches_of(make("generator", workers, batch_size=2))
    state, found = None, []
    loader = make("generator", workers, batch_size=2)
    for step in range(len(expected)):
        seed_all(step)
        if state is not None:
            loader.load_state_dict(state)
        found.append(plain(next(iter(loader))))
        file = io.BytesIO()
        torch.save(loader.state_dict(), file)
        state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert found == expected


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("is_restored_first", [False, True])
def test_a_program_that_restores_the_global_generator_repeats_every_epoch(
    workers, is_restored_first
):
    def train(loader, steps):
        seen = []
        while len(seen) < steps:
            for batch in loader:
                seen.append((plain(batch), torch.rand(()).item()))
                saved.append((loader.state_dict(), torch.get_rng_state()))
        return seen

    saved, loader = [], make("shuffle", workers)
    expected = train(loader, 9)
    for step, (state, generator) in enumerate(saved[:6], 1):
        seed_all(99)
        if is_restored_first:
            torch.set_rng_state(generator)
        loader.load_state_dict(state)
        torch.set_rng_state(generator)
        assert train(loader, 9 - step) == expected[step:], step


def test_resuming_loads_no_skipped_sample_and_leaves_the_global_generators():
    loaded = []
    loader = stoker.DataLoader(Numbers(lambda index: loaded.append(index) or index), 8, True)
    first = next(iter(loader)).tolist()
    state = loader.state_dict()
    loaded.clear()
    resume(loader, state)
    assert sorted(first + loaded) == list(range(SIZE))
    draws = next_draws()
    seed_all(99)
    assert draws == next_draws()


@pytest.mark.parametrize("workers", [0, 1])
def test_set_epoch_says_whether_the_saved_loop_goes_on(workers):
    def orders(epoch, state=None):
        sampler = data.DistributedSampler(range(SIZE), 2, 1)
        loader = stoker.DataLoader(Numbers(), 4, sampler=sampler, num_workers=workers)
        if state:
            loader.load_state_dict(state)
        sampler.set_epoch(epoch)
        return [(batch.tolist(), loader.state_dict()) for batch in loader]

    (_, state), *rest = orders(3)
    for epoch, expected in [(0, rest), (3, rest), (4, orders(4))]:
        assert [batch for batch, _ in orders(epoch, state)] == [batch for batch, _ in expected]


def test_a_loop_that_is_never_read_does_not_use_the_state_up():
    state, rest, _ = unbroken(make("shuffle", 0))[2]
    loader = make("shuffle", 1)
    loader.load_state_dict(state)
    iter(loader)
    assert batches_of(loader) == rest
    assert len(list(loader)) == 3


def state_after_a_batch(loader):
    next(iter(loader))
    return loader.state_dict()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda state: None, "not a DataLoader's state"),
        (lambda state: {"next_batch": 3}, "not a DataLoader's state"),
        (lambda state: state | {"dataloader_version": 2}, "newer version"),
        (lambda state: {key: state[key] for key in state.keys() - {"seed"}}, 'no "seed"'),
        (lambda state: make("generator", 0).state_dict(), "other generators"),
        (lambda state: make("stateful", 0).state_dict(), "other samplers"),
    ],
)
def test_a_wrong_state_is_refused_and_changes_nothing(change, words):
    loader = make("shuffle", 0)
    with pytest.raises(stoker.SpecError, match=words):
        loader.load_state_dict(change(state_after_a_batch(loader)))
    assert len(list(loader)) == 3


@pytest.mark.parametrize("others", [{"batch_size": 7}, {"shuffle": False}, {"dataset": Noisy(99)}])
def test_a_loader_that_does_not_repeat_what_was_delivered_is_refused(others):
    seed_all(0)
    state = state_after_a_batch(make("shuffle", 0))
    with pytest.raises(stoker.SpecError, match="does not repeat the batches"):
        resume(make("shuffle", 0, **others), state)


def test_an_iterable_dataset_is_refused_other_workers_in_mid_epoch():
    loader = make("iterable", 2)
    with pytest.raises(stoker.SpecError, match="num_workers=2"):
        make("iterable", 1).load_state_dict(state_after_a_batch(loader))
    list(loader)
    assert len(resume(make("iterable", 1), loader.state_dict())) == 2


def test_an_iterable_dataset_in_persistent_workers_resumes_only_where_they_have_kept_nothing():
    loader = make("iterable", 2, dataset=Shards(is_shuffled=False), persistent_workers=True)
    early = state_after_a_batch(loader)
    expected = batches_of(loader)
    at_end = loader.state_dict()
    with pytest.raises(stoker.SpecError, match="persistent workers"):
        loader.load_state_dict(state_after_a_batch(loader))
    assert resume(loader, early) == expected[1:]
    assert resume(loader, at_end) == expected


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


def fit(opened, keys, checkpoint=None, callbacks=()):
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
    trainer.fit(net, opened(), stoker.DataLoader(Numbers(size=1)), ckpt_path=checkpoint)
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
def test_lightning_resumes_from_every_checkpoint(name, when, tmp_path):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    whole, _ = fit(*RUNS[name], callbacks=[saver])
    steps = [step for step, (epoch, _) in enumerate(whole, 1) if epoch < EPOCHS - 1]
    saved = [step for step in steps if (tmp_path / f"step={step}.ckpt").exists()]
    assert len(saved) >= 2
    for step in saved:
        resumed, _ = fit(*RUNS[name], tmp_path / f"step={step}.ckpt")
        assert resumed == whole[step:], step


@pytest.mark.parametrize("name", ["without workers", "limited steps", "no length"])
def test_a_fit_that_max_steps_has_stopped_goes_on(name, tmp_path):
    opened, keys = RUNS[name]
    whole, _ = fit(opened, keys)
    for step in (2, 3, 4):
        _, trainer = fit(opened, keys | {"max_steps": step})
        trainer.save_checkpoint(tmp_path / "stopped.ckpt")
        resumed, _ = fit(opened, keys, tmp_path / "stopped.ckpt")
        assert resumed == whole[step:], step


@pytest.mark.parametrize("step", [1, 2, 3])
def test_a_batch_whose_step_has_failed_is_given_again(step, tmp_path):
    def fail(trainer, *_):
        if trainer.global_step == step:
            raise MemoryError

    opened, keys = RUNS["without workers"]
    callbacks = [LambdaCallback(on_before_backward=fail), OnExceptionCheckpoint(tmp_path, "failed")]
    with pytest.raises(MemoryError):
        fit(opened, keys, callbacks=callbacks)
    assert fit(opened, keys, tmp_path / "failed.ckpt")[0] == fit(opened, keys)[0][step:]


@pytest.mark.parametrize("workers", [0, 1])
def test_the_resumed_epoch_needs_no_generator_of_its_own(workers, tmp_path):
    def opened():
        return stoker.DataLoader(Noisy(12), 4, True, num_workers=workers)

    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, save_on_train_epoch_end=True)
    whole, _ = fit(opened, {"max_epochs": 2}, callbacks=[saver])
    assert fit(opened, {"max_epochs": 2}, tmp_path / "step=3.ckpt")[0] == whole[3:]


def test_an_epoch_that_ends_before_its_length_is_not_taken_up_again(tmp_path):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, save_on_train_epoch_end=True)
    whole, _ = fit(lambda: iterated(1, Overstated), {}, callbacks=[saver])
    resumed, _ = fit(lambda: iterated(1, Overstated), {}, tmp_path / "step=3.ckpt")
    assert resumed == whole[3:]
