"""DeepSEA's train.mat: MATLAB 7.3 (a user block of 512 bytes), gzip, the sample axis last.

trainxdata is (1000, 4, N) and traindata is (919, N). A sample is x (4, 1000), channels first as
Conv1d wants, and y (919,), both float32. The chunk shape is a guess at MATLAB's.
"""

from pathlib import Path

import h5py
import numpy as np


def make(dir, n=2000, seed=0):
    rng = np.random.default_rng(seed)
    path = Path(dir) / "train.mat"
    x = (rng.integers(0, 4, (1000, 1, n)) == np.arange(4).reshape(4, 1)).astype("u1")
    y = (rng.random((919, n)) < 0.02).astype("u1")
    with h5py.File(path, "w", userblock_size=512) as f:
        for name, values, chunks in (("trainxdata", x, (1000, 4, 16)), ("traindata", y, (919, 71))):
            d = f.create_dataset(
                name, data=values, chunks=chunks, compression="gzip", compression_opts=3
            )
            d.attrs["MATLAB_class"] = np.bytes_("uint8")
    with open(path, "r+b") as f:
        f.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def reference(dir, channels_first=True):
    with h5py.File(Path(dir) / "train.mat") as f:
        x, y = f["trainxdata"][()].astype("f4"), f["traindata"][()].astype("f4")
    return [
        {"x": x[..., i].T if channels_first else x[..., i], "y": y[:, i]} for i in range(y.shape[1])
    ]
