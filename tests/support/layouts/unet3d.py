"""pytorch-3dunet: a file a volume, with `raw` and `label` (z, y, x), gzip in 3-D chunks.

Volumes differ in size. A sample is a patch on a strided grid, whose last place on each axis is
flush with the edge. Patches with too little foreground are left out, or weighted by it.
"""

import itertools
from pathlib import Path

import h5py
import numpy as np

SHAPES = [(52, 100, 120), (40, 90, 70)]


def make(dir, seed=0):
    rng = np.random.default_rng(seed)
    for v, shape in enumerate(SHAPES):
        label, grid = np.zeros(shape, "u2"), np.indices(shape)
        for k in range(1, 7):
            centre = rng.integers(0, shape).reshape(3, 1, 1, 1)
            label[((grid - centre) ** 2).sum(0) < rng.integers(8, 18) ** 2] = k
        raw = (rng.integers(0, 128, shape) + 100 * (label > 0)).astype("u1")
        with h5py.File(Path(dir) / f"volume{v}.h5", "w") as f:
            f.create_dataset("raw", data=raw, chunks=(16, 32, 32), compression="gzip")
            f.create_dataset("label", data=label, chunks=(16, 32, 32), compression="gzip")


def starts(size, patch, stride):
    return sorted({*range(0, size - patch + 1, stride), size - patch})


def reference(dir, patch=(16, 32, 32), stride=(8, 16, 16), threshold=None, volumes=(0, 1)):
    samples = []
    for v in volumes:
        with h5py.File(Path(dir) / f"volume{v}.h5") as f:
            raw, label = f["raw"][()], f["label"][()]
        for corner in itertools.product(*map(starts, raw.shape, patch, stride)):
            box = tuple(slice(c, c + p) for c, p in zip(corner, patch, strict=True))
            foreground = (label[box] != 0).mean()
            if threshold is None or foreground > threshold:
                samples.append(
                    {
                        "raw": raw[box],
                        "label": label[box],
                        "file": v,
                        "corner": corner,
                        "foreground": foreground,
                    }
                )
    return samples
