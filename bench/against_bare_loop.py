#!/usr/bin/env python3
"""Runs `stoker bench` and a bare loop in turn on the five-input file, and prints their ratio.

    python examples/five_inputs/make_data.py --rows 110000 --output-dir DIRECTORY
    python bench/against_bare_loop.py DIRECTORY/train.h5

For "disk", the file is evicted from the page cache before each run, and no row is read twice.
"""

import argparse
import json
import os
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path

import h5py

CACHED_PASSES = 4


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cache(path: Path) -> None:
    block = bytearray(1 << 24)
    with path.open("rb", buffering=0) as file:
        while file.readinto(block):
            pass


def stoker_rate(programs: Path, path: Path, passes: int, method: str = "auto") -> float:
    command = [str(programs / "stoker"), "bench", str(path), "--json", f"--epochs={passes}"]
    report = subprocess.check_output(
        [*command, "--batch-size=128", "--memory=512MiB"], env={**os.environ, "STOKER_IO": method}
    )
    return float(json.loads(report)["samples_per_second"])


def bare_rate(programs: Path, path: Path, passes: int, method: str) -> float:
    with h5py.File(path) as file:
        inputs = [dataset for name, dataset in file.items() if name.startswith("data_X")]
        layout = [len(inputs[0]), inputs[0][0].nbytes, *(x.id.get_offset() for x in inputs)]
    threads = min(len(os.sched_getaffinity(0)), max(2, min(len(os.sched_getaffinity(0)) // 2, 8)))
    command = [programs / "bare-loop", path, method, threads, passes, *layout]
    return float(subprocess.check_output([str(word) for word in command]))


def compare(
    title: str, prepare: Callable[[], None], runs: dict[str, Callable[[], float]], repeats: int
) -> None:
    rates: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(repeats):
        for name, run in runs.items():
            prepare()
            rates[name].append(run())
    limit = statistics.median(rates["bare loop"])
    for name, measured in rates.items():
        median = statistics.median(measured)
        print(
            f"{title:10}  {name:32} {median:9,.0f} samples/s "
            f"({min(measured):,.0f} to {max(measured):,.0f})  {median / limit:.0%}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--programs", type=Path, default=Path("build/release/bin"))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    programs, path = arguments.programs, arguments.file

    from_disk = {
        "bare loop": lambda: bare_rate(programs, path, 1, "uring"),
        "stoker": lambda: stoker_rate(programs, path, 1),
        "stoker, as for a file beyond RAM": lambda: stoker_rate(programs, path, 1, "direct"),
        "stoker, without io_uring": lambda: stoker_rate(programs, path, 1, "pread"),
    }
    compare("disk", lambda: evict(path), from_disk, arguments.repeats)
    evict(path)
    cached = {
        "bare loop": lambda: bare_rate(programs, path, CACHED_PASSES, "mapped"),
        "stoker": lambda: stoker_rate(programs, path, CACHED_PASSES),
    }
    compare("page cache", lambda: cache(path), cached, arguments.repeats)


if __name__ == "__main__":
    main()
