"""The pooled plan on Fashion-MNIST, sorted by class and padded to twenty times `memory`."""

import gzip
from pathlib import Path

import h5py
import numpy as np
import pytest

import stoker

SOURCE = Path("/usr/share/datasets/fashion-mnist")
PIXELS, PADDED = 784, 5000
MEMORY = 60_000 * PADDED * 4 // 20


def images_and_labels(part):
    def read(kind, header):
        return np.frombuffer(
            gzip.open(SOURCE / f"{part}-{kind}-ubyte.gz").read(), "u1", offset=header
        )

    return read("images-idx3", 16).reshape(-1, PIXELS) / np.float32(255), read("labels-idx1", 8)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    images, labels = images_and_labels("train")
    order = np.argsort(labels, kind="stable")
    path = tmp_path_factory.mktemp("mixing") / "sorted.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (60_000, PADDED), "f4", chunks=(16, PADDED), compression="lzf")
        file["x"][:, :PIXELS] = images[order]
        file["y"] = labels[order]
    return path


def train(path, **keys):
    """One epoch of softmax regression. Returns the test accuracy, and the classes in a batch."""
    weights, classes = np.zeros((PIXELS, 10), "f4"), []
    fields = {"x": {"columns": range(PIXELS)}, "y": {"one_hot": 10}}
    with stoker.Loader(path, fields, batch_size=128, **keys) as loader:
        for batch in loader:
            odds = np.exp(batch["x"] @ weights)
            error = odds / odds.sum(1, keepdims=True) - batch["y"]
            weights -= 0.2 * (1 - batch.number / len(loader)) * batch["x"].T @ error / 128
            classes.append(batch["y"].any(0).sum())
    images, labels = images_and_labels("t10k")
    return np.mean((images @ weights).argmax(1) == labels), np.mean(classes)


def test_a_sorted_file_trains_as_well_pooled_as_under_a_global_shuffle(path):
    plan = stoker.inspect(path, batch_size=128, memory=MEMORY)["plan"]
    assert plan["name"] == "pooled"
    assert plan["mixing"] >= 16
    pooled, classes = train(path, memory=MEMORY)
    shuffled, _ = train(path, shuffle="global", memory="3GiB")
    unshuffled, _ = train(path, shuffle=False, memory=MEMORY)
    print(f"pooled {pooled}, {classes:.2f} classes; global {shuffled}; unshuffled {unshuffled}")
    assert classes >= 9.5
    assert pooled > shuffled - 0.01 > 0.75
    assert unshuffled < 0.5
