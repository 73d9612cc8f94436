"""PyTorch's DataLoader over h5py for each layout, and scDataset, with the settings worth a try.

Each process opens its files and datasets once, and lasts for the whole trial.
"""

from __future__ import annotations

import abc
import itertools
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import anndata
import h5py
import numpy as np
import scipy.sparse
import torch

from bench import machine, torchio_peer
from bench.data import Array
from bench.layouts import Episodes, Layout, Patches, Sparse, Tokens
from bench.trial import Batches, Reader, shuffled_rows

SomeLayout = TypeVar("SomeLayout", bound=Layout)

WORKER_COUNTS = (0, machine.CORES, 2 * machine.CORES)
CHUNK_SLOTS = 10_007  # a prime, far above the chunks that a cache holds
SPARSE_CACHE_BYTES = 64 << 20
METADATA_CACHE_BYTES = 128 << 20  # the most that libhdf5 allows
QUEUED_VOLUMES = 8
MOST_PIPED_BYTES = 2 << 20


def readers(layout: Layout) -> list[Reader]:
    if isinstance(layout, Sparse):
        return _sparse_readers(layout)
    shuffled_rows(layout)  # before any fork, so that no trial pays for it
    if isinstance(layout, Patches):
        return _patch_readers(layout)
    sources: list[tuple[str, str, Source[Any]]]
    if isinstance(layout, Episodes):
        sources = [
            ("DataLoader", "", Windows(layout)),
            ("DataLoader, all in RAM", "", WindowsInRam(layout)),
        ]
    else:
        assert isinstance(layout, Tokens)
        sources = [
            ("DataLoader", "by row, ", Sequences(layout)),
            ("DataLoader", "sorted, ", SortedSequences(layout)),
        ]
    return [
        Reader(name, f"{way}{workers} workers", partial(_endless, source, workers), max(workers, 1))
        for name, way, source in sources
        for workers in WORKER_COUNTS
    ]


