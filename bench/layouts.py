"""Samples that aren't plain rows: their files, Stoker's keys, and what a batch must hold.

In every reader's batch, "y" is the samples' numbers. Every reader is held to the same values.
"""

from __future__ import annotations

import abc
import itertools
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import h5py
import numpy as np

import stoker
from bench import machine
from bench.data import GZIP_LEVEL, Array
from bench.workloads import labels_of


@dataclass(frozen=True)
class Layout(abc.ABC):
    directory: Path
    scale: float = 1

    name: ClassVar[str]
    batch_size: ClassVar[int]
    is_pooled: ClassVar[bool] = False
    from_disk: ClassVar[bool] = False
    part_name: ClassVar[str] = "hundredths of the file"

    @property
    @abc.abstractmethod
    def title(self) -> str: ...

    @property
    @abc.abstractmethod
    def samples(self) -> int: ...

    @property
    @abc.abstractmethod
    def keys(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def write(self, path: Path, index: int) -> None:
        """Makes the file of that number."""

    @abc.abstractmethod
    def expected(self, batch: Mapping[str, Any]) -> dict[str, Array]:
        """The values of the samples that the batch claims to hold."""

    @property
    def folder(self) -> Path:
        return self.directory / f"{self.name}-{self.samples}"

    @property
    def paths(self) -> list[Path]:
        return [self.folder / f"{self.name}.h5"]

    @property
    def steps(self) -> int:
        return -(-self.samples // self.batch_size)

    def parts_of(self, samples: Array) -> Array:
        """The more of these a batch has, the better it is mixed."""
        parts: Array = samples * 100 // self.samples
        return parts

    def make(self) -> list[Path]:
        """Writes the files that aren't there yet."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for index, path in enumerate(self.paths):
            if not path.exists():
                self.write(path.with_suffix(".part"), index)
                path.with_suffix(".part").rename(path)
        return self.paths

    def prepare(self) -> None:
        machine.cache(self.make())

    def loader(self) -> stoker.Loader:
        return stoker.Loader(list(self.paths), batch_size=self.batch_size, **self.keys)

    def check(self, batch: Mapping[str, Any]) -> None:
        for name, values in self.expected(batch).items():
            delivered = np.asarray(batch[name])
            if delivered.dtype != values.dtype or not np.array_equal(delivered, values):
                raise ValueError(f'{self.name}: a batch has wrong values in "{name}"')


class Episodes(Layout):
    """As robomimic stores low-dimensional state. A window starts at each step."""

    name = "episodes"
    batch_size = 256
    part_name = "episodes"

    WINDOW = 10
    WIDTHS: ClassVar = {
        "actions": 7,
        "obs/object": 14,
        "obs/robot0_eef_pos": 3,
        "obs/robot0_eef_quat": 4,
        "obs/robot0_gripper_qpos": 2,
    }

    @cached_property
    def bounds(self) -> Array:
        """Each episode's first step, and the end."""
        lengths = np.random.default_rng(0).integers(100, 300, max(round(1000 * self.scale), 8))
        return np.concatenate([[0], lengths.cumsum()])

    @property
    def title(self) -> str:
        return f"Padded windows of {len(self.bounds) - 1:,} episodes, {self.samples:,} steps"

    @property
    def samples(self) -> int:
        return int(self.bounds[-1])

    @property
    def keys(self) -> dict[str, Any]:
        fields = {name: {"fill": "edge"} for name in self.WIDTHS}
        return {
            "fields": {**fields, "mask": {"info": "mask", "of": "actions"}},
            "parts": "data/demo_*",
            "sort": "numeric",
            "window": {"length": self.WINDOW, "pad": [0, self.WINDOW - 1]},
        }

    def parts_of(self, samples: Array) -> Array:
        return np.searchsorted(self.bounds, samples, "right") - 1

    def write(self, path: Path, index: int) -> None:
        with h5py.File(path, "w") as file:
            for episode, (first, end) in enumerate(itertools.pairwise(self.bounds)):
                for name in self.WIDTHS:
                    file[f"data/demo_{episode}/{name}"] = self._values(name, np.arange(first, end))

    def expected(self, batch: Mapping[str, Any]) -> dict[str, Array]:
        first = labels_of(batch)[:, None]
        steps, last = first + np.arange(self.WINDOW), self.bounds[self.parts_of(first) + 1] - 1
        values = {name: self._values(name, np.minimum(steps, last)) for name in self.WIDTHS}
        return {**values, "mask": steps <= last}

    def _values(self, name: str, steps: Array) -> Array:
        values: Array = steps[..., None] + np.arange(self.WIDTHS[name]) / self.WIDTHS[name]
        return values


class Patches(Layout):
    """As pytorch-3dunet stores volumes. A pass has as many voxels as the files."""

    name = "patches"
    batch_size = 16
    is_pooled = True
    part_name = "volumes"

    SIDE = 64  # of a patch, and of a chunk
    GRIDS = ((2, 4, 4), (3, 4, 4), (4, 4, 4))  # the volumes' shapes, in chunks
    PER_VOLUME = 48
    MEMORY_BYTES = 1 << 30
    DTYPES: ClassVar[dict[str, np.dtype[Any]]] = {"raw": np.dtype("u2"), "label": np.dtype("u1")}
    BANK_CHUNKS = 31

    @property
    def volumes(self) -> int:
        return len(self.GRIDS) * max(round(32 * self.scale), 1)

    @property
    def title(self) -> str:
        voxel_bytes = sum(dtype.itemsize for dtype in self.DTYPES.values())
        size = self.samples * self.SIDE**3 * voxel_bytes / 1e9
        return f"Random {self.SIDE}³ patches of {self.volumes} gzip volumes, {size:.1f} GB decoded"

    @property
    def samples(self) -> int:
        return self.volumes * self.PER_VOLUME

    @property
    def paths(self) -> list[Path]:
        return [self.folder / f"{volume:05}.h5" for volume in range(self.volumes)]

    @property
    def keys(self) -> dict[str, Any]:
        return {
            "fields": {"raw": "raw", "label": "label", "corner": {"info": "corner"}},
            "patch": {"shape": [self.SIDE] * 3, "random": self.PER_VOLUME},
            "memory": self.MEMORY_BYTES,
        }

    def parts_of(self, samples: Array) -> Array:
        return samples // self.PER_VOLUME

    def shape_of(self, volume: int) -> tuple[int, ...]:
        return tuple(self.SIDE * count for count in self.GRIDS[volume % len(self.GRIDS)])

    def chunks_under(self, corner: Array) -> list[tuple[int, ...]]:
        """Their places in the grid."""
        spans = (range(start // self.SIDE, -(-start // self.SIDE) + 1) for start in corner.tolist())
        return list(itertools.product(*spans))

    def prepare(self) -> None:
        super().prepare()
        _ = self._bank  # or readers would run ahead while the first check makes it

    def write(self, path: Path, index: int) -> None:
        shape, chunk = self.shape_of(index), (self.SIDE,) * 3
        with h5py.File(path, "w") as file:
            for name, dtype in self.DTYPES.items():
                dataset = file.create_dataset(name, shape, dtype, chunks=chunk, compression="gzip")
                for place in np.ndindex(*(size // self.SIDE for size in shape)):
                    stored = self._stored_bank[name][self._in_bank(index, place)]
                    dataset.id.write_direct_chunk([self.SIDE * each for each in place], stored)

    def expected(self, batch: Mapping[str, Any]) -> dict[str, Array]:
        boxes = list(zip(self.parts_of(labels_of(batch)), np.asarray(batch["corner"]), strict=True))
        return {name: np.stack([self._patch(name, *box) for box in boxes]) for name in self.DTYPES}

    def _patch(self, name: str, volume: int, corner: Array) -> Array:
        around = np.empty((2, self.SIDE) * 3, self.DTYPES[name])
        for place in self.chunks_under(corner):
            z, y, x = place - corner // self.SIDE
            around[z, :, y, :, x, :] = self._bank[name][self._in_bank(volume, place)]
        box = tuple(slice(start, start + self.SIDE) for start in corner % self.SIDE)
        patch: Array = around.reshape((2 * self.SIDE,) * 3)[box]
        return patch

    def _in_bank(self, volume: int, place: tuple[int, ...]) -> int:
        return (7 * volume + 16 * place[0] + 4 * place[1] + place[2]) % self.BANK_CHUNKS

    @cached_property
    def _bank(self) -> dict[str, Array]:
        """Bright balls in a microscope's noise, and their numbers."""
        random = np.random.default_rng(0)
        labels = np.zeros((self.BANK_CHUNKS, *(self.SIDE,) * 3), self.DTYPES["label"])
        axes = np.ogrid[: self.SIDE, : self.SIDE, : self.SIDE]
        for chunk, number in itertools.product(labels, range(1, 7)):
            distance = sum((axis - random.integers(self.SIDE)) ** 2 for axis in axes)
            chunk[distance < random.integers(8, 18) ** 2] = number
        noise = random.standard_normal(labels.shape, np.float32)
        raw = 1000 + 30 * noise + np.float32(400) * (labels > 0)
        return {"raw": raw.astype(self.DTYPES["raw"]), "label": labels}

    @cached_property
    def _stored_bank(self) -> dict[str, list[bytes]]:
        return {
            name: [zlib.compress(chunk.tobytes(), GZIP_LEVEL) for chunk in chunks]
            for name, chunks in self._bank.items()
        }


class Sparse(Layout):
    """Counts of genes in cells, which anndata writes as CSR. They are delivered dense."""

    name = "sparse"
    batch_size = 128
    is_pooled = True

    GENES = 20_000
    MIXING = 16  # every reader of this file draws a batch from so many blocks
    BLOCK_ROWS = 512  # the peers'
    POOL_BYTES = 128 << 20  # a quarter of `memory`
    BANK_ROWS = 1009

    @property
    def title(self) -> str:
        return f"Dense batches of a gzip CSR matrix of {self.samples:,} by {self.GENES:,}"

    @property
    def samples(self) -> int:
        return self.BLOCK_ROWS * max(round(160 * self.scale), 2)

    @property
    def paths(self) -> list[Path]:
        return [self.folder / "cells.h5ad"]

    @property
    def keys(self) -> dict[str, Any]:
        return {"fields": ["X"], "memory": "512MiB", "mixing": self.MIXING}

    def prepare(self) -> None:
        super().prepare()
        _ = self._bank  # as for patches

    def write(self, path: Path, index: int) -> None:
        import anndata
        import scipy.sparse

        rows = np.arange(self.samples)
        matrix = scipy.sparse.csr_matrix(self._bank)[rows % self.BANK_ROWS]
        cells = anndata.AnnData(matrix)
        cells.obs["y"] = rows  # for annbatch, whose copy is shuffled
        cells.write_h5ad(path, compression="gzip")

    def expected(self, batch: Mapping[str, Any]) -> dict[str, Array]:
        return {"X": self._bank[labels_of(batch) % self.BANK_ROWS]}

    @cached_property
    def _bank(self) -> Array:
        """A few genes are common and most are rare, and cells differ in depth."""
        random = np.random.default_rng(0)
        genes = random.lognormal(-4.1, 2, self.GENES)
        depths = random.lognormal(0, 0.4, (self.BANK_ROWS, 1))
        return np.array([random.poisson(depth * genes) for depth in depths], np.float32)


class Tokens(Layout):
    """Variable-length rows of int32, padded to the batch's longest."""

    name = "tokens"
    batch_size = 128

    VOCABULARY = 50_257
    LONGEST = 1024

    @property
    def title(self) -> str:
        return f"{self.samples:,} ragged sequences, of {self._lengths.mean():.0f} tokens on average"

    @property
    def samples(self) -> int:
        return self.batch_size * max(round(3125 * self.scale), 8)

    @property
    def keys(self) -> dict[str, Any]:
        length = {"info": "extent", "of": "tokens"}
        return {"fields": {"tokens": {"ragged": True}, "length": length}}

    def write(self, path: Path, index: int) -> None:
        with h5py.File(path, "w") as file:
            dataset = file.create_dataset("tokens", (self.samples,), h5py.vlen_dtype("i4"))
            for rows in np.arange(self.samples).reshape(-1, self.batch_size):
                sequences = np.empty(len(rows), dataset.dtype)
                for place, padded in enumerate(self._padded(rows)):
                    sequences[place] = padded[: self._lengths[rows[place]]]
                dataset[rows[0] : rows[-1] + 1] = sequences

    def expected(self, batch: Mapping[str, Any]) -> dict[str, Array]:
        rows = labels_of(batch)
        return {"tokens": self._padded(rows), "length": self._lengths[rows]}

    def _padded(self, rows: Array) -> Array:
        lengths = self._lengths[rows, None]
        places = np.arange(lengths.max())
        tokens = 1 + (rows[:, None] + 7919 * places) % (self.VOCABULARY - 1)
        return np.where(places < lengths, tokens, 0).astype(np.int32)

    @cached_property
    def _lengths(self) -> Array:
        lengths = np.random.default_rng(0).lognormal(5.3, 0.7, self.samples)
        return lengths.clip(1, self.LONGEST).astype(np.int64)


LAYOUTS: dict[str, type[Layout]] = {each.name: each for each in (Episodes, Patches, Sparse, Tokens)}
