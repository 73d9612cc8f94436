"""What the bare loop is told of each workload, in the order in which it reads that.

It gets Stoker's means: as much memory for decoded rows, and small rows side by side in it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import h5py
import numpy as np
from numpy.typing import DTypeLike

from bench import machine
from bench.data import Array
from bench.layouts import Episodes, Layout, Patches, Sparse, Tokens
from bench.workloads import Workload

Job: TypeAlias = int | str | Sequence[int] | Array
Shapes: TypeAlias = dict[str, tuple[DTypeLike, tuple[int, ...]]]  # of a sample's fields

HELD_BYTES = 1 << 30  # half of Stoker's default `memory`
PAGE_BYTES = 4096
LINE_BYTES = 64
POOLED_VOLUMES = 6


def job_of(workload: Workload | Layout) -> Iterator[Job]:
    if isinstance(workload, Workload):
        return _rows(workload)
    jobs: dict[type, Any] = {
        Episodes: _episodes,
        Patches: _patches,
        Sparse: _sparse,
        Tokens: _tokens,
    }
    return itertools.chain([workload.name], jobs[type(workload)](workload))


def shapes_of(workload: Workload | Layout, batch: bytes) -> Shapes:
    if isinstance(workload, Workload):
        sample = (workload.window,) * bool(workload.window) + workload.data.row_shape
        return dict.fromkeys(workload.data.names, ("f4", sample)) | {"y": ("f4", (1,))}
    shapes: Shapes = {"y": ("i8", ())}
    if isinstance(workload, Episodes):
        shapes |= {name: ("f8", (workload.WINDOW, size)) for name, size in workload.WIDTHS.items()}
        return shapes | {"mask": (bool, (workload.WINDOW,))}
    if isinstance(workload, Patches):
        boxes = {name: (dtype, (workload.SIDE,) * 3) for name, dtype in workload.DTYPES.items()}
        return shapes | {"corner": ("i8", (3,))} | boxes
    if isinstance(workload, Sparse):
        return shapes | {"X": ("f4", (workload.GENES,))}
    lengths = np.frombuffer(batch, "i8", workload.batch_size, 8 * workload.batch_size)
    return shapes | {"length": ("i8", ()), "tokens": ("i4", (int(lengths.max()),))}


def _rows(workload: Workload) -> Iterator[Job]:
    is_tiled = workload.data.layout == "auto-chunks"
    yield "direct" if workload.from_disk else "bands" if is_tiled else "rows"
    yield str(workload.data.make(workload.directory)[0])
    yield workload.keys.get("mixing", 1)
    with h5py.File(workload.path) as file:
        held, places = _hold({name: file[name][...] for name in _held_names(workload)}, workload)
        yield held
        yield len(workload.names)
        for name in workload.names:
            dataset = file[name]
            row_bytes = 4 * math.prod(dataset.shape[1:])
            steps = 1 if name == "y" else max(workload.window, 1)
            offset, stride = places.get(name, (dataset.id.get_offset() or 0, row_bytes))
            yield [name in places, offset, stride, row_bytes * steps, dataset.shape[-1]]
            yield dataset.chunks or []
            yield _chunks_of(dataset)


def _held_names(workload: Workload) -> list[str]:
    data = workload.data
    is_dear = data.layout == "row-chunks" or data.row_bytes < PAGE_BYTES
    fitting = (HELD_BYTES - 4 * data.rows) // (data.rows * data.row_bytes)
    return [*data.names[: fitting * is_dear], "y"]


def _hold(arrays: dict[str, Array], workload: Workload) -> tuple[Array, dict[str, tuple[int, int]]]:
    """All their bytes, and each one's offset and stride there."""
    tables = [array.reshape(len(array), -1).view(np.uint8) for array in arrays.values()]
    widths = [table.shape[1] for table in tables]
    if workload.window or len(tables) == 1 or sum(widths) > PAGE_BYTES:
        starts = itertools.accumulate((table.size for table in tables), initial=0)
        places = zip(starts, widths, strict=False)
        return np.concatenate(tables, axis=None), dict(zip(arrays, places, strict=True))
    padding = np.zeros((len(tables[0]), -sum(widths) % LINE_BYTES), np.uint8)
    records = np.concatenate([*tables, padding], axis=1)
    offsets = zip(arrays, itertools.accumulate(widths, initial=0), strict=False)
    return records, {name: (offset, records.shape[1]) for name, offset in offsets}


def _episodes(layout: Episodes) -> Iterator[Job]:
    steps = np.arange(layout.samples)
    yield layout.WINDOW
    yield np.minimum(layout.bounds[layout.parts_of(steps) + 1] - steps, layout.WINDOW)
    yield [8 * width for width in layout.WIDTHS.values()]
    with h5py.File(layout.paths[0]) as file:
        for name, width in layout.WIDTHS.items():
            parts = [file[f"data/demo_{part}/{name}"] for part in range(len(layout.bounds) - 1)]
            yield np.concatenate([*(part[...] for part in parts), np.zeros((layout.WINDOW, width))])


def _tokens(layout: Tokens) -> Iterator[Job]:
    with h5py.File(layout.paths[0]) as file:
        lists = file["tokens"][...]
    yield layout.LONGEST
    yield np.cumsum([0, *map(len, lists)])
    yield np.concatenate(lists)


def _sparse(layout: Sparse) -> Iterator[Job]:
    yield str(layout.paths[0])
    with h5py.File(layout.paths[0]) as file:
        values, places, starts = (file["X"][name] for name in ("data", "indices", "indptr"))
        assert values.chunks == places.chunks
        # The threads have a pool each, where Stoker has two.
        rows = min(layout.POOL_BYTES * layout.samples // (8 * len(values)), layout.samples)
        yield [layout.GENES, layout.MIXING, rows // layout.MIXING, values.chunks[0]]
        yield starts[...].astype(np.uint64)
        yield _chunks_of(values)
        yield _chunks_of(places)


def _patches(layout: Patches) -> Iterator[Job]:
    mixing = min(max(2 * POOLED_VOLUMES // machine.CORES, 1), POOLED_VOLUMES, layout.volumes)
    yield [layout.PER_VOLUME, mixing, layout.volumes]
    for path in layout.paths:
        yield str(path)
        with h5py.File(path) as file:
            yield [size // layout.SIDE for size in file["raw"].shape]
            yield from (_chunks_of(file[name]) for name in layout.DTYPES)


def _chunks_of(dataset: Any) -> list[int]:
    chunks: list[Any] = []
    if dataset.chunks:
        dataset.id.chunk_iter(chunks.append)
    chunks.sort(key=lambda chunk: chunk.chunk_offset)
    return [number for chunk in chunks for number in (chunk.byte_offset, chunk.size)]
