"""A job file has all of a stream's keys."""

import json

import numpy as np

MODEL = {
    "class_name": "Sequential",
    "config": {
        "layers": [{"class_name": "Flatten"}, {"class_name": "Dense", "config": {"units": 1}}]
    },
}


def job_for(space, validation):
    wave = 50 + 10 * np.sin(np.arange(3000) / 5)[:, None]
    wave[100] = np.nan
    space.write_data("data.h5", wave=wave)
    field = {"dataset": "wave", "normalize": "standard", "missing": "drop"}
    fields = {"x": {**field, "steps": [0, 4]}, "y": {**field, "steps": [4, 5], "shape": [1]}}
    return {
        "train": {"files": "data.h5", "fields": fields, "window": {"length": 5}, "split": [0, 0.8]},
        "validation": {"split": validation},
        "model": MODEL,
        "inputs": ["x"],
        "targets": ["y"],
        "loss": "mse",
        "optimizer": {"name": "adam", "learning_rate": 0.05},
        "epochs": 4,
    }


def test_validation_is_a_later_part_with_the_training_statistics(space):
    space.train(job_for(space, [0.8, 1]))
    assert space.history()["val_loss"][-1] < 0.02
    resolved = json.loads((space.output / "resolved_job.json").read_text())
    train, valid = (resolved[name]["fields"]["x"]["normalize"] for name in ("train", "validation"))
    assert train == valid
    assert 49 < train["mean"][0] < 51


def test_splits_that_overlap_are_refused(space):
    assert "reads rows that" in space.failure(job_for(space, [0.799, 1]), status=2)
