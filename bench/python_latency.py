"""Times `next()` on a ready batch of three fields, and how soon Ctrl-C ends a wait."""

import contextlib
import os
import signal
import statistics
import tempfile
import threading
import time
from pathlib import Path

import h5py
import numpy as np

import stoker
from bench.report import Suite, figure, heading, row

PREFETCH = 8


def next_microseconds(path: Path, batch_size: int) -> list[float]:
    times = []
    with stoker.Loader(
        path, batch_size=batch_size, steps_per_epoch=10**6, prefetch=PREFETCH
    ) as loader:
        batches = iter(loader)
        for _ in range(60):
            while any(worker["state"] != "idle" for worker in loader.stats()["workers"]):
                time.sleep(0.01)
            for _ in range(PREFETCH):
                start = time.perf_counter_ns()
                next(batches)
                times.append((time.perf_counter_ns() - start) / 1000)
    return times


def interrupt_seconds(path: Path) -> float:
    with stoker.Loader(path, workers=0, hang_timeout=1000) as loader:
        os.kill(loader.stats()["workers"][0]["pid"], signal.SIGSTOP)
        sent = []

        def interrupt() -> None:
            sent.append(time.perf_counter())
            os.kill(os.getpid(), signal.SIGINT)

        threading.Timer(np.random.uniform(0.2, 0.3), interrupt).start()
        with contextlib.suppress(KeyboardInterrupt):
            next(iter(loader))
        return time.perf_counter() - sent[0]


def run(suite: Suite) -> None:
    heading("next() on a ready batch", "batch", "median, µs", "nine in ten are under")
    with tempfile.TemporaryDirectory(dir=suite.directory) as directory:
        path = Path(directory, "data.h5")
        with h5py.File(path, "w") as file:
            file["a"] = file["b"] = np.ones((4096, 4000), np.float32)
            file["y"] = np.arange(4096)
        for batch_size in (1, 32, 1024):
            deciles = statistics.quantiles(next_microseconds(path, batch_size), n=10)
            row(f"{batch_size * 32:,} kB", figure(deciles[4]), figure(deciles[8]))
        longest = max(interrupt_seconds(path) for _ in range(3 * suite.rounds))
        print(f"\nCtrl-C ended each of {3 * suite.rounds} waits within {longest:.3f} s.")
