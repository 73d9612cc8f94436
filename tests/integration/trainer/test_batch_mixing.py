"""Ranks refuse a model in which a sample's result depends on its batch, and no other."""

import json

import keras
import numpy as np
import pytest
from keras import layers, ops


def rows_of(x, width=4):
    return ops.reshape(x, (-1, width))


def twice(h):
    return ops.concatenate([h, 2 * h], axis=0)


def steps_of(h):
    return ops.reshape(h, (-1, 2, 2))


def time_major(h):
    return ops.transpose(steps_of(h), (1, 0, 2))


def batch_major(x):
    return rows_of(ops.transpose(x, (1, 0, 2)))


# Each is a function of a tensor of (batch, 4).
MIXING = {
    "tril": ops.tril,
    "triu": ops.triu,
    "transpose": lambda h: rows_of(ops.transpose(h)),
    "concatenate": lambda h: rows_of(twice(h), 8),
    "stack": lambda h: rows_of(ops.stack([h, 2 * h]), 8),
    "tile": lambda h: rows_of(ops.tile(h, (2, 1)), 8),
    "flat flip": lambda h: rows_of(ops.flip(ops.reshape(h, (-1,)), 0)),
    "flat roll": lambda h: rows_of(ops.roll(ops.reshape(h, (-1,)), 1, 0)),
    "running count": lambda h: h + ops.cumsum(ops.ones_like(h), 0),
    "count": lambda h: h / ops.sum(ops.ones_like(h), 0),
    "shuffled weights": lambda h: h + rows_of(ops.transpose(ops.ones_like(h) * np.arange(4.0))),
    "recurrence": lambda h: batch_major(layers.GRU(2, return_sequences=True)(time_major(h))),
    "convolution": lambda h: batch_major(layers.Conv1D(2, 3, padding="same")(time_major(h))),
}
SOUND = {
    "tril": lambda h: rows_of(ops.tril(steps_of(h))),
    "time major": lambda h: batch_major(ops.cumsum(layers.Dense(2)(time_major(h)), 0)),
    "pointwise": lambda h: batch_major(layers.Conv1D(2, 1)(time_major(h))),
    "stack": lambda h: ops.mean(ops.stack([h, 2 * h]), 0),
    "halves": lambda h: ops.multiply(*ops.split(layers.Dense(4)(twice(h)), 2)),
    "repeat": lambda h: rows_of(layers.Dense(2)(ops.repeat(h, 2, 0))),
    "flat": lambda h: rows_of(ops.tanh(ops.reshape(h, (2, -1)))),
    "from the left": lambda h: ops.transpose(ops.matmul(np.eye(4, dtype="f"), ops.transpose(h))),
    "positions": lambda h: h + ops.cumsum(ops.ones_like(h), 1),
    "dropout": layers.Dropout(0.5),
    "a prime": layers.Dense(211),
}


def check_on_ranks(space, job, *branches):
    x = keras.Input((12, 2))
    hidden = layers.Dense(4)(layers.Flatten()(x))
    joined = ops.concatenate([branch(hidden) for branch in branches], axis=1)
    model = json.loads(keras.Model(x, layers.Dense(3, "softmax")(joined)).to_json())
    return space.run(job | {"model": model}, "--ranks", "2", verb="check")


@pytest.mark.parametrize("name", MIXING)
def test_a_model_that_mixes_its_samples_is_refused(space, small_job, name):
    said = check_on_ranks(space, small_job, MIXING[name]).stderr
    assert "works across the samples of a batch" in said


def test_the_batch_may_lie_anywhere_on_the_way(space, small_job):
    result = check_on_ranks(space, small_job, *SOUND.values())
    assert result.returncode == 0, result.stderr
