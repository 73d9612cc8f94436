"""Compares `workers: "auto"` with each fixed number."""

from __future__ import annotations

import statistics
from functools import partial

from bench import machine
from bench.report import Suite, heading, row, spread, verdict
from bench.trial import stoker_reader

LEAST_SHARE = 0.9


def run(suite: Suite) -> None:
    counts = [2**power for power in range((2 * machine.CORES).bit_length())]
    heading("Samples/s by workers", "workload", "auto", *map(str, counts), "auto of the best", "")
    for workload in suite.workloads():
        readers = [stoker_reader(workload, workers=count) for count in ["auto", *counts]]
        trials = suite.alternate(
            {each: partial(each.run, workload, suite.seconds) for each in readers}
        )
        rates = [[trial.rate for trial in measured] for measured in trials.values()]
        automatic, *fixed = map(statistics.median, rates)
        share = automatic / max(fixed)
        row(workload.title, *map(spread, rates), f"{share:.0%}", verdict(share >= LEAST_SHARE))
        workload.prepare()
