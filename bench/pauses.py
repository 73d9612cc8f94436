"""No pauses and no waste: the first batch, the boundaries of epochs and pools, and a full ring."""

from __future__ import annotations

import gc
import itertools
import statistics
import time
from functools import partial

from bench import machine
from bench.report import Suite, figure, heading, row, spread, verdict
from bench.workloads import Workload

LONGEST_OPENING_SECONDS = 0.2
MOST_IDLE_SHARE = 0.01
SLOWER_BY = 1.5


def run(suite: Suite) -> None:
    heading("From Loader(...) to the first batch", "workload", "seconds", "")
    for workload in suite.workloads():
        times = suite.alternate({0: partial(_first_batch_seconds, workload)})[0]
        is_judged = workload.name in ("disk", "cached")
        holds = statistics.median(times) <= LONGEST_OPENING_SECONDS
        row(workload.title, spread(times), verdict(holds) if is_judged else "")

    columns = ("ms a step", "longest wait, ms", "share of the time spent waiting")
    heading("Over an epoch's end and its pools, with a slower consumer", "workload", *columns)
    for workload in suite.workloads("row-chunks", "auto-chunks"):
        workload.prepare()
        step, waits = machine.isolated(partial(_waits, workload))[0]
        share = sum(waits) / (sum(waits) + step * len(waits))
        row(workload.title, figure(1000 * step), figure(1000 * max(waits)), f"{share:.2%}")

    heading("With a full ring", "workload", "of a core, for the daemon and the workers", "")
    for workload in suite.workloads("disk"):
        share = _idle_share(workload, 2 * suite.seconds)
        row(workload.title, f"{share:.2%}", verdict(share < MOST_IDLE_SHARE))


def _first_batch_seconds(workload: Workload) -> float:
    workload.prepare()
    start = time.perf_counter()
    with workload.loader() as loader:
        batch = next(iter(loader))
        seconds = time.perf_counter() - start
        workload.check(batch)
    return seconds


def _waits(workload: Workload) -> tuple[float, list[float]]:
    """A fifth of an epoch finds the loader's pace. The consumer then takes half as long again."""
    gc.freeze()
    with workload.loader() as loader:
        part = len(loader) // 5
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        next(batches)
        start = time.perf_counter()
        for _ in itertools.islice(batches, part):
            pass
        step = SLOWER_BY * (time.perf_counter() - start) / part

        loader.load_state_dict({**loader.state_dict(), "next_batch": len(loader) - 2 * part})
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        next(batches)
        _await_full_ring()
        waits = []
        for _ in range(3 * part):
            time.sleep(step)
            start = time.perf_counter()
            batch = next(batches)
            waits.append(time.perf_counter() - start)
        workload.check(batch)
    return step, waits


def _await_full_ring() -> None:
    while _share_of_a_core(0.1) > 0.1:
        pass


def _share_of_a_core(seconds: float) -> float:
    processes = machine.descendants()
    before = machine.cpu_seconds(processes)
    time.sleep(seconds)
    return (machine.cpu_seconds(processes) - before) / seconds


def _idle_share(workload: Workload, seconds: float) -> float:
    with workload.loader() as loader:
        next(iter(loader))
        _await_full_ring()
        return _share_of_a_core(seconds)
