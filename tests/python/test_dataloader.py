"""stoker.DataLoader and supervise, with PyTorch's own DataLoader as the oracle."""

import collections
import copy
import dataclasses
import itertools
import os
import pickle
import random
import time
import types

import numpy as np
import pytest
import torch
from torch.utils import data
from torch.utils.data.datapipes.iter import IterableWrapper
from torch.utils.data.datapipes.map import SequenceWrapper

import stoker
from tests.python.dataloader_cases import (
    SIZE,
    Eager,
    Noisy,
    Numbers,
    Shards,
    batches_of,
    next_draws,
    plain,
    seed_all,
    seeded,
)
from tests.support.processes import is_alive, wait_until, worker_pids

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*use of fork", "ignore:'pin_memory' argument"
)

Pair = collections.namedtuple("Pair", "x y")


@dataclasses.dataclass(frozen=True)
class Record:
    x: torch.Tensor
    name: str


@dataclasses.dataclass(slots=True)
class Slotted:
    x: torch.Tensor


class Tagged(torch.Tensor):
    pass


class Bulk(Numbers):
    def __getitems__(self, indices):
        return [(index, len(indices)) for index in indices]


class Doubling(data.DataLoader):
    def __init__(self, dataset, factor=2, **others):
        super().__init__(dataset, **others)
        self.factor = factor

    def __iter__(self):
        return (self.factor * batch for batch in super().__iter__())


class Lazy(data.Sampler):
    """Draws from the global generator all through the loop."""

    def __iter__(self):
        return (int(torch.randint(SIZE, ())) for _ in range(SIZE))


@pytest.fixture(scope="module", autouse=True)
def host():
    """While one loader lives, the others need not import PyTorch again."""
    loader = stoker.DataLoader(Numbers(), num_workers=1)
    next(iter(loader))
    yield
    loader.close()


def same(samples):
    return samples


def who(index):
    info = data.get_worker_info()
    return info and (index, info.id, info.num_workers, info.seed, getattr(info.dataset, "tag", 0))


def tag(worker):
    data.get_worker_info().dataset.tag = (worker, random.random(), np.random.rand(), torch.rand(1))


def pipe():
    return IterableWrapper(range(SIZE)).shuffle().sharding_filter()


def history(kind, arguments, workers):
    """Whole loops and one left early, while the program draws too."""
    seed_all(3)
    loader = kind(**{"dataset": Numbers(), "batch_size": 4, **arguments()}, num_workers=workers)
    seen = []
    for epoch, most in enumerate([None, 2, None]):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        seen.append([(plain(batch), next_draws()) for batch in itertools.islice(loader, most)])
    return seen, next_draws(), loader.generator and loader.generator.get_state().tolist()


