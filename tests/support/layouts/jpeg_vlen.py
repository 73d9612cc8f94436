"""Encoded images of differing sizes, in the three usual ways.

vlen.h5: `images` is (N,) of variable-length uint8. each.h5: a dataset an image, of uint8 in
bytes/ and as an opaque scalar (np.void) in void/. A sample is the bytes, the picture resized, and
the label.
"""

import io
from pathlib import Path

import h5py
import numpy as np
from PIL import Image


def make(dir, n=200, seed=0):
    rng = np.random.default_rng(seed)
    with h5py.File(Path(dir) / "vlen.h5", "w") as f, h5py.File(Path(dir) / "each.h5", "w") as each:
        images = f.create_dataset("images", (n,), h5py.vlen_dtype("u1"))
        f["labels"] = each["labels"] = rng.integers(0, 10, n)
        for i in range(n):
            picture = Image.fromarray(rng.integers(0, 256, (8, 8, 3), "u1"))
            out = io.BytesIO()
            picture.resize(tuple(map(int, rng.integers(48, 128, 2))), Image.BICUBIC).save(
                out, "JPEG"
            )
            images[i] = each[f"bytes/{i}"] = np.frombuffer(out.getvalue(), "u1")
            each[f"void/{i}"] = np.void(out.getvalue())


def decode(coded, size=32):
    return np.asarray(Image.open(io.BytesIO(bytes(coded))).resize((size, size), Image.BILINEAR))


def reference(dir, size=32):
    with h5py.File(Path(dir) / "vlen.h5") as f:
        return [
            {"bytes": b, "image": decode(b, size), "label": y}
            for b, y in zip(f["images"], f["labels"], strict=True)
        ]
