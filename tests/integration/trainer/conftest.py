"""Runs `stoker train` as a user does. Keras, on JAX, is the oracle."""

import contextlib
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from service import Service

from tests.support.processes import PATIENCE
from tests.support.workspace import ROOT, STOKER, Workspace

os.environ["KERAS_BACKEND"] = "jax"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # compiling takes longer than these tiny runs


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
def service(space, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        service = Service(space, tmp_path_factory.mktemp("run"), stack)
        service.start()
        yield service
        service.daemon.terminate()
        status = service.daemon.wait(PATIENCE)
        os.set_blocking(service.daemon.stderr.fileno(), False)  # its children may hold the pipe
        print(f"The daemon ended with {status}:", service.daemon.stderr.buffer.read())


@pytest.fixture
def endless_job(small_job):
    return small_job | {"train": small_job["train"] | {"steps_per_epoch": 10**9}, "threads": 1}


@pytest.fixture
def small_disk(tmp_path):
    """A tmpfs of 1 MiB in a mount namespace of its own, by the way to it from ours."""
    directory = tmp_path / "disk"
    directory.mkdir()
    script = 'mount -t tmpfs -o size=1m none "$1" && echo ready && read -r _'
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = ["unshare", "-rm", "sh", "-c", script, "sh", directory]
    with subprocess.Popen(command, text=True, **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip(f"no mount namespace here: {holder.stderr.read().strip()}")
        yield Path(f"/proc/{holder.pid}/root{directory}")


@pytest.fixture
def stoker_program():
    return STOKER


@pytest.fixture
def examples():
    return ROOT / "examples"