ARGUMENTS = {
    "in order": dict,
    "shuffle": lambda: {"shuffle": True, "drop_last": True, "pin_memory": True},
    "generator": lambda: {"shuffle": True, "generator": seeded()},
    "unbatched": lambda: {"batch_size": None, "shuffle": True, "dataset": Numbers(np.ones)},
    "eager": lambda: {"sampler": Eager()},
    "eager unbatched": lambda: {"sampler": Eager(), "batch_size": None},
    "lazy": lambda: {"sampler": Lazy()},
    "weighted": lambda: {"sampler": data.WeightedRandomSampler(range(1, SIZE + 1), 30)},
    "distributed": lambda: {"sampler": data.DistributedSampler(range(SIZE), 3, 1)},
    "keys": lambda: {"dataset": {"a": 1, ("b", 2): 2}, "sampler": [("b", 2), "a", "a"]},
    "batch_sampler": lambda: {
        "batch_size": 1,
        "batch_sampler": [[3], (1, 2), np.arange(5), torch.arange(3), range(2), []],
        "collate_fn": same,
    },
    "batches as indices": lambda: {
        "dataset": data.TensorDataset(torch.randn(SIZE, 3), torch.arange(SIZE)),
        "sampler": data.BatchSampler(data.RandomSampler(range(SIZE)), 5, False),
        "batch_size": None,
    },
    "collate_fn": lambda: {"collate_fn": lambda samples: {"sum": sum(samples)}},
    "__getitems__": lambda: {"dataset": data.Subset(Bulk(), range(3, 17)), "shuffle": True},
    "nested": lambda: {"dataset": data.random_split(Numbers() + Numbers(float), [0.5, 0.5])[0]},
    "stacked": lambda: {"dataset": data.StackDataset(a=Bulk(), b=Numbers(str))},
    "empty": lambda: {"dataset": Numbers(size=0)},
    "all dropped": lambda: {"batch_size": 50, "drop_last": True},
    "shards": lambda: {"dataset": Shards()},
    "shards dropped": lambda: {"dataset": Shards(), "drop_last": True},
    "shards unbatched": lambda: {"dataset": Shards(), "batch_size": None},
    "an empty shard": lambda: {"dataset": Shards(least=0)},
    "chained": lambda: {"dataset": Shards() + Shards(2)},
    "pipe": lambda: {"dataset": pipe(), "shuffle": True},
    "pipe in order": lambda: {"dataset": pipe(), "shuffle": False},
    "indexed pipe": lambda: {"dataset": SequenceWrapper(range(SIZE)).map(float), "shuffle": True},
}
WITH_WORKERS = {
    "persistent": lambda: {"shuffle": True, "persistent_workers": True},
    "persistent generator": lambda: {
        "shuffle": True,
        "generator": seeded(),
        "persistent_workers": True,
    },
    "persistent pipe": lambda: {"dataset": pipe(), "shuffle": True, "persistent_workers": True},
    "prefetch_factor": lambda: {"sampler": Lazy(), "prefetch_factor": 1, "timeout": 60},
    "worker info": lambda: {"dataset": Numbers(who), "collate_fn": same},
    "worker_init_fn": lambda: {"dataset": Numbers(who), "collate_fn": same, "worker_init_fn": tag},
    "persistent worker_init_fn": lambda: {
        "dataset": Numbers(who),
        "collate_fn": same,
        "worker_init_fn": tag,
        "persistent_workers": True,
    },
}


@pytest.mark.parametrize(
    ("name", "workers"),
    [*itertools.product(ARGUMENTS, [0, 2]), *((name, 3) for name in WITH_WORKERS)],
)
def test_it_gives_what_pytorch_gives_and_draws_what_it_draws(name, workers):
    arguments = (ARGUMENTS | WITH_WORKERS)[name]
    ours = history(stoker.DataLoader, arguments, workers)
    assert ours == history(data.DataLoader, arguments, workers)


def test_persistent_workers_shuffle_an_iterable_dataset_as_pytorchs_do():
    def epochs(kind):
        loader = kind(Shards(), 4, num_workers=2, persistent_workers=True, generator=seeded())
        return [batches_of(loader) for _ in range(3)]

    assert epochs(stoker.DataLoader) == epochs(data.DataLoader)


def test_workers_that_share_one_order_still_do_once_the_dataset_has_changed():
    class Dealt(data.IterableDataset):
        def __iter__(self):
            return iter(random.sample(range(SIZE), SIZE)[data.get_worker_info().id :: 2])

    loader = stoker.DataLoader(
        Dealt(),
        None,
        num_workers=2,
        persistent_workers=True,
        worker_init_fn=lambda _: random.seed(1),
    )
    first = list(loader)
    loader.dataset.epoch = 1
    second = list(loader)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(SIZE))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", ["shuffle", "shards"])
def test_two_live_loops_are_independent(name, workers):
    def both(kind):
        seed_all(1)
        keys = {"dataset": Numbers(), "batch_size": 2, **ARGUMENTS[name]()}
        loader = kind(**keys, num_workers=workers)
        return batches_of(zip(loader, loader, strict=True))

    assert both(stoker.DataLoader) == both(data.DataLoader)


def test_augmentation_is_new_each_epoch_and_the_same_under_any_workers():
    def epochs(workers):
        seed_all(2)
        loader = stoker.DataLoader(Noisy(), 4, num_workers=workers)
        return [[torch.stack(batch[1:]).tolist() for batch in loader] for _ in range(2)]

    expected = epochs(0)
    draws = [draw for epoch in expected for batch in epoch for row in batch for draw in row]
    assert len(set(draws)) == len(draws) == 2 * 4 * SIZE
    for workers in (1, 3, "auto"):
        assert epochs(workers) == expected


