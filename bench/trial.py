"""One timed and checked run of one reader."""

from __future__ import annotations

import collections
import functools
import gc
import itertools
import os
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import numpy as np

from bench import machine
from bench.data import Array
from bench.workloads import Workload, labels_of

Batches: TypeAlias = Generator[Mapping[str, Any], None, None]

CHECKED_LABELS = 20_000
WARM_UP_SHARE = 0.3


@dataclass(frozen=True)
class Trial:
    samples: int
    seconds: float
    cpu_seconds: float
    memory_bytes: int = 0
    labels: Sequence[Array] = ()  # of its first batches

    @property
    def rate(self) -> float:
        return self.samples / self.seconds


class CheckedWorkload(Protocol):
    """What a trial needs to know of the data."""

    @property
    def samples(self) -> int: ...
    @property
    def batch_size(self) -> int: ...
    @property
    def from_disk(self) -> bool: ...
    def prepare(self) -> None: ...
    def check(self, batch: Mapping[str, Any]) -> None: ...


class Contender(Protocol):
    """A Reader, or a program that times itself."""

    @property
    def name(self) -> str: ...
    @property
    def setting(self) -> str: ...
    def run(self, workload: CheckedWorkload, seconds: float) -> Trial: ...


@dataclass(frozen=True)
class Reader:
    """One way to read a workload, with one choice of settings."""

    name: str
    setting: str
    batches: Callable[[], Batches]  # endless
    # Batches come in bursts of so many. Timing whole bursts gives no credit for a head start.
    burst: int = 1
    is_slow: bool = False  # its first burst is all that there is time for
    untimed: int = 0  # batches

    def run(self, workload: CheckedWorkload, seconds: float) -> Trial:
        workload.prepare()
        trial, memory_bytes = machine.isolated(lambda: _drain(self, workload, seconds))
        return replace(trial, memory_bytes=memory_bytes)


def stoker_reader(workload: Workload, **keys: Any) -> Reader:
    def batches() -> Batches:
        with workload.loader(**keys) as loader:
            while True:
                yield from loader

    epoch = -(-workload.samples // workload.batch_size)
    is_pooled = workload.data.layout == "auto-chunks"
    # The bare loop and np.memmap have their pages mapped before the clock starts, too.
    is_mapped = workload.data.layout == "contiguous" and not workload.from_disk
    early = epoch // 2 * (workload.data.layout == "row-chunks")  # which also load its cache
    setting = ", ".join(f"{key}: {value}" for key, value in keys.items())
    return Reader(
        "Stoker",
        setting or "defaults",
        batches,
        epoch if is_pooled else 1,
        untimed=epoch if is_mapped else early,
    )


def shuffled_rows(workload: CheckedWorkload) -> list[Array]:
    """One epoch. Peers go through it again and again, and so are spared their shuffling."""
    return _shuffled_rows(workload.samples, workload.batch_size)


@functools.lru_cache(maxsize=1)
def _shuffled_rows(samples: int, batch_size: int) -> list[Array]:
    order = np.random.default_rng(0).permutation(samples)
    return list(order[: samples - samples % batch_size].reshape(-1, batch_size))


def family_cpu_seconds() -> float:
    return machine.cpu_seconds([os.getpid(), *machine.descendants()])


def _drain(reader: Reader, workload: CheckedWorkload, seconds: float) -> Trial:
    gc.freeze()  # or the collector would walk the frameworks' objects on the reader's time
    batches = reader.batches()
    labels: list[Array] = []
    if not reader.is_slow:
        workload.check(next(batches))
        collections.deque(itertools.islice(batches, reader.untimed), maxlen=0)
        if reader.burst * workload.batch_size < workload.samples // 16:
            _take(batches, reader.burst, WARM_UP_SHARE * seconds, workload.samples // 4, labels)
    most = workload.samples // 2 if workload.from_disk else 1 << 62  # no row may come twice
    cpu_before, start = family_cpu_seconds(), time.perf_counter()
    samples, last = _take(batches, reader.burst, 0 if reader.is_slow else seconds, most, labels)
    trial = Trial(samples, time.perf_counter() - start, family_cpu_seconds() - cpu_before)
    workload.check(last)
    # These are all of one epoch.
    skipped = (1 + reader.untimed) % -(-workload.samples // workload.batch_size)
    rest = workload.samples - skipped * workload.batch_size
    count = min(workload.samples // 2 - workload.batch_size, rest)
    check_order(np.concatenate(labels)[: max(count, 0)])
    if not reader.is_slow:  # closing would wait for a burst
        batches.close()
    return replace(trial, labels=labels)


def _take(
    batches: Iterator[Mapping[str, Any]], burst: int, seconds: float, most: int, labels: list[Array]
) -> tuple[int, Mapping[str, Any]]:
    end = time.perf_counter() + seconds
    samples = 0
    unchecked = CHECKED_LABELS - sum(map(len, labels))
    while True:
        for batch in itertools.islice(batches, burst):
            samples += len(batch["y"])
            if unchecked > 0:
                labels.append(labels_of(batch))
                unchecked -= len(labels[-1])
        if time.perf_counter() >= end or samples >= most:
            return samples, batch


def check_order(rows: Array) -> None:
    if len(np.unique(rows)) < len(rows):
        raise ValueError("a row came twice in one epoch")
    if np.sum(np.diff(rows) == 1) > len(rows) / 2:
        raise ValueError("the rows are not shuffled")
