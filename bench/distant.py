"""A FUSE mount with a latency and a link of 200 MB/s, read with no setting. It needs root."""

from __future__ import annotations

import itertools
import os
import shutil
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import stoker
from bench import machine
from bench.data import Data
from bench.distant_mount import distant_mount
from bench.report import Suite, figure, heading, row, spread, verdict

LINK = 200e6
LATENCIES = (0.002, 0.03)
ROW = (4096,)  # 16 kB


@dataclass(frozen=True)
class Epoch:
    opening: float
    link_share: float
    restarts: int
    cpu_seconds_per_gb: float


def run(suite: Suite) -> None:
    rows = round(50_000 * suite.scale)
    plain = Data(rows, ROW, inputs=1).make(suite.directory)
    zipped = Data(rows, ROW, inputs=1, layout="row-chunks").make(suite.directory)
    _first_epochs(suite, plain, zipped)
    _many_files(suite)
    _cache_dir(plain, zipped)


def _first_epochs(suite: Suite, plain: list[Path], zipped: list[Path]) -> None:
    cases: dict[str, tuple[list[Path], dict[str, Any], dict[str, Any]]] = {
        "contiguous": (plain, {}, {}),
        "gzip, cached": (zipped, {}, {}),
        "gzip, pooled": (zipped, {"memory": "512MiB", "shuffle": "pooled"}, {}),
        "gzip, row by row": (zipped, {"memory": "512MiB"}, {}),
        "contiguous; no page cache": (plain, {}, {"has_page_cache": False}),
        "gzip, cached; 12 requests at a time": (zipped, {}, {"requests": 12}),
    }
    columns = ("data", "latency, ms", "opening, s", "% of the link", "restarts", "CPU s/GB")
    heading("The first epoch from a distant mount", *columns, "80%, no restart")
    for (title, (paths, keys, mount)), latency in itertools.product(cases.items(), LATENCIES):
        machine.cache(paths)
        epochs = [_epoch(paths, latency, keys, mount) for _ in range(suite.rounds)]
        shares = [100 * epoch.link_share for epoch in epochs]
        restarts = sum(epoch.restarts for epoch in epochs)
        row(
            title,
            f"{1e3 * latency:g}",
            spread([epoch.opening for epoch in epochs]),
            spread(shares),
            str(restarts),
            spread([epoch.cpu_seconds_per_gb for epoch in epochs]),
            verdict(min(shares) >= 80 and restarts == 0),
        )


def _forget_surveys() -> None:
    shutil.rmtree(os.environ["STOKER_CACHE"], ignore_errors=True)


def _epoch(paths: list[Path], latency: float, keys: dict[str, Any], mount: dict[str, Any]) -> Epoch:
    _forget_surveys()
    with distant_mount(paths[0].parent, latency, LINK, **mount) as distant:
        server = machine.descendants()

        def cpu_seconds() -> float:
            return machine.cpu_seconds([os.getpid(), *set(machine.descendants()) - set(server)])

        start = time.perf_counter()
        with stoker.Loader(distant.path / "*.h5", **keys) as loader:
            opened, used = time.perf_counter(), cpu_seconds()
            delivered = sum(array.nbytes for batch in loader for array in batch.values())
            rate = sum(path.stat().st_size for path in paths) / (time.perf_counter() - opened)
            cost = (cpu_seconds() - used) / (delivered / 1e9)
            return Epoch(opened - start, rate / LINK, loader.stats()["restarts"], cost)


def _many_files(suite: Suite) -> None:
    files = round(500 * suite.scale)
    columns = ("data", "latency, ms", "opening", "first batch", "opening again", "5 s")
    heading(f"Seconds to open {files} files on a distant mount", *columns)
    for title, data in {
        "contiguous": Data(32 * files, ROW, inputs=1, files=files),
        "gzip": Data(32 * files, ROW, inputs=1, layout="row-chunks", files=files),
    }.items():
        paths = data.make(suite.directory)
        machine.cache(paths)
        for latency in LATENCIES:
            trial = partial(_open_twice, paths, latency)
            times = list(zip(*(trial() for _ in range(suite.rounds)), strict=True))
            row(title, f"{1e3 * latency:g}", *map(spread, times), verdict(max(times[0]) <= 5))


def _open_twice(paths: list[Path], latency: float) -> tuple[float, float, float]:
    _forget_surveys()
    with distant_mount(paths[0].parent, latency, LINK) as distant:
        start = time.perf_counter()
        with stoker.Loader(distant.path / "*.h5") as loader:
            opened = time.perf_counter()
            next(iter(loader))
            served = time.perf_counter()
        time.sleep(2)  # until the kernel has forgotten the names
        again = time.perf_counter()
        with stoker.Loader(distant.path / "*.h5"):
            return opened - start, served - start, time.perf_counter() - again


def _cache_dir(plain: list[Path], zipped: list[Path]) -> None:
    passes = ("first epoch", "second epoch", "second job")
    columns = [f"{name}: {unit}" for name in passes for unit in ("MB read", "samples/s")]
    heading("With cache_dir, at 30 ms", "data", *columns, "nothing read again")
    for title, paths in {"contiguous": plain, "gzip, row by row": zipped}.items():
        results: list[tuple[int, float]] = []
        with (
            tempfile.TemporaryDirectory(dir=paths[0].parents[1]) as cache,
            distant_mount(paths[0].parent, 0.03, LINK, has_page_cache=False) as distant,
        ):
            for seed, epochs in enumerate((2, 1)):
                _forget_surveys()
                before = distant.counts().bytes
                files = distant.path / "*.h5"
                with stoker.Loader(files, memory="512MiB", seed=seed, cache_dir=cache) as loader:
                    for _ in range(epochs):
                        start = time.perf_counter()
                        samples = sum(len(batch.indices) for batch in loader)
                        rate = samples / (time.perf_counter() - start)
                        after = distant.counts().bytes
                        results.append((after - before, rate))
                        before = after
        cells = [cell for read, rate in results for cell in (f"{read / 1e6:g}", figure(rate))]
        row(title, *cells, verdict(not any(read for read, _ in results[1:])))
