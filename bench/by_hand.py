"""What an expert writes with h5py and NumPy alone."""

from __future__ import annotations

import collections
import itertools
import mmap
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import h5py
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bench import machine
from bench.data import Array
from bench.trial import Batches, Reader, shuffled_rows
from bench.workloads import Workload


def readers(workload: Workload) -> list[Reader]:
    if workload.data.layout == "auto-chunks":
        pool = workload.keys["mixing"] * workload.data.chunk[0] // workload.batch_size
        return [
            Reader("chunk rows by hand", "", partial(_chunk_rows, workload, 0, 1), pool),
            Reader(
                "chunk rows, a process a core",
                "",
                partial(_chunk_rows_in_processes, workload),
                pool * machine.CORES,
            ),
        ]
    if workload.data.layout != "contiguous":
        return []
    name, load = ("NumPy in RAM", _in_ram) if workload.window else ("np.memmap", _mapped)
    # np.take would first copy every window.
    picks = {name: _index} if workload.window else {name: _index, f"{name}, take": _take}
    threads = (16, 64) if workload.from_disk else (machine.CORES,)
    return [
        *(
            Reader(title, "", partial(_alone, workload, load, pick))
            for title, pick in picks.items()
        ),
        *(
            Reader(
                f"{name} in threads",
                f"{count} threads",
                partial(_in_threads, workload, count),
                count,
            )
            for count in threads
        ),
    ]


Arrays = dict[str, Array]
Pick = Callable[[Arrays, Array], Arrays]


def _index(arrays: Arrays, rows: Array) -> Arrays:
    return {name: array[rows] for name, array in arrays.items()}


def _take(arrays: Arrays, rows: Array) -> Arrays:
    return {name: array.take(rows, axis=0) for name, array in arrays.items()}


def _mapped(workload: Workload) -> Arrays:
    with workload.path.open("rb") as raw, h5py.File(workload.path) as file:
        mapping = mmap.mmap(raw.fileno(), 0, prot=mmap.PROT_READ)
        if workload.from_disk:
            mapping.madvise(mmap.MADV_RANDOM)
        else:
            machine.populate(mapping)
        return {
            name: np.ndarray(file[name].shape, np.float32, mapping, file[name].id.get_offset())
            for name in workload.names
        }


def _in_ram(workload: Workload) -> Arrays:
    with h5py.File(workload.path) as file:
        arrays = {name: file[name][...] for name in workload.names}
    for name in workload.data.names:
        arrays[name] = sliding_window_view(arrays[name], workload.window, axis=0).swapaxes(1, 2)
    return arrays


def _alone(workload: Workload, load: Callable[[Workload], Arrays], pick: Pick) -> Batches:
    arrays = load(workload)
    for rows in itertools.cycle(shuffled_rows(workload)):
        yield pick(arrays, rows)


def group_reader(workload: Workload) -> Callable[[list[Array]], list[Arrays]]:
    """The fastest way to some batches of contiguous data, for a thread to call."""
    arrays, pick = (_in_ram(workload), _index) if workload.window else (_mapped(workload), _take)
    return lambda group: [pick(arrays, rows) for rows in group]


def groups_of_batches(workload: Workload) -> Iterator[list[Array]]:
    """Handing a small batch from thread to thread costs more than making it."""
    together = max(1, (4 << 20) // (workload.batch_size * workload.sample_bytes))
    order = itertools.cycle(shuffled_rows(workload))
    while True:
        yield list(itertools.islice(order, together))


def _in_threads(workload: Workload, threads: int) -> Batches:
    make, pool = group_reader(workload), ThreadPoolExecutor(threads)
    coming = collections.deque[Any]()
    for group in groups_of_batches(workload):
        coming.append(pool.submit(make, group))
        if len(coming) > threads:
            yield from coming.popleft().result()


def _chunk_rows(workload: Workload, part: int, parts: int) -> Batches:
    """Reads a few random rows of chunks whole, and deals them out shuffled."""
    band, mixing, size = workload.data.chunk[0], workload.keys["mixing"], workload.batch_size
    random = np.random.default_rng(0)
    starts = itertools.cycle(random.permutation(workload.samples // band)[part::parts] * band)
    with h5py.File(workload.path) as file:
        pool = {
            name: np.empty((mixing * band, *file[name].shape[1:]), np.float32)
            for name in workload.names
        }
        while True:
            for place, start in zip(range(0, mixing * band, band), starts, strict=False):
                for name, array in pool.items():
                    file[name].read_direct(
                        array, np.s_[start : start + band], np.s_[place : place + band]
                    )
            order = random.permutation(mixing * band)
            for first in range(0, len(order) - size + 1, size):
                yield _take(pool, order[first : first + size])


def _chunk_rows_in_processes(workload: Workload) -> Batches:
    """Each process hands its batches over in shared memory, and has room for a whole pool's."""
    context = multiprocessing.get_context("fork")
    size = workload.batch_size
    slots = workload.keys["mixing"] * workload.data.chunk[0] // size
    shapes = {name: workload.data.row_shape for name in workload.data.names} | {"y": (1,)}

    def shared(shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, np.float32, mmap.mmap(-1, 4 * int(np.prod(shape))))

    def fill(part: int) -> None:
        ring, free, full = lanes[part]
        for number, batch in enumerate(_chunk_rows(workload, part, len(lanes))):
            free.acquire()
            for name, array in batch.items():
                ring[name][number % slots] = array
            full.release()

    lanes = [
        (
            {name: shared((slots, size, *shape)) for name, shape in shapes.items()},
            context.Semaphore(slots),
            context.Semaphore(0),
        )
        for _ in range(machine.CORES)
    ]
    for part in range(len(lanes)):
        context.Process(target=fill, args=(part,), daemon=True).start()
    for number in itertools.count():
        for ring, free, full in lanes:
            full.acquire()
            yield {name: array[number % slots] for name, array in ring.items()}
            free.release()