def _patch_readers(layout: Patches) -> list[Reader]:
    warming = min(16, layout.steps // 4)  # batches, which fill the chunk caches
    found = [
        Reader(
            "DataLoader",
            f"{workers} workers",
            partial(_endless, Boxes(layout), workers),
            max(workers, 1),
            untimed=warming,
        )
        for workers in WORKER_COUNTS
    ]
    queue = partial(_epochs, VolumeQueue(layout), machine.CORES, prefetch=2)
    torchio = partial(torchio_peer.batches, layout, QUEUED_VOLUMES)
    return [
        *found,
        Reader("whole volumes, queued", f"{machine.CORES} workers", queue, layout.steps),
        Reader("TorchIO", f"{machine.CORES} workers", torchio, layout.steps),
    ]


def _sparse_readers(layout: Sparse) -> list[Reader]:
    settings = [(0, True), *itertools.product(WORKER_COUNTS[1:], (True, False))]
    return [
        Reader(
            name,
            f"{workers} workers, dense in the {'worker' if is_early and workers else 'consumer'}",
            partial(_dense_epochs, layout, dataset(layout, is_early), workers),
            layout.steps,
        )
        for name, dataset in (("DataLoader in blocks", Blocks), ("scDataset", _sc_dataset))
        for workers, is_early in settings
    ]


def _endless(source: Source[Any], workers: int) -> Batches:
    yield from torch.utils.data.DataLoader(
        source,
        batch_size=None,
        sampler=itertools.cycle(range(len(shuffled_rows(source.layout)))),
        collate_fn=_for_transfer,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
    )


def _epochs(dataset: Any, workers: int, prefetch: int) -> Batches:
    loader = torch.utils.data.DataLoader(
        dataset,
        batch_size=None,
        collate_fn=_for_transfer,
        num_workers=workers,
        persistent_workers=workers > 0,
        prefetch_factor=prefetch if workers else None,
        multiprocessing_context="fork" if workers else None,
    )
    while True:
        yield from loader


def _for_transfer(batch: Any) -> dict[str, Any]:
    """A tensor leaves its worker in shared memory of its own, which pays only for large arrays."""
    return {
        name: torch.from_numpy(each) if getattr(each, "nbytes", 0) > MOST_PIPED_BYTES else each
        for name, each in batch.items()
    }


class Source(torch.utils.data.Dataset[dict[str, Array]], abc.ABC, Generic[SomeLayout]):
    """Whole batches, which spares the DataLoader its collating."""

    def __init__(self, layout: SomeLayout) -> None:
        self.layout = layout

    def __getitem__(self, index: int) -> dict[str, Array]:
        return self.read(shuffled_rows(self.layout)[index])

    @abc.abstractmethod
    def read(self, samples: Array) -> dict[str, Array]: ...


class Windows(Source[Episodes]):
    @cached_property
    def episodes(self) -> dict[str, list[Any]]:
        data = h5py.File(self.layout.paths[0])["data"]
        groups = [data[f"demo_{episode}"] for episode in range(len(data))]
        return {name: [self.keep(group[name]) for group in groups] for name in Episodes.WIDTHS}

    def keep(self, dataset: Any) -> Any:
        dataset[:1]  # h5py sets up its fast reader at the first read
        return dataset

    def read(self, samples: Array) -> dict[str, Array]:
        length, bounds, parts = Episodes.WINDOW, self.layout.bounds, self.layout.parts_of(samples)
        starts, counts = samples - bounds[parts], np.minimum(bounds[parts + 1] - samples, length)
        windows = list(zip(parts.tolist(), starts.tolist(), counts.tolist(), strict=True))
        batch = {"y": samples, "mask": np.arange(length) < counts[:, None]}
        for name, episodes in self.episodes.items():
            batch[name] = np.empty((len(samples), length, Episodes.WIDTHS[name]))
            for window, (part, start, count) in zip(batch[name], windows, strict=True):
                window[:count] = episodes[part][start : start + count]
                if count < length:
                    window[count:] = window[count - 1]
        return batch


class WindowsInRam(Windows):
    """As robomimic does with `hdf5_cache_mode: "low_dim"`."""

    def keep(self, dataset: Any) -> Any:
        return dataset[...]


class Sequences(Source[Tokens]):
    @cached_property
    def dataset(self) -> Any:
        access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        access.set_sieve_buf_size(0)  # or each row would read 64 kB
        cache = access.get_mdc_config()  # variable-length values pass through this one
        cache.set_initial_size = True
        cache.initial_size = cache.max_size = METADATA_CACHE_BYTES
        access.set_mdc_config(cache)
        handle = h5py.h5f.open(bytes(self.layout.paths[0]), h5py.h5f.ACC_RDONLY, access)
        return h5py.File(handle)["tokens"]

    def fetch(self, rows: Array) -> list[Array]:
        return [self.dataset[row] for row in rows.tolist()]

    def read(self, samples: Array) -> dict[str, Array]:
        rows = np.sort(samples)
        sequences = self.fetch(rows)
        lengths = np.array([len(sequence) for sequence in sequences])
        tokens = np.zeros((len(rows), lengths.max()), np.int32)
        for padded, sequence in zip(tokens, sequences, strict=True):
            padded[: len(sequence)] = sequence
        return {"y": rows, "tokens": tokens, "length": lengths}


class SortedSequences(Sequences):
    def fetch(self, rows: Array) -> list[Array]:
        return list(self.dataset[rows])


class Boxes(Source[Patches]):
    """The workers' chunk caches together are as large as Stoker's `memory`."""

    @cached_property
    def volumes(self) -> list[dict[str, Any]]:
        voxel_bytes = sum(dtype.itemsize for dtype in Patches.DTYPES.values())
        voxels = Patches.MEMORY_BYTES // (_worker()[1] * self.layout.volumes * voxel_bytes)
        return [
            {
                name: _cached_dataset(file, name, voxels * dtype.itemsize)
                for name, dtype in Patches.DTYPES.items()
            }
            for file in map(h5py.File, self.layout.paths)
        ]

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(_worker()[0])

    def read(self, samples: Array) -> dict[str, Array]:
        return _cut(self.layout, self.volumes, samples, self.random)


class VolumeQueue(torch.utils.data.IterableDataset[dict[str, Array]]):
    """Reads a few volumes whole and shuffles their patches, as TorchIO's Queue does."""

    def __init__(self, layout: Patches) -> None:
        self.layout = layout

    def __iter__(self) -> Iterator[dict[str, Array]]:
        random = np.random.default_rng(_worker()[0])
        for group in _own_groups(self.layout.volumes, QUEUED_VOLUMES):
            volumes = {volume: self._load(self.layout.paths[volume]) for volume in group.tolist()}
            samples = random.permutation(_members(group, Patches.PER_VOLUME))
            for batch in samples.reshape(-1, self.layout.batch_size):
                yield _cut(self.layout, volumes, batch, random)
            volumes.clear()

    def _load(self, path: Path) -> dict[str, Array]:
        with h5py.File(path) as file:
            return {name: file[name][...] for name in Patches.DTYPES}


def _cut(
    layout: Patches, volumes: Any, samples: Array, random: np.random.Generator
) -> dict[str, Array]:
    side, parts = Patches.SIDE, layout.parts_of(samples).tolist()
    corners = random.integers(np.array([layout.shape_of(part) for part in parts]) - side + 1)
    batch = {"y": samples, "corner": corners}
    for name, dtype in Patches.DTYPES.items():
        batch[name] = np.empty((len(samples), side, side, side), dtype)
        for patch, part, (z, y, x) in zip(batch[name], parts, corners.tolist(), strict=True):
            patch[...] = volumes[part][name][z : z + side, y : y + side, x : x + side]
    return batch


class Blocks(torch.utils.data.IterableDataset[dict[str, Array]]):
    """Reads a few random blocks of rows with one slice each, and shuffles them together."""

    def __init__(self, layout: Sparse, is_dense: bool) -> None:
        self.layout, self.is_dense = layout, is_dense

    @cached_property
    def arrays(self) -> tuple[Any, Any, Array]:
        matrix = _sparse_group(self.layout)
        return matrix["data"], matrix["indices"], matrix["indptr"][...]

    def __iter__(self) -> Iterator[dict[str, Array]]:
        random = np.random.default_rng(_worker()[0])
        for group in _own_groups(self.layout.samples // Sparse.BLOCK_ROWS, Sparse.MIXING):
            matrix = scipy.sparse.vstack([self._block(block) for block in group.tolist()])
            fetched = matrix, _members(group, Sparse.BLOCK_ROWS)
            for places in random.permutation(matrix.shape[0]).reshape(-1, self.layout.batch_size):
                yield _sparse_batch(self.is_dense, fetched, places)

    def _block(self, block: int) -> Any:
        data, indices, indptr = self.arrays
        offsets = indptr[block * Sparse.BLOCK_ROWS :][: Sparse.BLOCK_ROWS + 1]
        span = slice(offsets[0], offsets[-1])
        arrays = data[span], indices[span], offsets - offsets[0]
        return scipy.sparse.csr_matrix(arrays, (Sparse.BLOCK_ROWS, Sparse.GENES))


class Cells:
    """anndata's backed matrix, for scDataset."""

    def __init__(self, layout: Sparse) -> None:
        self.layout = layout

    @cached_property
    def matrix(self) -> Any:
        return anndata.io.sparse_dataset(_sparse_group(self.layout))

    def __len__(self) -> int:
        return self.layout.samples

    def __getitem__(self, rows: Array) -> tuple[Any, Array]:
        # anndata reads a mask's runs with a slice each, but a list of rows one by one.
        is_wanted = np.zeros(len(self), bool)
        is_wanted[rows] = True
        return self.matrix[is_wanted], np.flatnonzero(is_wanted)


def _sc_dataset(layout: Sparse, is_dense: bool) -> Any:
    import scdataset

    return scdataset.scDataset(
        Cells(layout),
        scdataset.BlockShuffling(block_size=Sparse.BLOCK_ROWS),
        batch_size=layout.batch_size,
        fetch_factor=_fetch_factor(layout),
        batch_callback=partial(_sparse_batch, is_dense),
    )


def _fetch_factor(layout: Sparse) -> int:
    return Sparse.MIXING * Sparse.BLOCK_ROWS // layout.batch_size


def _sparse_batch(is_dense: bool, fetched: tuple[Any, Array], places: Array) -> dict[str, Any]:
    matrix, rows = fetched
    return {"y": rows[places], "X": matrix[places].toarray() if is_dense else matrix[places]}


def _dense_epochs(layout: Sparse, dataset: Any, workers: int) -> Batches:
    # As scDataset advises: a worker then fetches again while its last batches wait.
    for batch in _epochs(dataset, workers, prefetch=_fetch_factor(layout) + 1):
        yield {**batch, "X": batch["X"].toarray()} if scipy.sparse.issparse(batch["X"]) else batch


def _sparse_group(layout: Sparse) -> Any:
    return h5py.File(layout.paths[0], rdcc_nbytes=SPARSE_CACHE_BYTES, rdcc_nslots=CHUNK_SLOTS)["X"]


def _cached_dataset(file: h5py.File, name: str, cache_bytes: int) -> Any:
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_chunk_cache(CHUNK_SLOTS, cache_bytes, 0)
    return h5py.Dataset(h5py.h5d.open(file.id, name.encode(), access), readonly=True)


def _worker() -> tuple[int, int]:
    """This process's number, and how many there are."""
    worker = torch.utils.data.get_worker_info()
    return (worker.id, worker.num_workers) if worker else (0, 1)


def _own_groups(count: int, size: int) -> list[Array]:
    """This process's share of `count` things, shuffled, in groups of `size`."""
    number, workers = _worker()
    order = np.random.default_rng(0).permutation(count)
    return [order[first : first + size] for first in range(number * size, count, workers * size)]


def _members(group: Array, each: int) -> Array:
    members: Array = group[:, None] * each + np.arange(each)
    return members.ravel()
