"""What four ranks on one machine take of memory and of decoding, beside what one takes."""

from __future__ import annotations

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from bench import machine
from bench.data import Data
from bench.decodes import InflateCounter
from bench.report import Suite, figure, heading, row

RANKS = 4
EPOCHS = 3
RANK = """
import json, sys
import stoker
keys = json.loads(sys.argv[1])
print(flush=True)
input()
with stoker.Loader(**keys) as loader:
    print(sum(len(batch.indices) for _ in range(int(sys.argv[2])) for batch in loader), flush=True)
    sys.stdin.read()
"""


def run(suite: Suite) -> None:
    data = Data(RANKS * round(3000 * suite.scale), layout="row-chunks")
    files = {"files": [str(path) for path in data.make(suite.directory)]}
    measured = {name: {"normalize": "standard"} for name in data.names}
    half = max(data.rows * data.inputs * data.row_bytes // 2, 256 << 20)
    pooled = {"shuffle": "pooled", "memory": half}
    # The keys of one rank, and of each of four.
    cases: dict[str, tuple[dict[str, Any], dict[str, Any], str]] = {
        "cached": ({}, {}, "on"),
        "normalized": ({"fields": measured}, {"fields": measured}, "on"),
        "unshared": ({}, {}, "off"),
        "pooled": (pooled, pooled, "on"),
        "pooled-divided": (pooled, pooled | {"memory": half // RANKS}, "on"),
    }
    heading(
        f"{RANKS} ranks and one, over {EPOCHS} epochs",
        *("case", "one's MB", "four's MB", "ratio", "one's chunks", "four's chunks", "ratio"),
    )
    for name, (one, each, sharing) in cases.items():
        if not suite.wants(name):
            continue
        results = suite.alternate(
            {
                ranks: partial(measure, data, files | keys, ranks, sharing)
                for ranks, keys in ((1, one), (RANKS, each))
            }
        )
        cells = []
        for kind in range(2):
            alone, together = (
                statistics.median(result[kind] for result in rounds) for rounds in results.values()
            )
            cells += [figure(alone), figure(together), figure(together / alone)]
        row(name, *cells)


def measure(data: Data, keys: dict[str, Any], ranks: int, sharing: str) -> tuple[float, float]:
    """The MB that their streams add to the interpreters', and the chunks that they inflate."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        counter = InflateCounter(Path(folder))
        settings = {"STOKER_SHARING": sharing, "STOKER_CACHE": "off"}
        pipes = []
        for rank in range(ranks):
            share = {"rank": rank, "world_size": ranks}
            process = subprocess.Popen(
                [sys.executable, "-c", RANK, json.dumps(keys | share), str(EPOCHS)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | counter.environment | settings | _as_under_torchrun(rank, ranks),
            )
            stack.enter_context(process)
            assert process.stdin and process.stdout
            process.stdout.readline()
            pipes.append((process.stdin, process.stdout))
        before = machine.proportional_bytes(machine.descendants())
        for commands, _ in pipes:
            commands.write(b"\n")
            commands.flush()
        if sum(int(answers.readline()) for _, answers in pipes) != EPOCHS * data.rows:
            raise RuntimeError("the ranks did not deliver every row")
        chunks = counter.settled()
        return (machine.proportional_bytes(machine.descendants()) - before) / 1e6, chunks


def _as_under_torchrun(rank: int, ranks: int) -> dict[str, str]:
    return {"LOCAL_RANK": str(rank), "LOCAL_WORLD_SIZE": str(ranks)}
