"""Runs `stoker train` as a user does. Keras, on JAX, is the oracle."""

import json
import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

os.environ["KERAS_BACKEND"] = "jax"
os.environ["JAX_PLATFORMS"] = "cpu"

ROOT = Path(__file__).resolve().parents[3]
STOKER = Path(os.environ.get("STOKER_BIN", ROOT / "build/release/bin")).resolve() / "stoker"


class Workspace:
    """A directory with data, a job and its output."""

    def __init__(self, path):
        self.path = path
        self.output = path / "out"

    def write_data(self, name, **datasets):
        with h5py.File(self.path / name, "w") as file:
            for key, values in datasets.items():
                file[key] = values

    def command(self, job, *flags):
        (self.path / "job.json").write_text(json.dumps({"output": "out", "device": "cpu"} | job))
        return [STOKER, "train", self.path / "job.json", *flags]

    def run(self, job, *flags, **options):
        return subprocess.run(
            self.command(job, *flags), capture_output=True, text=True, timeout=120, **options
        )

    def train(self, job, *flags, **options):
        """Returns the report."""
        result = self.run(job, "--json", *flags, **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def failure(self, job, *flags, status):
        """Returns the one line that the failure printed."""
        result = self.run(job, *flags)
        assert result.returncode == status, result.stderr
        (line,) = result.stderr.splitlines()
        assert line.startswith("stoker: ")
        return line

    def history(self):
        return json.loads((self.output / "history.json").read_text())

    def results(self):
        names = ("model.keras", "checkpoint.h5", "history.json")
        return {name: (self.output / name).read_bytes() for name in names}


@pytest.fixture
def space(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def small_job(space, random):
    """A classifier on 200 rows, with its data written."""
    for name, rows in (("train.h5", 200), ("test.h5", 50)):
        x = random.normal(size=(rows, 12, 2)).astype("float32")
        space.write_data(name, x=x, y=x[:, :3, 0].argmax(axis=1))
    layers = [
        {"class_name": "InputLayer", "config": {"batch_shape": [None, 12, 2]}},
        {"class_name": "Conv1D", "config": {"filters": 4, "kernel_size": 3, "activation": "relu"}},
        {"class_name": "Flatten"},
        {"class_name": "Dense", "config": {"units": 3, "activation": "softmax"}},
    ]
    return {
        "train": {"files": "train.h5", "batch_size": 32},
        "validation": {"files": "test.h5"},
        "model": {"class_name": "Sequential", "config": {"layers": layers}},
        "inputs": ["x"],
        "targets": ["y"],
        "loss": "sparse_categorical_crossentropy",
        "optimizer": {"name": "adam", "learning_rate": 0.01},
        "metrics": ["accuracy"],
        "epochs": 2,
    }


@pytest.fixture
def stoker_program():
    return STOKER


@pytest.fixture
def examples():
    return ROOT / "examples"
