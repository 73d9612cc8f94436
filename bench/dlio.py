"""DLIO's three H100 workloads as HDF5, with fewer files. These are not MLPerf results."""

from __future__ import annotations

import itertools
import math
import re
import statistics
import time
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

import stoker
from bench import machine
from bench.data import Array
from bench.report import Suite, figure, heading, row, verdict

MOST_WAITING = 0.01  # of one accelerator, from the page cache
LEAST_FED = 0.9  # not waiting
LEAST_STEPS = 12
NOISE_BYTES = 1 << 20


@dataclass(frozen=True)
class Dlio:
    name: str
    files: int
    samples_each: int
    sample_bytes: int
    deviation: int
    batch_size: int
    step_seconds: float

    @cached_property
    def shapes(self) -> Array:
        """Each file's height and width, which DLIO draws one by one."""
        side = math.sqrt(self.sample_bytes)
        drawn = np.random.default_rng(0).normal(side, self.deviation / side / 2, (self.files, 2))
        return np.maximum(drawn.astype(np.int64), 1)

    def make(self, directory: Path) -> list[Path]:
        folder = directory / f"{self.name}-{self.files}"
        folder.mkdir(exist_ok=True)
        paths = [folder / f"{index:05}.h5" for index in range(self.files)]
        for index, path in enumerate(paths):
            if path.exists():
                continue
            samples = index * self.samples_each + np.arange(self.samples_each)
            with h5py.File(path.with_suffix(".part"), "w") as file:
                file["records"] = np.stack([self.record(each) for each in samples.tolist()])
                file["labels"] = samples
            path.with_suffix(".part").rename(path)
        return paths

    def record(self, sample: int) -> Array:
        shape = self.shapes[sample // self.samples_each]
        return np.resize(self._noise[sample % 4093 :][: shape.prod()], shape)

    def check(self, batch: Any) -> None:
        for sample, padded in zip(batch["labels"], batch["records"], strict=True):
            expected = self.record(sample)
            height, width = expected.shape
            if not np.array_equal(padded[:height, :width], expected):
                raise ValueError(f"{self.name}: a batch has wrong values")
            if padded[height:].any() or padded[:height, width:].any():
                raise ValueError(f"{self.name}: a batch has wrong padding")

    @cached_property
    def _noise(self) -> Array:
        return np.random.default_rng(0).integers(255, size=NOISE_BYTES, dtype=np.uint8)


def dlio_workloads(scale: float) -> list[Dlio]:
    def files(count: int) -> int:
        return max(round(count * scale), 2)

    return [
        Dlio("unet3d", files(42), 1, 146_600_628, 68_341_808, 7, 0.323),
        Dlio("cosmoflow", files(1024), 1, 2_828_486, 71_311, 1, 0.0035),
        Dlio("resnet50", files(24), 1251, 114_660, 0, 400, 0.224),
    ]


class Outcome(NamedTuple):
    busy_share: float  # of the time, not waiting
    batches_per_second: float


@dataclass(frozen=True)
class Feed:
    workload: Dlio
    paths: list[Path]
    from_disk: bool
    seconds: float

    @cached_property
    def keys(self) -> dict[str, Any]:
        """The default `memory`, or the one that its refusal names."""
        records = {"ragged": True} if self.workload.deviation else {}
        keys: dict[str, Any] = {
            "fields": {"records": records, "labels": "labels"},
            "batch_size": self.workload.batch_size,
            "drop_last": True,
        }
        try:
            stoker.Loader(list(self.paths), **keys).close()
        except stoker.SpecError as error:
            if not (advice := re.search(r'Set it to "(\w+)"', str(error))):
                raise
            keys["memory"] = advice[1]
        return keys

    def run(self, accelerators: float) -> Outcome:
        _ = self.keys
        (machine.evict if self.from_disk else machine.cache)(self.paths)
        return machine.isolated(partial(self._consume, accelerators))[0]

    def _consume(self, accelerators: float) -> Outcome:
        """One consumer stands for them all, with a step that is as many times shorter."""
        step = self.workload.step_seconds / accelerators
        with stoker.Loader(list(self.paths), **self.keys) as loader:
            batches = itertools.chain.from_iterable(itertools.repeat(loader))
            for _ in range(1 if self.from_disk else len(loader)):  # untimed
                batch = next(batches)
            most = len(loader) - 1 if self.from_disk else math.inf  # no sample may come twice
            steps, waited, start = 0, 0.0, time.perf_counter()
            while steps < most and (
                steps < LEAST_STEPS or time.perf_counter() < start + self.seconds
            ):
                steps += 1
                if (rest := start + waited + steps * step - time.perf_counter()) > 0:
                    time.sleep(rest)
                asked = time.perf_counter()
                following = next(batches)
                waited += time.perf_counter() - asked
                batch = following
            elapsed = time.perf_counter() - start
            self.workload.check(batch)
        return Outcome(1 - waited / elapsed, steps / elapsed)

    def most_accelerators(self) -> int:
        count = math.floor(
            self.run(math.inf).batches_per_second * self.workload.step_seconds / LEAST_FED
        )
        while count > 0 and self.run(count).busy_share < LEAST_FED:
            count -= max(count // 8, 1)
        return count


def run(suite: Suite) -> None:
    columns = ("memory", "from", "% not waiting, of one accelerator", "the most that are fed", "")
    heading("DLIO's H100 workloads; not MLPerf results", "workload", "GB", *columns)
    for workload in dlio_workloads(suite.scale):
        if not suite.wants(workload.name):
            continue
        paths = workload.make(suite.directory)
        machine.evict(paths)  # or the disk would be busy writing them
        for from_disk in (False, True):
            feed = Feed(workload, paths, from_disk, suite.seconds)
            shares = [each.busy_share for each in suite.alternate({0: partial(feed.run, 1)})[0]]
            share = statistics.median(shares)
            row(
                workload.name,
                figure(sum(path.stat().st_size for path in paths) / 1e9),
                feed.keys.get("memory", "default"),
                "disk" if from_disk else "the page cache",
                f"{100 * share:.2f} ({100 * min(shares):.2f} to {100 * max(shares):.2f})",
                str(feed.most_accelerators()),
                "" if from_disk else verdict(1 - share < MOST_WAITING),
            )
