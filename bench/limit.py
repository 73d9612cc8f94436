"""The machine's limit: runs the bare loop on a workload, and checks its last batch."""

from __future__ import annotations

import math
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench import machine
from bench.limit_jobs import Job, Shapes, job_of, shapes_of
from bench.trial import Trial, check_order
from bench.workloads import labels_of
from stoker.programs import program_path


def bench_program(name: str) -> Path:
    """The build puts it beside Stoker's own."""
    return Path(program_path("stokerd")).resolve().with_name(name)


@dataclass(frozen=True)
class BareLoop:
    job: Path
    name: str = "bare loop"
    setting: str = ""
    is_slow: bool = False

    def run(self, workload: Any, seconds: float) -> Trial:
        """The better of its two ways to store."""
        trials = [self._run(workload, stores, seconds) for stores in ("streaming", "caching")]
        return max(trials, key=lambda trial: trial.rate)

    def _run(self, workload: Any, stores: str, seconds: float) -> Trial:
        workload.prepare()
        command = [bench_program("bare-loop"), self.job, stores, machine.CORES, seconds]
        figures, _, last = subprocess.check_output(list(map(str, command))).partition(b"\n")
        batch = _split(last, shapes_of(workload, last), workload.batch_size)
        workload.check(batch)
        check_order(labels_of(batch))
        samples, elapsed, cpu_seconds = figures.split()
        return Trial(int(samples), float(elapsed), float(cpu_seconds), labels=[labels_of(batch)])


def bare_loop(workload: Any, folder: Path) -> BareLoop:
    """Its job lies in `folder`."""
    path = folder / f"{workload.name}.job"
    _write([workload.samples, workload.batch_size, *job_of(workload)], path)
    return BareLoop(path)


def _write(job: Iterable[Job], path: Path) -> None:
    with path.open("wb") as file:
        for item in job:
            if isinstance(item, str):
                array = np.frombuffer(item.encode(), np.uint8)
            else:
                array = item if isinstance(item, np.ndarray) else np.array(item, np.uint64)
            np.array(array.nbytes, np.uint64).tofile(file)
            array.tofile(file)


def _split(memory: bytes, shapes: Shapes, size: int) -> dict[str, Any]:
    batch, offset = {}, 0
    for name, (dtype, shape) in shapes.items():
        batch[name] = np.ndarray((size, *shape), dtype, memory, offset)
        offset += size * math.prod(shape) * np.dtype(dtype).itemsize
    return batch
