"""Native jobs on patches and on padded tokens."""

import json

import h5py
import numpy as np
import pytest


def job_with(layers, **keys):
    layers = [{"class_name": name, "config": config} for name, config in layers]
    return {
        "model": {"class_name": "Sequential", "config": {"layers": layers}},
        "inputs": ["x"],
        "targets": ["y"],
        "optimizer": {"name": "adam", "learning_rate": 0.05},
        "epochs": 4,
    } | keys


@pytest.fixture
def patch_job(space, random):
    """Each pixel's label follows from its value, so it is learnt only if the boxes agree."""
    for number, shape in enumerate([(40, 30), (25, 50), (6, 33), (32, 32)]):
        x = random.normal(50, 10, (*shape, 1)).astype("f4")
        space.write_data(f"image{number}.h5", x=x, y=(x > 50).astype("u1"))
    train = {
        "files": "image*.h5",
        "fields": {"x": {"normalize": "standard", "fill": -1}, "y": {"dtype": "float32"}},
        "patch": {"shape": [8, 8], "random": 100, "foreground": {"field": "y", "share": 0.5}},
        "split": [0, 0.75],
        "batch_size": 8,
    }
    return job_with(
        [("Conv2D", {"filters": 1, "kernel_size": 1, "activation": "sigmoid"})],
        train=train,
        validation={"split": [0.75, 1]},
        loss="binary_crossentropy",
    )


def test_a_job_trains_on_random_patches_and_validates_on_the_grid(space, patch_job):
    space.train(patch_job)
    assert space.history()["val_loss"][-1] < 0.2
    resolved = json.loads((space.output / "resolved_job.json").read_text())
    assert "random" not in resolved["validation"]["patch"]


def test_patches_of_one_part_may_not_both_train_and_validate(space, patch_job):
    job = patch_job | {"validation": {"split": [0.5, 1]}}
    assert "reads rows that" in space.failure(job, status=2)


@pytest.fixture
def token_job(space, random):
    """The target is the sum of the tokens, so it is learnt only if the padding is 0."""
    documents = [random.integers(1, 4, length, "i4") for length in random.integers(0, 9, 400)]
    with h5py.File(space.path / "tokens.h5", "w") as file:
        tokens = file.create_dataset("x", (400,), h5py.vlen_dtype("i4"))
        for number, document in enumerate(documents):
            tokens[number] = document
        file["y"] = np.array([[document[:6].sum()] for document in documents], "f4")
    fields = {"x": {"ragged": [6], "cut": True, "dtype": "float32"}, "y": {}}
    return job_with(
        [("Dense", {"units": 1})],
        train={"files": "tokens.h5", "fields": fields, "split": [0, 0.8], "batch_size": 4},
        validation={"split": [0.8, 1]},
        loss="mse",
    )


def test_a_job_trains_on_padded_tokens(space, token_job):
    space.train(token_job)
    assert space.history()["val_loss"][-1] < 0.01


def test_predictions_need_only_what_the_inputs_refer_to(space, random):
    """The input is a mask, which needs its subject; a constant's file stays beside the job."""
    lengths = random.integers(0, 5, 200)
    for name in "train.h5", "new.h5":
        space.write_data(name, t=np.ones(lengths.sum()), o=np.cumsum([0, *lengths]), y=lengths)
    space.write_data("constants.h5", ok=1)
    fields = {
        "ok": {"files": "constants.h5", "per": "stream"},
        "t": {"offsets": "o", "ragged": 4, "where": "ok"},
        "x": {"info": "mask", "of": "t", "dtype": "float32"},
        "y": {"dtype": "float32", "shape": [1]},
    }
    train = {"files": "train.h5", "fields": fields, "batch_size": 2}
    job = job_with([("Dense", {"units": 1})], train=train, loss="mse")
    space.train(job)
    predicted = space.predict(job, "--on", space.path / "new.h5", cwd="/")
    (name,) = (key for key in predicted if key != "indices" and not key.endswith("_target"))
    np.testing.assert_allclose(predicted[name][:, 0], lengths, atol=0.1)


def test_a_job_needs_one_shape(space, token_job):
    token_job["train"]["fields"]["x"] = {"ragged": True, "dtype": "float32"}
    assert '"ragged"' in space.failure(token_job, status=2)


def test_parts_of_one_file_may_train_and_validate_unless_they_are_the_same(space, random):
    x = random.normal(size=(3, 20, 2)).astype("f4")
    space.write_data("runs.h5", **{f"run_{number}/x": x[number] for number in range(3)})
    fields = {"x": {}, "y": {"values": {"run_0": [0], "run_1": [1], "run_2": [2]}}}
    job = job_with(
        [("Flatten", {}), ("Dense", {"units": 1})],
        train={
            "files": "runs.h5",
            "parts": ["run_0", "run_1"],
            "fields": fields,
            "window": {"length": 3, "pad": [2, 0]},
        },
        loss="mse",
    )
    assert "reads rows that" in space.failure(job | {"validation": {"parts": "run_1"}}, status=2)
    assert space.train(job | {"validation": {"parts": "run_2"}})["epochs"] == 4
