"""The consumer's longest wait after a fault, with default settings."""

import itertools
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

import stoker
from bench.machine import parent_of
from bench.report import Suite, heading, row

# The signal for the daemon, and the one for every worker.
FAULTS = {
    "none": (None, None),
    "workers killed": (None, signal.SIGKILL),
    "workers stopped": (None, signal.SIGSTOP),
    "daemon killed": (signal.SIGKILL, None),
    "daemon and workers stopped": (signal.SIGSTOP, signal.SIGSTOP),
}


def longest_wait(batches: Iterator[object], count: int) -> float:
    times = [time.perf_counter()]
    times.extend(time.perf_counter() for _ in itertools.islice(batches, count))
    return max(end - start for start, end in itertools.pairwise(times))


def run_trial(path: Path, for_daemon: int | None, for_workers: int | None) -> float:
    with stoker.Loader(path) as loader:
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        longest_wait(batches, 500)
        workers = [worker["pid"] for worker in loader.stats()["workers"]]
        if for_daemon:
            os.kill(parent_of(workers[0]), for_daemon)
        for worker in workers if for_workers else []:
            os.kill(worker, for_workers or 0)
        return longest_wait(batches, 500)


def run(suite: Suite) -> None:
    heading("The longest wait after a fault", "fault", "median, s", "worst")
    with tempfile.TemporaryDirectory(dir=suite.directory) as directory:
        path = Path(directory, "data.h5")
        with h5py.File(path, "w") as file:
            file["x"] = np.random.default_rng(0).random((8000, 4000), np.float32)
        runs = {name: partial(run_trial, path, *signals) for name, signals in FAULTS.items()}
        for name, waits in suite.alternate(runs).items():
            row(name, f"{statistics.median(waits):.3f}", f"{max(waits):.3f}")
