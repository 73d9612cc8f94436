"""DEVICE FOLDER: shuffled samples a second on the device, by three ways of getting them there."""

import itertools
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

from .packed_stoker import import_stoker
from .trial import report_figures

BATCH_SIZE = 128
TIMED_SECONDS = 1


class Rows(torch.utils.data.Dataset):
    """From a mapped .npy file, which is faster than any HDF5 reader."""

    def __init__(self, path):
        self.values = np.load(path, "r")

    def __len__(self):
        return len(self.values)

    def __getitem__(self, row):
        return np.array(self.values[row])


def rate(epoch, use, device):
    """Of an endless run of epochs, in the second of two equal times."""
    batches = itertools.chain.from_iterable(epoch() for _ in itertools.count())
    for _ in range(2):
        start, samples = time.perf_counter(), 0
        while time.perf_counter() - start < TIMED_SECONDS:
            use(x := next(batches))
            samples += len(x)
        if device == "cuda":
            torch.cuda.synchronize()
    return samples / (time.perf_counter() - start)


def main(device, folder):
    stoker, rows = import_stoker(), Rows(Path(folder) / "images.npy")
    stack = [nn.Conv2d(3, 32, 3, 2), nn.ReLU(), nn.Conv2d(32, 64, 3, 2), nn.AdaptiveAvgPool2d(1)]
    model = nn.Sequential(*stack).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    def train(x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    def measure(name, epoch):
        uses = {"alone": torch.sum, "training": train}
        report_figures(**{name: {key: rate(epoch, use, device) for key, use in uses.items()}})

    with stoker.Loader(Path(folder) / "images.h5", batch_size=BATCH_SIZE) as loader:
        batches = loader.torch(device=device)
        measure("loader.torch()", lambda: (batch["x"] for batch in batches))

    resident = torch.from_numpy(np.array(rows.values)).to(device)
    measure(
        "tensors already there",
        lambda: (resident[i] for i in torch.randperm(len(rows), device=device).split(BATCH_SIZE)),
    )

    keys = {"num_workers": min(8, len(os.sched_getaffinity(0))), "persistent_workers": True}
    # One long epoch, so that its workers never drain.
    keys["sampler"] = torch.utils.data.RandomSampler(rows, num_samples=1000 * len(rows))
    peer = torch.utils.data.DataLoader(rows, BATCH_SIZE, pin_memory=device == "cuda", **keys)
    measure("a pinned DataLoader", lambda: (x.to(device, non_blocking=True) for x in peer))


if __name__ == "__main__":
    main(*sys.argv[1:])
