"""The benchmarks' files, and what each of their rows must hold.

Values come from a bank of rows that repeats, so a file takes little longer to make than to write.
The label "y" is the row's number, which tells a checker what any reader should have delivered.
"""

from __future__ import annotations

import functools
import itertools
import math
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

GZIP_LEVEL = 4  # h5py's default
BANK_BYTES = 32 << 20
BANK_BANDS = 3


@dataclass(frozen=True)
class Data:
    """Datasets x0, x1 and so on of one shape, and y, over one or more files."""

    rows: int
    row_shape: tuple[int, ...] = (1000, 4)
    inputs: int = 5
    layout: Literal["contiguous", "row-chunks", "auto-chunks"] = "contiguous"
    files: int = 1
    groups: int = 0  # that each file's rows lie in

    @property
    def names(self) -> list[str]:
        return [f"x{index}" for index in range(self.inputs)]

    @property
    def row_bytes(self) -> int:
        """Of one input."""
        return 4 * math.prod(self.row_shape)

    @property
    def chunk(self) -> tuple[int, ...]:
        if self.layout != "auto-chunks":
            return (1, *self.row_shape)
        return tuple(h5py.filters.guess_chunk((self.rows, *self.row_shape), None, 4))

    def paths(self, directory: Path) -> list[Path]:
        shape = "x".join(map(str, (self.inputs, self.rows, *self.row_shape)))
        folder = directory / f"{self.layout}-{shape}-in-{self.files}"
        if self.groups:
            folder = folder.with_name(f"{folder.name}x{self.groups}")
        return [folder / f"{index:05}.h5" for index in range(self.files)]

    def values(self, name: str, rows: Array) -> Array:
        if name == "y":
            return rows[..., None].astype(np.float32)
        values: Array = _bank(self)[self._places(name, rows)]
        if self.layout == "contiguous":  # a stamp would have each chunk compressed anew
            values.reshape(rows.size, -1)[:, 0] = rows.ravel()
        return values

    def make(self, directory: Path) -> list[Path]:
        """Writes the files that aren't there yet."""
        paths = self.paths(directory)
        for index, path in enumerate(paths):
            if path.exists():
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            first, end = (self.rows * part // self.files for part in (index, index + 1))
            with h5py.File(path.with_suffix(".part"), "w") as file:
                shares = np.array_split(np.arange(first, end), max(self.groups, 1))
                for group, rows in enumerate(shares):
                    self._write(file.create_group(f"{group:06}") if self.groups else file, rows)
            path.with_suffix(".part").rename(path)
        return paths

    def _places(self, name: str, rows: Array) -> Array:
        places: Array = (rows + self.names.index(name) * self.chunk[0]) % len(_bank(self))
        return places

    def _write(self, file: h5py.Group, rows: Array) -> None:
        file["y"] = self.values("y", rows)
        for name in self.names:
            shape = (len(rows), *self.row_shape)
            if self.layout == "contiguous":
                dataset = file.create_dataset(name, shape, "f4")
                step = len(_bank(self))
                for start in range(0, len(rows), step):
                    dataset[start : start + step] = self.values(name, rows[start : start + step])
                continue
            shuffle = self.layout == "row-chunks"
            dataset = file.create_dataset(
                name, shape, "f4", chunks=self.chunk, compression="gzip", shuffle=shuffle
            )
            places = self._places(name, rows)
            for origin in itertools.product(*map(range, [0] * len(shape), shape, self.chunk)):
                stored = _stored_chunk(self, (int(places[origin[0]]), *origin[1:]), shuffle)
                dataset.id.write_direct_chunk(origin, stored)


@functools.cache
def _bank(data: Data) -> Array:
    """Noise to two decimals, as from a sensor. gzip about halves it."""
    band = data.chunk[0]
    rows = band * BANK_BANDS if band > 1 else min(BANK_BYTES // data.row_bytes, 20_000) | 1
    noise: Array = np.random.default_rng(0).standard_normal((rows, *data.row_shape), np.float32)
    return noise.round(2)


@functools.cache
def _stored_chunk(data: Data, origin: tuple[int, ...], shuffle: bool) -> bytes:
    part = _bank(data)[tuple(map(slice, origin, np.add(origin, data.chunk)))]
    chunk = np.zeros(data.chunk, np.float32)
    chunk[tuple(map(slice, part.shape))] = part
    raw = chunk.view(np.uint8).reshape(-1, 4)
    return zlib.compress((raw.T if shuffle else raw).tobytes(), GZIP_LEVEL)
