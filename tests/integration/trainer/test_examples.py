"""The examples, as they are shipped."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest


def prepare(space, example):
    """Returns the example's job, with its data made."""
    for path in example.glob("*.json"):
        shutil.copy(path, space.path)
    script = example / "make_data.py"
    subprocess.run([sys.executable, script, "--output-dir", space.path], check=True)
    return json.loads((example / "job.json").read_text()) | {"output": "out"}


@pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").is_dir(), reason="needs dataset-fashion-mnist"
)
def test_fashion_mnist_reaches_84_percent_in_two_epochs(space, examples):
    report = space.train(prepare(space, examples / "fashion_mnist"))
    assert report["epochs"] == 2
    accuracy = report["history"]["val_accuracy"][-1]
    assert accuracy >= 0.84

    with h5py.File(space.path / "test.h5") as file:
        assert (file["images"].dtype, file["images"].compression) == (np.uint8, "gzip")
        images, labels = file["images"][:] / 255, file["labels"][:]
    model = keras.saving.load_model(space.output / "model.keras")
    predicted = model.predict(images, batch_size=1000, verbose=0).argmax(axis=1)
    assert np.mean(predicted == labels) == pytest.approx(accuracy, abs=3e-4)


def test_five_inputs_learns_the_negated_target_on_both_outputs(space, examples):
    history = space.train(prepare(space, examples / "five_inputs"))["history"]
    with h5py.File(space.path / "test.h5") as file:
        inputs, target = [file[f"data_X_{i}"][:] for i in range(5)], -file["data_Y"][:]
    model = keras.saving.load_model(space.output / "model.keras")
    predictions = model.predict(inputs, batch_size=256, verbose=0)
    for name, predicted in zip(("main", "auxiliary"), predictions, strict=True):
        error = np.mean((predicted - target) ** 2)
        assert error == pytest.approx(history[f"val_{name}_loss"][-1], rel=1e-3)
        assert error < 0.05 * target.var()
    for path in space.path.glob("*.h5"):
        path.unlink()  # pytest keeps its directories, and these are large
