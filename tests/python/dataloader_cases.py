"""Datasets and samplers for the tests of DataLoader, and ways to compare what loaders give."""

import dataclasses
import random
from collections.abc import Mapping

import numpy as np
import torch
from torch.utils import data

SIZE = 23


class Numbers(data.Dataset):
    def __init__(self, make=int, size=SIZE):
        self.make, self.size = make, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.make(index)


class Noisy(Numbers):
    """Augments from every kind of generator."""

    def __init__(self, size=SIZE):
        super().__init__(size=size)
        self.rng = np.random.default_rng(1)

    def __getitem__(self, index):
        return index, random.random(), np.random.rand(), torch.rand(()), self.rng.random()


class Shards(data.IterableDataset):
    """Each worker has more than the one before, and shuffles them by its own seed."""

    def __init__(self, least=5, is_shuffled=True):
        self.least, self.is_shuffled = least, is_shuffled

    def __iter__(self):
        info = data.get_worker_info()
        worker = info.id if info else 0
        samples = [100 * worker + place for place in range(self.least + 6 * worker)]
        if self.is_shuffled:
            for shuffle in (random.shuffle, np.random.shuffle):
                shuffle(samples)
            samples = [samples[place] for place in torch.randperm(len(samples))]
        yield from samples


class Overstated(Shards):
    def __len__(self):
        return 50


class Eager(data.Sampler):
    """Draws as `iter` is called, which PyTorch does twice if it has workers."""

    def __len__(self):
        return SIZE

    def __iter__(self):
        order = np.random.permutation(SIZE)[torch.randperm(SIZE)].tolist()
        random.shuffle(order)
        return iter(order)


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def next_draws():
    return random.random(), np.random.rand(), torch.rand(()).item()


def seeded(seed=5):
    return torch.Generator().manual_seed(seed)


def plain(value):
    """Equal only if the types, the layouts and the values are."""
    if isinstance(value, torch.Tensor):
        dense = value.to_dense()
        strides = value.stride() if value.layout == torch.strided and value.numel() else None
        facts = value.dtype, value.layout, value.shape, strides, value.requires_grad
        return type(value), facts, dense.tolist()
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.shape, value.tolist()
    if dataclasses.is_dataclass(value):
        return type(value), plain(vars(value))
    if isinstance(value, Mapping):
        return type(value), [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [plain(item) for item in value]
    return type(value), value


def batches_of(loader):
    return [plain(batch) for batch in loader]