def structures(index):
    ramp = torch.arange(2 * 3 * 16 * 16.0).reshape(2, 3, 16, 16) + index
    return {
        "classes": (Pair(ramp, index), Record(ramp[0], "é"), collections.OrderedDict(a=None)),
        "plain": ["text", b"bytes", None, 2**70, 1.5, {1, 2}, np.float32(1), (), {}],
        "types": [ramp.to(kind) for kind in (torch.bfloat16, torch.bool, torch.complex64)],
        "layouts": [ramp.to_sparse(), ramp.contiguous(memory_format=torch.channels_last), ramp.mT],
        "shapes": [torch.tensor(index), torch.empty(0, 3), np.empty((2, 0)), np.array(index)],
        "kinds": [ramp.as_subclass(Tagged), torch.nn.Parameter(ramp.clone())],
        "arrays": [np.array(["a", "bc"]), np.array([None, 1]), np.ones(999, "i2,>f8")],
    }


def test_a_batch_may_have_any_structure():
    loader = stoker.DataLoader(Numbers(structures, 3), None, collate_fn=same, num_workers=2)
    assert batches_of(loader) == [plain(structures(index)) for index in range(3)]


def test_the_default_collation_is_pytorchs():
    def sample(index):
        image = torch.full((3, 20, 20), index, dtype=torch.bfloat16)
        return {"pair": Pair(image, np.full(2000, index)), "name": str(index), "list": [index, 0.5]}

    ours = stoker.DataLoader(Numbers(sample), 5, num_workers=2)
    assert batches_of(ours) == batches_of(data.DataLoader(Numbers(sample), 5))


def test_batches_may_grow_and_be_huge():
    sizes = [0, 1, 5_000, 300_000, 20_000_000, 200_000_000, 7]

    def sample(index):
        return torch.full((sizes[index],), index, dtype=torch.uint8)

    loader = stoker.DataLoader(Numbers(sample, len(sizes)), None, num_workers=2)
    found = [(len(batch), bool((batch == index).all())) for index, batch in enumerate(loader)]
    assert found == [(size, True) for size in sizes]


def test_batches_may_be_kept_and_written_to_even_after_the_loader_has_gone():
    dataset = Numbers(lambda index: (torch.full((5000,), index), np.full(5000, index)), 60)
    loader = stoker.DataLoader(dataset, None, collate_fn=same, num_workers=2)
    kept = list(loader)
    for tensor, array in kept:
        tensor += 1
        array += 2
    assert [int(tensor.max()) for tensor, _ in loader] == list(range(60))
    loader.close()
    del loader
    found = [(tensor.unique().item(), np.unique(array).item()) for tensor, array in kept]
    assert found == [(index + 1, index + 2) for index in range(60)]


@pytest.mark.parametrize(("device", "workers"), [("cpu", 1), ("meta", 1), ("meta", 0)])
def test_every_tensor_is_moved_to_the_device(device, workers):
    x = torch.ones(2)
    space = types.SimpleNamespace(x=x, kind=Tagged)
    space.itself = space
    holders = [Pair(x, "y"), Record(x, "z"), Slotted(x), space]
    others = [collections.UserDict(x=x), collections.deque([x]), (x,), x.shape, None]
    loader = stoker.DataLoader(
        [[holders, others]], None, collate_fn=same, num_workers=workers, device=device
    )
    ((found, more),) = loader
    tensors = [*(each.x for each in found), more[0]["x"], more[1][0], more[2][0]]
    assert [tensor.device.type for tensor in tensors] == [device] * 7
    assert list(map(type, found + more)) == list(map(type, holders + others))
    assert all(holder.x is x for holder in holders)


@pytest.mark.parametrize("persistent", [False, True])
def test_each_epoch_sees_the_dataset_as_it_is_then_in_the_same_workers(persistent):
    class Seasonal(Numbers):
        def set_epoch(self, epoch):
            self.epoch, self.size = epoch, 6 + epoch

        def __getitem__(self, index):
            return self.epoch, os.getpid(), data.get_worker_info().id

    loader = stoker.DataLoader(Seasonal(), None, num_workers=2, persistent_workers=persistent)
    pids = set()
    for epoch in range(3):
        loader.dataset.set_epoch(epoch)
        samples = list(loader)
        assert [sample[0] for sample in samples] == [epoch] * (6 + epoch)
        pids |= {sample[1] for sample in samples}
    assert pids == set(worker_pids(loader))
    assert len(pids) == 2
    del loader
    wait_until(lambda: not any(map(is_alive, pids)))


