"""stoker.DataLoader against PyTorch's, on the same datasets with as many workers."""

import ctypes
import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

import stoker
from bench.machine import cpu_seconds, descendants, isolated, taken_memory_bytes
from bench.report import Suite, figure, heading, row, spread, verdict

LOADERS: dict[str, Any] = {"PyTorch": torch.utils.data.DataLoader, "Stoker": stoker.DataLoader}
WORKERS = len(os.sched_getaffinity(0))
SHAPE_OF_80_KB = (5, 1000, 4)


class InMemory(torch.utils.data.Dataset[Any]):
    def __init__(self, rows: int, shape: tuple[int, ...]) -> None:
        self.x: Any = np.empty((rows, *shape), np.float32)
        self.x.T[...] = np.arange(rows)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.x[index], index


class InFile(InMemory):
    def __init__(self, path: Path, rows: int) -> None:
        with h5py.File(path, "w") as file:
            file["x"] = InMemory(rows, SHAPE_OF_80_KB).x
        self.x = h5py.File(path)["x"]


class Computed(InMemory):
    def __getitem__(self, index: int) -> tuple[Any, int]:
        sum(step * step for step in range(20_000))
        return super().__getitem__(index)


class Crashing(InMemory):
    def __init__(self, mark: Path) -> None:
        super().__init__(4096, (28,))
        self.mark = mark

    def __getitem__(self, index: int) -> tuple[Any, int]:
        if index == 2000 and self.mark.exists():
            self.mark.unlink()
            ctypes.string_at(0)
        return super().__getitem__(index)


def checked_epoch(loader: Any) -> int:
    seen = []
    for x, index in loader:
        if x[-1].flatten()[-1] != index[-1]:
            raise ValueError("a batch has wrong values")
        seen.append(index)
    if len(np.unique(torch.cat(seen))) != len(loader.dataset):
        raise ValueError("an epoch lacks samples")
    return len(loader.dataset)


def measure_rate(
    kind: str, make: Callable[[], InMemory], batch_size: int, seconds: float
) -> tuple[float, float]:
    """Samples a second, and microseconds of all processes for each, after the first epoch."""
    torch.set_num_threads(1)  # or the check's idle threads would spin
    loader = LOADERS[kind](make(), batch_size, True, num_workers=WORKERS, persistent_workers=True)
    checked_epoch(loader)
    processes = [os.getpid(), *descendants()]
    samples, start, used = 0, time.perf_counter(), cpu_seconds(processes)
    while time.perf_counter() - start < seconds:
        samples += checked_epoch(loader)
    return samples / (time.perf_counter() - start), (cpu_seconds(processes) - used) / samples * 1e6


def measure_holding(rows: int) -> tuple[float, float, float]:
    """What four workers add, as a share of the arrays; the first and a later epoch's start."""
    dataset = InMemory(rows, SHAPE_OF_80_KB)
    before, starts = taken_memory_bytes(), []
    loader = stoker.DataLoader(dataset, 32, num_workers=4)
    for _ in range(4):
        start = time.perf_counter()
        batches = iter(loader)
        next(batches)
        starts.append(time.perf_counter() - start)
        for _ in batches:
            pass
    return (taken_memory_bytes() - before) / dataset.x.nbytes, starts[0], max(starts[1:])


def measure_crash(mark: Path) -> float:
    loader = stoker.DataLoader(Crashing(mark), 32, num_workers=WORKERS)
    checked_epoch(loader)
    mark.touch()
    times = [time.perf_counter() for _ in loader]
    if loader.stats()["restarts"] != 1:
        raise ValueError("no worker crashed")
    return max(end - start for start, end in itertools.pairwise(times))


def apart(call: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    return lambda: isolated(partial(call, *arguments))[0]


def compare_rates(suite: Suite, directory: Path) -> None:
    heading(
        f"DataLoaders with {WORKERS} workers",
        *("samples", "PyTorch, samples/s", "Stoker", "ratio", "processor time", "target"),
    )
    rows = max(int(8192 * suite.scale), 128)
    # With the batch, and the least ratio of rates.
    datasets: dict[str, tuple[Callable[[], InMemory], int, int]] = {
        "80 kB, in memory": (partial(InMemory, rows, SHAPE_OF_80_KB), 128, 2),
        "80 kB, through h5py": (partial(InFile, directory / "x.h5", rows), 128, 2),
        "28 numbers": (partial(InMemory, 4 * rows, (28,)), 32, 1),
        "a millisecond of Python": (partial(Computed, rows // 4, (28,)), 32, 1),
    }
    for name, (make, batch_size, least) in datasets.items():
        runs = {
            kind: apart(measure_rate, kind, make, batch_size, suite.seconds) for kind in LOADERS
        }
        theirs, ours = (np.array(results) for results in suite.alternate(runs).values())
        ratio, time_ratio = np.median(ours, axis=0) / np.median(theirs, axis=0)
        holds = ratio >= least and (least == 1 or time_ratio <= 0.5)
        rates = (spread(list(results[:, 0])) for results in (theirs, ours))
        row(name, *rates, figure(ratio), figure(time_ratio), verdict(holds))


def run(suite: Suite) -> None:
    with tempfile.TemporaryDirectory(dir=suite.directory) as directory:
        compare_rates(suite, Path(directory))
        rows = int(25_000 * suite.scale)
        runs = {
            "holding": apart(measure_holding, rows),
            "crash": apart(measure_crash, Path(directory, "mark")),
        }
        results = suite.alternate(runs)
    held, first, later = map(statistics.median, zip(*results["holding"], strict=True))
    heading(f"stoker.DataLoader over {figure(rows * 80e-6)} GB of arrays", "what", "median")
    row("memory that four workers add, of the arrays'", figure(held))
    row("the first epoch's first batch, s", figure(first))
    row("a later epoch's, the slowest of three, s", figure(later))
    row("the wait after a crash, with small arrays, s", figure(statistics.median(results["crash"])))
