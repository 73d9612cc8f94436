"""Samples a second: Stoker, its peers and the machine's limit."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

from bench import by_hand, machine
from bench.limit import BareLoop
from bench.report import Suite, figure, heading, row, spread, verdict
from bench.trial import CheckedWorkload, Contender, Reader, Trial, shuffled_rows, stoker_reader
from bench.workloads import BEST_PEER, Workload

Peer = TypeVar("Peer", bound=Contender)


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
    readers: list[Reader | BareLoop] = [stoker_reader(workload), BareLoop(), *peers]
    runs = {reader: partial(reader.run, workload, suite.seconds) for reader in readers}
    trials = suite.alternate({reader: runs[reader] for reader in readers if not reader.is_slow})
    trials |= {reader: [runs[reader]()] for reader in readers if reader.is_slow}
    workload.prepare()  # pages that came in one by one would slow later mappings
    rates = {reader.name: [trial.rate for trial in trials[reader]] for reader in readers}
    medians = {name: statistics.median(measured) for name, measured in rates.items()}
    suite.remember("throughput", workload.name, {"title": workload.title, "rates": rates})

    columns = ("reader", "setting", "samples/s", "Stoker is", "CPU s/GB", "peak MB")
    heading(workload.title, *columns)
    for reader in readers:
        row(
            reader.name,
            reader.setting,
            spread(rates[reader.name]),
            f"{figure(medians['Stoker'] / medians[reader.name])}x",
            *_costs(trials[reader], workload),
        )
    judge(workload.targets, medians)


def _costs(trials: list[Trial], workload: Workload) -> tuple[str, str]:
    cpu = [trial.cpu_seconds / (trial.samples * workload.sample_bytes / 1e9) for trial in trials]
    memory = statistics.median(trial.memory_bytes for trial in trials)
    return figure(statistics.median(cpu)), f"{memory / 1e6:,.0f}" if memory else ""


def judge(targets: Mapping[str, float], medians: Mapping[str, float]) -> None:
    print()
    peers = [name for name in medians if name not in ("Stoker", BareLoop.name)]
    for other, least in targets.items():
        name = max(peers, key=medians.__getitem__, default="") if other == BEST_PEER else other
        if name in medians:
            ratio = medians["Stoker"] / medians[name]
            print(f"{ratio:.2f}x {name}; the target of {least:g}x is {verdict(ratio >= least)}.")
