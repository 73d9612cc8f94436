"""Episodes, patches, sparse rows and ragged tokens: Stoker against the loaders made for them."""

from __future__ import annotations

import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from bench import annbatch_peer, decodes
from bench.layouts import LAYOUTS, Layout, Patches, Sparse
from bench.limit import BareLoop, bare_loop
from bench.report import Suite, figure, heading, row, spread, verdict
from bench.throughput import cpu_seconds_a_sample, fastest, judge, lead_over
from bench.trial import Batches, Contender, Reader, Trial

LEAST_OF_LIMIT = 0.85
MOST_DECODES = 1.5  # a chunk and pass


def run(suite: Suite) -> None:
    for name in filter(suite.wants, LAYOUTS):
        layout = LAYOUTS[name](suite.directory, suite.scale)
        layout.make()
        _compare(suite, layout)
        if isinstance(layout, Patches):
            _report_decodes(layout)


def stoker_reader(layout: Layout) -> Reader:
    def batches() -> Batches:
        with layout.loader() as loader:
            while True:
                for batch in loader:
                    yield {**batch, "y": batch.indices}

    with layout.loader() as loader:
        plan = loader._description["plan"]["name"]
    if layout.is_pooled:
        return Reader("Stoker", plan, batches, layout.steps)
    return Reader("Stoker", plan, batches, untimed=layout.steps)


def best_peers(suite: Suite, layout: Layout) -> list[Contender]:
    if not suite.with_peers:
        return []
    from bench import layout_peers

    peers: list[Contender] = [*layout_peers.readers(layout)]
    if isinstance(layout, Sparse):
        peers += annbatch_peer.readers(layout)
    return fastest(suite, peers, layout, layout.folder.name)


def _compare(suite: Suite, layout: Layout) -> None:
    with tempfile.TemporaryDirectory(dir=suite.directory) as folder:
        loop = bare_loop(layout, Path(folder))
        readers: list[Contender] = [stoker_reader(layout), loop, *best_peers(suite, layout)]
        trials = suite.alternate(
            {reader.name: partial(reader.run, layout, 2 * suite.seconds) for reader in readers}
        )
    rates = {name: [trial.rate for trial in measured] for name, measured in trials.items()}
    suite.remember("samples", layout.name, {"title": layout.title, "rates": rates})

    mixing = f"{layout.part_name} in a batch of {layout.batch_size}"
    columns = ("reader", "setting", "samples/s", "Stoker is", "CPU µs a sample", "peak MB", mixing)
    heading(layout.title, *columns)
    for reader in readers:
        row(
            reader.name,
            reader.setting,
            spread(rates[reader.name]),
            f"{figure(lead_over(reader.name, trials))}x",
            *_costs(trials[reader.name]),
            figure(_mean_parts(trials[reader.name], layout)),
        )
    judge(trials, {BareLoop.name: LEAST_OF_LIMIT})


def _costs(trials: list[Trial]) -> tuple[str, str]:
    memory = statistics.median(trial.memory_bytes for trial in trials)
    return figure(1e6 * cpu_seconds_a_sample(trials)), f"{memory / 1e6:,.0f}" if memory else ""


def _mean_parts(trials: list[Trial], layout: Layout) -> float:
    batches = (labels for trial in trials for labels in trial.labels)
    return statistics.mean(len(np.unique(layout.parts_of(labels))) for labels in batches)


def _report_decodes(layout: Patches) -> None:
    inflated, needed = decodes.count_decodes(layout)
    print(
        f"{inflated / needed:.2f} decodes a chunk and pass ({inflated:,} counted in "
        f"{decodes.PASSES} passes, whose patches touch {needed:,}); "
        f"the target of {MOST_DECODES:g} is {verdict(inflated <= MOST_DECODES * needed)}."
    )