def test_a_loop_goes_on_after_its_timeout(tmp_path):
    def sample(index):
        while index == 1 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return index

    loop = iter(stoker.DataLoader(Numbers(sample, 3), None, num_workers=1, timeout=0.2))
    delivered, timeouts = [], 0
    while len(delivered) < 3:
        try:
            delivered.append(next(loop))
        except RuntimeError as error:
            assert "timed out after 0.2 seconds" in str(error)
            if delivered:
                timeouts += 1
                (tmp_path / "go").touch()
    assert timeouts > 0
    assert delivered == [0, 1, 2]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loop_goes_on_after_a_sample_has_raised(workers):
    loop = iter(
        stoker.DataLoader(Numbers(lambda index: 6 // (index - 1), 4), None, num_workers=workers)
    )
    assert (len(loop), next(loop)) == (4, -6)
    with pytest.raises(ZeroDivisionError):
        next(loop)
    assert list(loop) == [6, 3]


def test_auto_is_a_number_and_does_not_repeat_an_iterable_dataset():
    loader = stoker.DataLoader(Shards(is_shuffled=False), None, num_workers="auto")
    assert loader.num_workers >= 1
    assert list(loader) == list(copy.deepcopy(loader)) == list(range(5))


def test_an_iterable_dataset_that_gives_more_than_its_length_is_warned_of():
    class Unshared(data.IterableDataset):
        def __len__(self):
            return 3

        def __iter__(self):
            return iter(range(3))

    loader = stoker.DataLoader(Unshared(), None, num_workers=2)
    assert len(loader) == 3
    with pytest.warns(UserWarning, match="was reported to be 3"):
        assert list(loader) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"num_workers": -1}, ValueError),
        ({"shuffle": True, "sampler": [0]}, ValueError),
        ({"persistent_workers": True}, ValueError),
        ({"prefetch_factor": 2}, ValueError),
        ({"nonsense": 1}, TypeError),
        ({"num_workers": "many"}, stoker.SpecError),
        ({"hang_timeout": -1}, stoker.SpecError),
    ],
)
def test_wrong_arguments_are_refused_at_once(arguments, error):
    with pytest.raises(error):
        stoker.DataLoader(Numbers(), **arguments)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
@pytest.mark.parametrize("kind", [stoker.DataLoader, data.DataLoader, Doubling])
def test_a_copy_of_a_running_loader_has_workers_of_its_own(kind, duplicate):
    loader = stoker.supervise(kind(Numbers(), batch_size=4, num_workers=1), hang_timeout=30)
    expected = batches_of(loader)
    other = duplicate(loader)
    assert (type(other), other.hang_timeout) == (type(loader), 30)
    assert batches_of(other) == expected
    assert len({*worker_pids(loader), *worker_pids(other)}) == 2


def test_a_subclass_keeps_its_own_attributes_and_loop():
    class Placed(stoker.DataLoader):
        def __init__(self, dataset, device, **others):
            self.device = device
            super().__init__(dataset, **others)

        def __iter__(self):
            return ((self.device, batch) for batch in super().__iter__())

    loader = Placed(Numbers(size=2), "here", batch_size=None, num_workers=1)
    assert list(loader) == [("here", 0), ("here", 1)]


@pytest.mark.parametrize("kind", [data.DataLoader, Doubling])
def test_a_supervised_loader_gives_what_its_source_gives(kind):
    def supervised(**arguments):
        return stoker.supervise(kind(**arguments))

    for name in ("generator", "shards"):
        assert history(supervised, ARGUMENTS[name], 2) == history(kind, ARGUMENTS[name], 2)


def test_supervising_leaves_the_source_as_it_was():
    source = Doubling(Numbers(lambda _: os.getpid(), 4), 1, batch_size=None)
    loader = stoker.supervise(source, 1)
    assert isinstance(loader, Doubling)
    assert set(loader) == set(worker_pids(loader))
    assert (type(source), set(source)) == (Doubling, {os.getpid()})
    assert set(stoker.supervise(loader, 0)) == {os.getpid()}


def test_a_loader_with_workers_of_its_own_kind_is_refused():
    class Own(data.DataLoader):
        def _get_iterator(self):
            return iter(())

    class Endless(data.DataLoader):
        def __init__(self, dataset):
            super().__init__(dataset)
            self.loop = super().__iter__()

    for kind in (Own, Endless):
        with pytest.raises(stoker.SpecError, match="runs workers in its own way"):
            stoker.supervise(kind(Numbers()))
