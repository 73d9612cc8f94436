"""annbatch, which reads a Zarr copy of its own: runs annbatch_trial.py, and checks its batches."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import machine
from bench.layouts import Sparse
from bench.trial import CheckedWorkload, Trial, check_order

ROOT = Path(__file__).resolve().parent.parent
PYTHON = ROOT / "build/annbatch/bin/python"  # scripts/bench makes it
# Rows a chunk and chunks at once: as in its README, and as the other peers read.
SETTINGS = ((32, 256), (Sparse.BLOCK_ROWS, Sparse.MIXING))


@dataclass(frozen=True)
class Annbatch:
    store: Path
    chunk_size: int
    preload_nchunks: int
    name: str = "annbatch"

    @property
    def setting(self) -> str:
        return f"a shuffled LZ4 Zarr copy, {self.preload_nchunks} chunks of {self.chunk_size}"

    def run(self, workload: CheckedWorkload, seconds: float) -> Trial:
        machine.cache(sorted(path for path in self.store.rglob("*") if path.is_file()))
        sizes = (workload.batch_size, self.chunk_size, self.preload_nchunks)
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            _, memory_bytes = machine.isolated(
                lambda: _call(self.store, "measure", file.name, seconds, *sizes)
            )
            result = dict(np.load(file.name))
        workload.check(result)
        labels = result["labels"]
        check_order(labels.ravel()[: workload.samples // 2])
        times = float(result["seconds"]), float(result["cpu_seconds"])
        return Trial(labels.size, *times, memory_bytes, list(labels))


def readers(layout: Sparse) -> list[Annbatch]:
    if not PYTHON.exists():
        print("\nannbatch is left out: it needs Python 3.12 or later, or micromamba to fetch one.")
        return []
    store = layout.folder / "annbatch.zarr"
    if not store.exists():
        unfinished = store.with_stem("part")
        shutil.rmtree(unfinished, ignore_errors=True)
        _call(unfinished, "copy", layout.make()[0])
        unfinished.rename(store)
    return [Annbatch(store, *setting) for setting in SETTINGS]


def _call(*arguments: object) -> None:
    command = [PYTHON, "-I", ROOT / "bench/annbatch_trial.py", *arguments]
    finished = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(f"annbatch failed:\n{finished.stderr}")
