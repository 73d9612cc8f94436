"""The machine's limit: runs bare_loop.cpp on a workload, and checks its last batch."""

from __future__ import annotations

import math
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bench import machine
from bench.trial import Trial, check_order
from bench.workloads import Workload, labels_of
from stoker.programs import program_path


def bench_program(name: str) -> Path:
    """The build puts it beside Stoker's own."""
    return Path(program_path("stokerd")).resolve().with_name(name)


@dataclass(frozen=True)
class BareLoop:
    name: str = "bare loop"
    setting: str = ""
    is_slow: bool = False

    def run(self, workload: Workload, seconds: float) -> Trial:
        layout = workload.data.layout
        method = {"row-chunks": "rows", "auto-chunks": "bands"}.get(layout, "mapped")
        with tempfile.NamedTemporaryFile() as job:
            workload.data.make(workload.directory)
            np.array(_job(workload), np.uint64).tofile(job.name)
            workload.prepare()
            arguments = [workload.path, job.name, "direct" if workload.from_disk else method]
            command = [bench_program("bare-loop"), *arguments, machine.CORES, seconds]
            output = subprocess.check_output([str(word) for word in command])
        figures, _, last = output.partition(b"\n")
        batch = {}
        for name in workload.names:
            steps = (workload.window,) if workload.window else ()
            shape = (1,) if name == "y" else (*steps, *workload.data.row_shape)
            batch[name] = np.ndarray((workload.batch_size, *shape), np.float32, last)
            last = last[batch[name].nbytes :]
        workload.check(batch)
        check_order(labels_of(batch))
        samples, elapsed, cpu_seconds = figures.split()
        return Trial(int(samples), float(elapsed), float(cpu_seconds))


def _job(workload: Workload) -> list[int]:
    """The numbers that bare_loop.cpp's read_job takes."""
    numbers = [workload.samples, workload.batch_size, workload.keys.get("mixing", 1)]
    with h5py.File(workload.path) as file:
        for name in workload.names:
            dataset = file[name]
            row_bytes = 4 * math.prod(dataset.shape[1:])
            steps = 1 if name == "y" else max(workload.window, 1)
            chunks = _chunks_of(dataset)
            numbers += [dataset.id.get_offset() or 0, row_bytes, row_bytes * steps]
            numbers += [dataset.shape[-1], *(dataset.chunks or (0, 0, 0)), len(chunks) // 2]
            numbers += chunks
    return numbers


def _chunks_of(dataset: Any) -> list[int]:
    chunks: list[Any] = []
    if dataset.chunks:
        dataset.id.chunk_iter(chunks.append)
    chunks.sort(key=lambda chunk: chunk.chunk_offset)
    return [number for chunk in chunks for number in (chunk.byte_offset, chunk.size)]
