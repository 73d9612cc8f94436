"""What is read, and what Stoker must reach on it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import stoker
from bench import machine
from bench.data import Array, Data


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    data: Data
    batch_size: int = 128
    window: int = 0
    from_disk: bool = False
    keys: Mapping[str, Any] = field(default_factory=dict)
    targets: Mapping[str, float] = field(default_factory=dict)  # Stoker's rate over another's
    directory: Path = Path("build/bench")

    @property
    def path(self) -> Path:
        return self.data.paths(self.directory)[0]

    @property
    def names(self) -> list[str]:
        return [*self.data.names, "y"]

    @property
    def samples(self) -> int:
        return self.data.rows - max(self.window - 1, 0)

    @property
    def sample_bytes(self) -> int:
        return self.data.inputs * self.data.row_bytes * max(self.window, 1) + 4

    def with_data(self, **changes: Any) -> Workload:
        return replace(self, data=replace(self.data, **changes))

    def prepare(self) -> None:
        """Makes the files if need be, and puts them out of the page cache or into it."""
        (machine.evict if self.from_disk else machine.cache)(self.data.make(self.directory))

    def loader(self, **keys: Any) -> stoker.Loader:
        """Stoker, with no key but those that say what a batch is."""
        fields: dict[str, Any] = {name: name for name in self.names}
        if self.window:
            fields["y"] = {"dataset": "y", "steps": [0, 1]}
            keys["window"] = {"length": self.window}
        if self.data.groups:
            keys["parts"] = "*"
        keys = {"fields": fields, "batch_size": self.batch_size, **self.keys, **keys}
        return stoker.Loader(self.path.with_name("*.h5"), **keys)

    def check(self, batch: Mapping[str, Any]) -> None:
        """Raises unless every value is that of the row which the label names."""
        rows = labels_of(batch)
        if self.window:
            rows = rows[:, None] + np.arange(self.window)
        for name in self.data.names:
            if not np.array_equal(batch[name], self.data.values(name, rows)):
                raise ValueError(f'{self.name}: a batch has wrong values in "{name}"')


def labels_of(batch: Mapping[str, Any]) -> Array:
    return np.asarray(batch["y"]).ravel().astype(np.int64)


def workloads(directory: Path = Workload.directory, scale: float = 1) -> dict[str, Workload]:
    def rows(count: int) -> int:
        return round(count * scale)

    contiguous = Data(rows(100_000))
    against_take = {"np.memmap, take": 2.1}
    every = [
        Workload("disk", "Contiguous, from disk", contiguous, from_disk=True),
        Workload(
            "cached",
            "Contiguous, in the page cache",
            contiguous,
            targets=against_take,
        ),
        Workload(
            "row-chunks",
            "A chunk a row, gzip and shuffle",
            Data(rows(40_000), layout="row-chunks"),
        ),
        Workload(
            "auto-chunks",
            "Automatic chunks, gzip",
            Data(rows(40_000), layout="auto-chunks"),
            keys={"mixing": 4},
        ),
        Workload(
            "table",
            "A table of 28 columns",
            Data(rows(8_000_000), (28,), inputs=1),
            batch_size=1024,
            targets=against_take,
        ),
        Workload(
            "windows",
            "Windows of 48 rows",
            Data(rows(2_000_000), (19,), inputs=1),
            batch_size=256,
            window=48,
        ),
    ]
    return {each.name: replace(each, directory=directory) for each in every}
