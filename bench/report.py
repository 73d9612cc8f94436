"""What every section of the suite shares: its options, its rounds and its tables."""

from __future__ import annotations

import json
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from bench.workloads import Workload, workloads

Key = TypeVar("Key")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Suite:
    directory: Path
    seconds: float = 1
    rounds: int = 3
    scale: float = 1
    only: Sequence[str] = ()
    with_peers: bool = True
    retune: bool = False

    def workload(self, name: str) -> Workload:
        workload = workloads(self.directory, self.scale)[name]
        workload.data.make(self.directory)
        return workload

    def workloads(self, *names: str) -> Iterable[Workload]:
        """Those of `names`, or of all, that the user has asked for."""
        return (self.workload(name) for name in names or workloads() if self.wants(name))

    def wants(self, name: str) -> bool:
        return not self.only or name in self.only

    def alternate(self, runs: Mapping[Key, Callable[[], Result]]) -> dict[Key, list[Result]]:
        """In turn, so that a slow minute falls on all alike."""
        results: dict[Key, list[Result]] = {name: [] for name in runs}
        for _ in range(self.rounds):
            for name, run in runs.items():
                results[name].append(run())
        return results

    def recall(self, name: str) -> dict[str, Any]:
        path = self.directory / f"{name}.json"
        stored: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
        return stored

    def remember(self, name: str, key: str, value: object) -> None:
        text = json.dumps({**self.recall(name), key: value}, indent=1)
        (self.directory / f"{name}.json").write_text(text)


def figure(value: float) -> str:
    """To three digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:#.3g}"


def spread(values: Sequence[float]) -> str:
    """The median, and half the range as a share of it."""
    median = statistics.median(values)
    if len(values) == 1 or median == 0:
        return figure(median)
    return f"{figure(median)} ±{(max(values) - min(values)) / 2 / median:.0%}"


def verdict(holds: bool) -> str:
    return "met" if holds else "MISSED"


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
