"""What "sample_weight" does beyond Keras's own `fit`."""

import keras
import numpy as np
import pytest
from keras import layers

from tests.support.parity import TRAIN, normal

ROWS = 32


@pytest.fixture
def job(space, random):
    """It learns nothing, so its scores are those of start.keras."""
    model = keras.Sequential([keras.Input((6, 2)), layers.Dense(3, "sigmoid")])
    model.save(space.path / "start.keras")
    keys = {"train": TRAIN, "validation": {"files": "test.h5"}, "model": "start.keras"}
    keys |= {"inputs": "x", "targets": "y", "loss": "mse", "sample_weight": "w"}
    return keys | {"optimizer": {"name": "sgd", "learning_rate": 0}}


def write(space, random, weights):
    """Returns the squared errors."""
    x, y = normal(random, ROWS, 6, 2), random.random((ROWS, 6, 3), "float32")
    for name in ("train.h5", "test.h5"):
        space.write_data(name, x=x, y=y, w=weights)
    return (keras.saving.load_model(space.path / "start.keras").predict(x, verbose=0) - y) ** 2


@pytest.mark.parametrize("shape", [(), (1,), (6,), (6, 1), (6, 3)])
def test_weights_lie_along_the_first_axes_wherever_a_loss_is_taken(space, random, job, shape):
    weights = random.random((ROWS, *shape))
    errors = write(space, random, weights)
    due = pytest.approx(np.mean(errors.T * weights.reshape(ROWS, *(*shape, 1, 1)[:2]).T), rel=1e-5)
    history = space.train(job | {"metrics": ["mse"]})["history"]
    assert [*history["loss"], *history["val_loss"]] == [due, due]
    assert history["mse"] == [pytest.approx(errors.mean(), rel=1e-5)]
    assert space.evaluate(job)["scores"]["loss"] == due


def test_predicting_needs_no_weights(space, random, job):
    write(space, random, np.ones(ROWS))
    space.train(job)
    space.write_data("new.h5", x=normal(random, 5, 6, 2))
    assert len(space.predict(job, "--on", space.path / "new.h5")["indices"]) == 5


def test_the_mask_of_padded_rows_feeds_it(space, random, job):
    lengths = random.integers(1, 7, ROWS)
    parts = {}
    for number, length in enumerate(lengths):
        parts[f"{number:02}/x"] = normal(random, length, 2)
        parts[f"{number:02}/y"] = random.random((length, 3), "float32")
    space.write_data("parts.h5", **parts)
    fields = {
        "x": {"per": "part", "ragged": [6]},
        "y": {"per": "part", "ragged": [6]},
        "w": {"info": "mask", "of": "y"},
    }
    del job["validation"]
    job["train"] = TRAIN | {"files": "parts.h5", "parts": "*", "fields": fields}
    model = keras.saving.load_model(space.path / "start.keras")
    x, y = (np.concatenate([v for k, v in parts.items() if k.endswith(name)]) for name in "xy")
    kernel, bias = model.get_weights()
    due = np.sum((1 / (1 + np.exp(-x @ kernel - bias)) - y) ** 2) / (ROWS * 6 * 3)
    assert space.train(job)["history"]["loss"] == [pytest.approx(due, rel=1e-5)]


@pytest.mark.parametrize(
    ("weights", "change", "status", "words"),
    [
        (
            np.ones((ROWS, 3)),
            {},
            2,
            'terms of (6, 3) for each sample, but "sample_weight" has (3,)',
        ),
        (np.ones((ROWS, 6, 3)), {"loss": "categorical_crossentropy"}, 2, "terms of (6, 1)"),
        (np.ones(ROWS), {"loss": "dice"}, 2, "adds up over the whole batch"),
        (np.ones(ROWS), {"sample_weight": "v"}, 2, '"sample_weight" names "v"'),
        (np.ones(ROWS), {"sample_weight": 2}, 2, "a field's name"),
        (np.ones(ROWS), {"class_weight": {"0": 2}}, 2, "Keep one"),
        (np.where(np.arange(ROWS) == 20, 1e39, 1), {}, 1, '"w" of "train" holds inf in row 20'),
    ],
)
def test_weights_that_make_no_sense_are_refused(space, random, job, weights, change, status, words):
    write(space, random, weights)
    assert words in space.failure(job | change, status=status)


def test_a_resumed_run_keeps_its_weights(space, random, job):
    write(space, random, np.ones(ROWS))
    space.train(job)
    line = space.failure(job | {"sample_weight": None, "epochs": 2}, "--resume", status=2)
    assert '"sample_weight" has changed' in line
