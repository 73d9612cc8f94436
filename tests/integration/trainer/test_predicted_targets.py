"""What `stoker predict` writes beside the outputs: targets, and both in real units."""

import h5py
import keras
import numpy as np
import pytest
from keras import layers


def job_for(space, shape, outputs, fields, targets, loss="mse", **train):
    """`outputs` has each one's shape by its name."""
    x = keras.Input(shape)
    flat = layers.Flatten()(x)
    ends = [
        layers.Reshape(extent, name=name)(layers.Dense(int(np.prod(extent)), "sigmoid")(flat))
        for name, extent in outputs.items()
    ]
    (space.path / "model.json").write_text(keras.Model(x, ends).to_json())
    train |= {"files": "train.h5", "fields": fields}
    job = {"train": train, "model": "model.json", "inputs": "x", "targets": targets, "loss": loss}
    space.train(job)
    return job


def left_out(space, job, name):
    flags = ("--on", space.path / name, "-o", space.path / "predicted.h5", "--overwrite")
    return space.train(job, *flags, verb="predict")["left_out"]


def test_outputs_that_share_a_target_each_get_it_in_their_shape(space, random):
    x, y = random.normal(size=(50, 2)), random.normal(1e9, 3, 50)
    space.write_data("train.h5", x=x, y=y)
    fields = {"x": "x", "y": {"scale": -2, "offset": 7, "normalize": "standard"}}
    job = job_for(space, (2,), {"a": (1,), "a_target": (1,)}, fields, ["y", "y"])
    gappy = np.where(np.arange(50) == 3, np.nan, y)[:, None]
    space.write_data("new.h5", x=x, y=gappy[:, 0])
    written = space.predict(job, "--on", space.path / "new.h5")
    for output, target in (("a", "a_target_"), ("a_target", "a_target_target")):
        assert (written[output].dtype, written[target].dtype) == (np.float32, np.float32)
        np.testing.assert_allclose(written[target], (y.mean() - gappy) / y.std(), atol=1e-5)
        real = y.mean() - written[output].astype("f8") * y.std()
        np.testing.assert_allclose(written[output + "_real"], real, rtol=0, atol=1e-4)
        np.testing.assert_allclose(written[target + "_real"], gappy, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("row", "keys", "window", "shape"),
    [
        ((4, 2), {}, None, (4, 2)),
        ((2, 4), {"channel_axis": 0, "shape": [8]}, None, (8,)),
        ((2, 2, 3), {"channel_axis": -2}, None, (2, 2, 3)),
        ((2, 3), {"channel_axis": 0, "steps": [1, 3]}, {"length": 3}, (2, 2, 3)),
        ((2, 3), {"channel_axis": 0, "steps": [2, 3], "shape": [2, 3]}, {"length": 3}, (2, 3)),
    ],
)
def test_each_channel_gets_its_own_units_back(space, random, row, keys, window, shape):
    axis = keys.get("channel_axis", -1) % len(row)
    spread = np.moveaxis(np.reshape([1, 100], (2, *[1] * (len(row) - 1))), 0, axis)
    y = random.normal(5, 1, (40, *row)) * spread
    space.write_data("train.h5", x=np.ones((40, 1)), y=y)
    space.write_data("new.h5", x=np.ones((40, 1)))
    fields = {"x": "x", "y": keys | {"normalize": "standard"}}
    job = job_for(space, (3, 1) if window else (1,), {"o": shape}, fields, "y", window=window)
    written = space.predict(job, "--on", space.path / "train.h5")
    rows = np.stack([y[step : 38 + step] for step in range(*keys["steps"])], 1) if window else y
    expected = rows.reshape(-1, *shape)
    np.testing.assert_allclose(written["o_target_real"], expected, rtol=1e-12)

    unlabelled = space.predict(job, "--on", space.path / "new.h5")
    assert sorted(unlabelled) == ["indices", "o", "o_real"]
    others = tuple(set(range(y.ndim)) - {axis + 1})
    mean, std = y.mean(others, keepdims=True), y.std(others, keepdims=True)
    real = unlabelled["o"].reshape(-1, *row) * std + mean
    np.testing.assert_allclose(unlabelled["o_real"].reshape(real.shape), real, rtol=1e-9)


def test_classes_are_numbers_and_an_input_may_be_a_target(space, random):
    x, label = random.integers(0, 256, (30, 3), "uint8"), random.integers(1, 4, 30)
    space.write_data("train.h5", x=x, label=label)
    labels = {"dataset": "label", "offset": -1}
    fields = {"x": {"scale": 1 / 255}, "number": labels, "hot": labels | {"one_hot": 3}}
    outputs = dict.fromkeys(("sparse", "hot", "copy", "logits"), (3,))
    losses = ["sparse_categorical_crossentropy", "categorical_crossentropy", "binary_crossentropy"]
    losses.append({"name": "binary_crossentropy", "from_logits": True})
    job = job_for(space, (3,), outputs, fields, ["number", "hot", "x", "x"], losses)
    space.write_data("new.h5", x=x, label=np.r_[np.nan, label[1:]])
    written = space.predict(job, "--on", space.path / "new.h5")
    for name in ("sparse_target", "hot_target"):
        assert written[name].dtype == np.int64
        assert written[name].tolist() == [-1, *(label[1:] - 1)]
    real = sorted(name for name in written if name.endswith("_real"))
    assert real == ["copy_real", "copy_target_real", "logits_target_real"]
    np.testing.assert_allclose(written["copy_real"], written["copy"].astype("f8") * 255)
    np.testing.assert_allclose(written["copy_target_real"], x)
    assert list(left_out(space, job, "new.h5")) == ["logits_real"]


def test_a_target_never_changes_or_stops_the_predictions(space, random):
    x, y = random.normal(size=(20, 2)), np.r_[np.nan, random.normal(size=19)]
    space.write_data("train.h5", x=x, y=y, z=y[::-1][:10].repeat(2))
    fields = {"x": "x", "y": {"missing": "drop"}, "z": {"scale": 0}}
    job = job_for(space, (2,), {"a": (1,), "b": (1,)}, fields, ["y", "z"])
    whole = space.predict(job, "--on", space.path / "train.h5")
    np.testing.assert_array_equal(whole["a_target"][:, 0], y.astype("f4"))
    assert left_out(space, job, "train.h5") == {"b_real": 'the "scale" of "z" is 0.'}
    for wrong, why in ((y[:5], "rows"), (np.ones((20, 4)), "shape (4")):
        space.write_data("new.h5", x=x, y=wrong, z=y)
        assert why in left_out(space, job, "new.h5")["a_target"]
        with h5py.File(space.path / "predicted.h5") as file:
            assert sorted(file) == ["a", "b", "b_target", "indices"]
            np.testing.assert_array_equal(file["a"], whole["a"])
    fields["y"]["scale"] = 2
    assert "has changed since" in left_out(space, job, "train.h5")["a_target"]


def test_a_target_in_the_training_datas_own_files_goes_with_no_other(space, random):
    for name in ("train.h5", "new.h5"):
        space.write_data(name, x=random.normal(size=(20, 2)))
    space.write_data("labels.h5", y=np.arange(20))
    fields = {"x": "x", "y": {"files": "labels.h5", "scale": 0.1}}
    job = job_for(space, (2,), {"a": (1,)}, fields, "y")
    assert sorted(space.predict(job, "--on", space.path / "new.h5")) == ["a", "a_real", "indices"]
