"""Growth: ten times the rows, chunks, parts or files, more workers, and a crowded board."""

from __future__ import annotations

import statistics
import subprocess
from dataclasses import replace
from functools import partial

from bench.limit import bench_program
from bench.report import Suite, figure, heading, row, spread, verdict
from bench.trial import Trial, stoker_reader
from bench.workloads import Workload

MEMORY = "120MiB"  # so that no field of the smaller files is cached either
BATCH_SIZE = 32
LEAST_GAIN = 1.8


def run(suite: Suite) -> None:
    cached, chunks = (
        replace(suite.workload(name), batch_size=BATCH_SIZE) for name in ("cached", "row-chunks")
    )
    rows = cached.data.rows // 10
    pairs = {
        "rows": (cached.with_data(rows=rows), cached),
        "chunks": (chunks.with_data(rows=chunks.data.rows // 10), chunks),
        "parts": tuple(cached.with_data(rows=rows, groups=count) for count in (200, 2000)),
        "files": (cached.with_data(rows=rows, files=20), cached.with_data(rows=rows, files=200)),
    }
    columns = ("µs a sample", "at ten times", "peak MB", "at ten times")
    heading(f"With memory of {MEMORY}, from the page cache", "growing", *columns)
    for title, pair in pairs.items():
        small, large = suite.alternate(
            {index: partial(_trial, suite, pair[index], memory=MEMORY) for index in (0, 1)}
        ).values()
        row(
            title,
            *(spread([1e6 / trial.rate for trial in trials]) for trials in (small, large)),
            *(spread([trial.memory_bytes / 1e6 for trial in trials]) for trials in (small, large)),
        )

    heading("Decoding", "workload", "samples/s, one worker", "two", "gain", "")
    for workload in map(suite.workload, ("row-chunks", "auto-chunks")):
        runs = {count: partial(_trial, suite, workload, workers=count) for count in (1, 2)}
        one, two = ([trial.rate for trial in trials] for trials in suite.alternate(runs).values())
        gain = statistics.median(two) / statistics.median(one)
        row(
            workload.title,
            spread(one),
            spread(two),
            f"{figure(gain)}x",
            verdict(gain >= LEAST_GAIN),
        )

    heading("Work that takes no time", "workers", "claims/s")
    counts = {count: partial(_claims, count, suite.seconds / 2) for count in (1, 2, 8, 64)}
    for count, rates in suite.alternate(counts).items():
        row(str(count), spread(rates))


def _trial(suite: Suite, workload: Workload, **keys: object) -> Trial:
    return stoker_reader(workload, **keys).run(workload, suite.seconds)


def _claims(workers: int, seconds: float) -> float:
    return float(subprocess.check_output([bench_program("claims"), str(workers), str(seconds)]))
