"""Samples a second: Stoker, its peers and the machine's limit."""

from __future__ import annotations

import itertools
import statistics
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from bench import by_hand, machine
from bench.limit import BareLoop, bare_loop
from bench.report import Suite, figure, heading, row, spread, verdict
from bench.trial import CheckedWorkload, Contender, Reader, Trial, shuffled_rows, stoker_reader
from bench.workloads import Workload

Peer = TypeVar("Peer", bound=Contender)

LEAST_OF_LIMIT = 0.95
MOST_PROCESSOR_TIME = 1.3  # over the bare loop's


def run(suite: Suite) -> None:
    for workload in suite.workloads():
        compare(suite, workload)


def run_beyond_ram(suite: Suite) -> None:
    """On a file that is made for the purpose, and deleted."""
    disk = suite.workload("disk")
    rows = round(1.1 * machine.meminfo_bytes("MemTotal") / disk.sample_bytes, -4)
    title = f"Contiguous, {rows * disk.sample_bytes / 1e9:.0f} GB, from disk"
    workload = replace(disk.with_data(rows=int(rows)), name="beyond-ram", title=title)
    try:
        workload.data.make(suite.directory)
        compare(suite, workload, settings_of=disk)
    finally:
        workload.path.unlink(missing_ok=True)


def best_peers(
    suite: Suite, workload: Workload, settings_of: Workload | None = None
) -> list[Reader]:
    shuffled_rows(workload)  # before any fork, so that no trial pays for it
    readers = by_hand.readers(workload)
    if suite.with_peers:
        from bench import peers

        readers = peers.readers(workload) + readers
    return fastest(suite, readers, workload, (settings_of or workload).name)


def fastest(
    suite: Suite, readers: list[Peer], workload: CheckedWorkload, kept_as: str
) -> list[Peer]:
    """Each peer with its fastest setting, which is found once and kept beside the files."""
    best = []
    for name, group in itertools.groupby(readers, lambda reader: reader.name):
        choices = {reader.setting: reader for reader in group}
        key = f"{name} on {kept_as}"
        rates = {} if suite.retune else suite.recall("settings").get(key, {})
        for setting, reader in choices.items():
            if len(choices) > 1 and setting not in rates:
                rates[setting] = reader.run(workload, suite.seconds / 2).rate
                suite.remember("settings", key, rates)
        best.append(choices[max(choices, key=lambda setting: rates.get(setting, 0))])
    return best


def compare(suite: Suite, workload: Workload, settings_of: Workload | None = None) -> None:
    peers = best_peers(suite, workload, settings_of)
    with tempfile.TemporaryDirectory(dir=suite.directory) as folder:
        loop = bare_loop(workload, Path(folder))
        readers: list[Reader | BareLoop] = [stoker_reader(workload), loop, *peers]
        runs = {reader.name: partial(reader.run, workload, suite.seconds) for reader in readers}
        slow = [reader.name for reader in readers if reader.is_slow]
        trials = suite.alternate({name: run for name, run in runs.items() if name not in slow})
    trials |= {name: [runs[name]()] for name in slow}
    workload.prepare()  # pages that came in one by one would slow later mappings
    rates = {name: [trial.rate for trial in trials[name]] for name in runs}
    suite.remember("throughput", workload.name, {"title": workload.title, "rates": rates})

    columns = ("reader", "setting", "samples/s", "Stoker is", "CPU s/GB", "peak MB")
    heading(workload.title, *columns)
    for reader in readers:
        row(
            reader.name,
            reader.setting,
            spread(rates[reader.name]),
            f"{figure(lead_over(reader.name, trials))}x",
            *_costs(trials[reader.name], workload),
        )
    judge(trials, {BareLoop.name: LEAST_OF_LIMIT, **workload.targets})


def _costs(trials: list[Trial], workload: Workload) -> tuple[str, str]:
    memory = statistics.median(trial.memory_bytes for trial in trials)
    cpu = cpu_seconds_a_sample(trials) * 1e9 / workload.sample_bytes
    return figure(cpu), f"{memory / 1e6:,.0f}" if memory else ""


def cpu_seconds_a_sample(trials: list[Trial]) -> float:
    return statistics.median(trial.cpu_seconds / trial.samples for trial in trials)


def lead_over(name: str, trials: Mapping[str, list[Trial]]) -> float:
    ours, theirs = (statistics.median(t.rate for t in trials[each]) for each in ("Stoker", name))
    return ours / theirs


def judge(trials: Mapping[str, list[Trial]], targets: Mapping[str, float]) -> None:
    """`targets` are Stoker's rate over another's. It must also lead the best peer."""
    print()
    peers = [name for name in trials if name not in ("Stoker", BareLoop.name)]
    best = [min(peers, key=partial(lead_over, trials=trials))] if peers else []
    for name, least in {**dict.fromkeys(best, 1.0), **targets}.items():
        if name in trials:
            ratio = lead_over(name, trials)
            print(f"{ratio:.2f}x {name}; the target of {least:g}x is {verdict(ratio >= least)}.")
    cost = cpu_seconds_a_sample(trials["Stoker"]) / cpu_seconds_a_sample(trials[BareLoop.name])
    print(
        f"{cost:.2f}x the bare loop's processor time; "
        f"the target of {MOST_PROCESSOR_TIME:g}x is {verdict(cost <= MOST_PROCESSOR_TIME)}."
    )
