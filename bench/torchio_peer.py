"""TorchIO's Queue: workers read whole volumes, and the consumer cuts and shuffles their patches."""

from __future__ import annotations

import collections
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
import torchio

from bench import machine
from bench.layouts import Patches
from bench.trial import Batches


def batches(layout: Patches, queued_volumes: int) -> Batches:
    subjects = [
        torchio.Subject(
            volume=volume,
            raw=torchio.ScalarImage(path, reader=partial(_read, "raw")),
            label=torchio.LabelMap(path, reader=partial(_read, "label")),
        )
        for volume, path in enumerate(layout.paths)
    ]
    queue = torchio.Queue(
        torchio.SubjectsDataset(subjects),
        max_length=min(queued_volumes, layout.volumes) * layout.PER_VOLUME,
        samples_per_volume=layout.PER_VOLUME,
        sampler=torchio.UniformSampler(layout.SIDE),
        num_workers=machine.CORES,
    )
    loader = torchio.SubjectsLoader(queue, batch_size=layout.batch_size)
    while True:
        seen = collections.Counter[int]()
        for batch in loader:
            numbers = []
            for volume in map(int, batch["volume"]):
                numbers.append(volume * layout.PER_VOLUME + seen[volume])
                seen[volume] += 1
            boxes = {name: batch[name][torchio.DATA][:, 0] for name in layout.DTYPES}
            yield {**boxes, "corner": batch[torchio.LOCATION][:, :3], "y": np.array(numbers)}


def _read(name: str, path: Path) -> tuple[Any, Any]:
    with h5py.File(path) as file:
        return torch.from_numpy(file[name][...])[None], np.eye(4)
