"""Files that are hard to open: the first opening, and the second, from the disk cache."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np

import stoker
from bench import machine
from bench.data import Data
from bench.report import Suite, heading, row, spread
from stoker.keys import Fields


def run(suite: Suite) -> None:
    chunks, groups, files = (round(count * suite.scale) for count in (1_000_000, 100_000, 5000))
    parts = Data(10 * files, (8,), inputs=1, files=files).make(suite.directory)
    table = suite.workload("table")
    cases: dict[str, tuple[list[Path], Fields | None]] = {
        f"{chunks:,} chunks": (_made(suite, "chunks", chunks, _write_chunks), None),
        f"{groups:,} groups, one a sample": (_made(suite, "groups", groups, _write_groups), "*/x"),
        f"{files:,} files": (parts, None),
        f"statistics of {table.samples * table.sample_bytes / 1e6:,.0f} MB": (
            [table.path],
            {"x0": {"dataset": "x0", "normalize": "standard"}},
        ),
    }
    heading("Seconds to the first batch, from the page cache", "files", "first", "second")
    for title, (paths, fields) in cases.items():
        machine.cache(paths)
        runs = {is_first: partial(_open, paths, fields, is_first) for is_first in (True, False)}
        row(title, *map(spread, suite.alternate(runs).values()))


def _open(paths: list[Path], fields: Fields | None, is_first: bool) -> float:
    if is_first:
        shutil.rmtree(os.environ["STOKER_CACHE"], ignore_errors=True)
    start = time.perf_counter()
    # With so little memory no data is loaded ahead, so this is the time of opening alone.
    with stoker.Loader(list(paths), fields, memory="256MiB", shuffle=False) as loader:
        next(iter(loader))
        return time.perf_counter() - start


def _made(
    suite: Suite, name: str, count: int, write: Callable[[h5py.File, int], None]
) -> list[Path]:
    path = suite.directory / f"{count}-{name}.h5"
    if not path.exists():
        with h5py.File(path.with_suffix(".part"), "w") as file:
            write(file, count)
        path.with_suffix(".part").rename(path)
    return [path]


def _write_chunks(file: h5py.File, count: int) -> None:
    dataset = file.create_dataset("x", (count, 16), "f4", chunks=(1, 16))
    for first in range(0, count, 1000):
        dataset[first : first + 1000] = 1


def _write_groups(file: h5py.File, count: int) -> None:
    for index in range(count):
        file[f"{index:06}/x"] = np.zeros((8, 8), np.uint8)
