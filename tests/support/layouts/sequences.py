"""Sequences of differing length, in the four usual ways.

vlen.h5: `tokens` is (N,) of variable-length int32. flat.h5: one array `tokens` and `offsets`
(N + 1,), read as documents or as packed blocks. padded.h5: (N, longest) and `lengths`.
audio.h5: a dataset a clip, with the label in an attribute.
"""

from pathlib import Path

import h5py
import numpy as np


def make(dir, n=300, seed=0):
    rng, dir = np.random.default_rng(seed), Path(dir)
    lengths, labels = rng.integers(1, 200, n), rng.integers(0, 5, n)
    documents = [rng.integers(1, 50257, k).astype("i4") for k in lengths]
    with h5py.File(dir / "vlen.h5", "w") as f:
        tokens, f["labels"] = f.create_dataset("tokens", (n,), h5py.vlen_dtype("i4")), labels
        for i, document in enumerate(documents):
            tokens[i] = document
    with h5py.File(dir / "flat.h5", "w") as f:
        f["tokens"], f["labels"] = np.concatenate(documents).astype("u2"), labels
        f["offsets"] = np.concatenate([[0], lengths.cumsum()])
    with h5py.File(dir / "padded.h5", "w") as f:
        f["tokens"] = [np.pad(d, (0, lengths.max() - len(d))) for d in documents]
        f["lengths"], f["labels"] = lengths, labels
    with h5py.File(dir / "audio.h5", "w") as f:
        for i in range(60):
            f[f"clips/utt{i:04}"] = rng.integers(-9000, 9000, rng.integers(4000, 16000), "i2")
            f[f"clips/utt{i:04}"].attrs["speaker"] = i % 7


def reference(dir, kind="documents", block=64):
    """`kind` is "documents", "blocks" or "audio". Batches are padded to their longest."""
    if kind == "audio":
        with h5py.File(Path(dir) / "audio.h5") as f:
            return [{"audio": d[()], "speaker": d.attrs["speaker"]} for d in f["clips"].values()]
    with h5py.File(Path(dir) / "flat.h5") as f:
        tokens, offsets, labels = f["tokens"][()].astype("i8"), f["offsets"][()], f["labels"][()]
    if kind == "blocks":
        return [
            {"x": tokens[s : s + block], "y": tokens[s + 1 : s + block + 1]}
            for s in range(0, len(tokens) - block, block)
        ]
    return [
        {"tokens": tokens[a:b], "label": y}
        for a, b, y in zip(offsets[:-1], offsets[1:], labels, strict=True)
    ]
