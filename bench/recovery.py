"""The consumer's longest wait after a fault, with default settings.

python bench/recovery.py [--trials N]
"""

import argparse
import itertools
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

import stoker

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


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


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


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the recovery from faults.")
    parser.add_argument("--trials", type=int, default=10)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "data.h5")
        with h5py.File(path, "w") as file:
            file["x"] = np.random.default_rng(0).random((8000, 4000), np.float32)
        print(f"{'fault':28}{'median':>9}{'worst':>9}")
        for name, signals in FAULTS.items():
            waits = [run_trial(path, *signals) for _ in range(trials)]
            print(f"{name:28}{statistics.median(waits):7.3f} s{max(waits):7.3f} s", flush=True)
    print(f"load average {os.getloadavg()[0]:.1f} on {len(os.sched_getaffinity(0))} cores")


if __name__ == "__main__":
    main()
