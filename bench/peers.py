"""The frameworks' own loaders over h5py, each with the settings that are worth a try."""

from __future__ import annotations

import itertools
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import grain
import h5py
import keras
import tensorflow as tf
import torch
from spdl.pipeline import PipelineBuilder

from bench import by_hand, machine
from bench.data import Array
from bench.h5py_batches import H5pyBatches
from bench.trial import Batches, Reader
from bench.workloads import Workload


def readers(workload: Workload) -> list[Reader]:
    if workload.data.layout == "auto-chunks":
        # Each batch decodes most of the file, whichever framework asks for it.
        source = H5pyBatches(workload, is_sorted=True)
        setting = f"sorted, {machine.CORES} workers"
        batches = partial(data_loader, source, machine.CORES)
        return [Reader("DataLoader", setting, batches, machine.CORES, is_slow=True)]

    # More workers than cores keep more reads in flight.
    counts = (0, machine.CORES, 8, 16) if workload.from_disk else (0, machine.CORES)
    frameworks: dict[str, tuple[Callable[[H5pyBatches, int], Batches], tuple[int, ...]]] = {
        "DataLoader": (data_loader, counts),
        "PyDataset": (_py_dataset, counts),
        "tf.data": (_tf_data, (0, machine.CORES)),
        "Grain": (_grain, counts[:3]),
    }
    found = [
        Reader(
            name,
            f"{'sorted' if is_sorted else 'by row'}, {workers} workers",
            partial(batches, H5pyBatches(workload, is_sorted), workers),
            max(workers, 1),
        )
        for name, (batches, worker_counts) in frameworks.items()
        for is_sorted in ((False,) if workload.window else (False, True))
        for workers in worker_counts
    ]
    found += _spdl_readers(workload)
    if workload.window:
        found.append(Reader("timeseries_dataset_from_array", "", partial(_timeseries, workload)))
    return found


def data_loader(source: H5pyBatches, workers: int) -> Batches:
    loader: Any = torch.utils.data.DataLoader(
        source,  # type: ignore[arg-type]
        batch_size=None,
        sampler=itertools.cycle(range(len(source))),
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
    )
    yield from loader


class PyDataset(keras.utils.PyDataset):  # type: ignore[misc]
    def __init__(self, source: H5pyBatches, workers: int) -> None:
        super().__init__(
            workers=max(workers, 1), use_multiprocessing=workers > 1, max_queue_size=2 * workers + 1
        )
        self.source = source

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> tuple[Any, Array]:
        batch = self.source[index]
        labels = batch.pop("y")
        return tuple(batch.values()), labels


def _py_dataset(source: H5pyBatches, workers: int) -> Batches:
    """Through the adapter that `fit` reads it by."""
    from keras.src.trainers.data_adapters import get_data_adapter

    multiprocessing.set_start_method("fork", force=True)
    adapter = get_data_adapter(PyDataset(source, workers))
    while True:
        adapter.on_epoch_begin()
        for inputs, labels in adapter.get_numpy_iterator():
            yield dict(zip(source.workload.names, [*inputs, labels], strict=True))
        adapter.on_epoch_end()


def _tf_dataset(source: H5pyBatches, workers: int) -> Any:
    names = source.workload.names

    def read(index: Any) -> dict[str, Any]:
        arrays = tf.numpy_function(
            lambda number: list(source[int(number)].values()), [index], [tf.float32] * len(names)
        )
        return dict(zip(names, arrays, strict=True))

    numbers = tf.data.Dataset.range(len(source)).repeat()
    return numbers.map(read, num_parallel_calls=workers or None).prefetch(2)


def _tf_data(source: H5pyBatches, workers: int) -> Batches:
    yield from _tf_dataset(source, workers)


def _grain(source: H5pyBatches, workers: int) -> Batches:
    # h5py lets one thread in at a time.
    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    dataset = grain.MapDataset.source(source).repeat().to_iter_dataset(options)
    if workers:
        dataset = dataset.mp_prefetch(grain.MultiprocessingOptions(workers, 2))
    batches = iter(dataset)
    try:
        yield from batches
    finally:
        batches.close()  # its shared memory has names, and would outlive it


def _spdl_readers(workload: Workload) -> list[Reader]:
    """SPDL is made for threads, so where it can, it reads by NumPy, which lets them run."""
    if workload.data.layout != "contiguous":
        batches = partial(_spdl_in_processes, workload)
        return [Reader("SPDL", f"h5py, {machine.CORES} processes", batches, machine.CORES)]
    return [
        Reader("SPDL", f"NumPy, {count} threads", partial(_spdl_in_threads, workload, count), count)
        for count in ((16, 64) if workload.from_disk else (machine.CORES, 2 * machine.CORES))
    ]


def _spdl(items: Iterable[Any], read: Any, count: int, executor: Any = None) -> Iterator[Any]:
    builder: Any = PipelineBuilder().add_source(items)
    builder.pipe(read, concurrency=count, executor=executor).add_sink(count)
    yield from builder.build(num_threads=count)


def _spdl_in_threads(workload: Workload, threads: int) -> Batches:
    read = by_hand.group_reader(workload)
    for group in _spdl(by_hand.groups_of_batches(workload), read, threads):
        yield from group


_inherited: list[H5pyBatches] = []  # by forked processes, which then open the file once


def _read_inherited(index: int) -> dict[str, Array]:
    return _inherited[0][index]


def _spdl_in_processes(workload: Workload) -> Batches:
    _inherited[:] = [H5pyBatches(workload, is_sorted=False)]
    pool = ProcessPoolExecutor(machine.CORES, multiprocessing.get_context("fork"))
    pool.submit(int).result()  # forks before SPDL starts its threads
    numbers = itertools.cycle(range(len(_inherited[0])))
    yield from _spdl(numbers, _read_inherited, 2 * machine.CORES, pool)


def _timeseries(workload: Workload) -> Batches:
    with h5py.File(workload.path) as file:
        values, labels = file["x0"][...], file["y"][...]
    windows = keras.utils.timeseries_dataset_from_array(
        values, labels, workload.window, batch_size=workload.batch_size, shuffle=True
    )
    for inputs, targets in windows.repeat().prefetch(tf.data.AUTOTUNE):
        yield {"x0": inputs, "y": targets}
