"""The job's "precision", and the layers' own policies."""

import json

import keras
import numpy as np
import pytest
from keras import layers

from tests.support.parity import ROWS, Case, normal


def classifier(random, policy):
    own = {"dtype": policy}
    model = keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            layers.Conv2D(8, 3, activation="tanh", **own),
            layers.BatchNormalization(**own),
            layers.AveragePooling2D(2, **own),
            layers.Flatten(**own),
            layers.Dense(16, "tanh", **own),
            layers.Dense(4, "softmax"),
        ]
    )
    model.compile(keras.optimizers.SGD(0.05), "sparse_categorical_crossentropy")
    return Case(model, {"x": normal(random, ROWS, 8, 8, 3), "y": random.integers(0, 4, ROWS)})


def flat(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def trained(space, job):
    """The precision that it reports, and the weights."""
    report = space.train(job, "--overwrite")
    return report["precision"], flat(keras.saving.load_model(space.output / "model.keras"))


def test_a_models_own_bfloat16_is_as_near_to_float32_as_that_of_keras(space, random):
    case = classifier(random, "mixed_bfloat16")
    job = case.write_files(space.path)
    start = flat(case.model)
    said, exact = trained(space, job | {"precision": "float32"})
    unsaid, ours = trained(space, job)
    assert (said, unsaid) == ("float32", "mixed_bfloat16")
    case.fit_in_keras()
    our_error, their_error = (np.linalg.norm(w - exact) for w in (ours, flat(case.model)))
    assert their_error < 0.05 * np.linalg.norm(exact - start)
    assert 0.1 * their_error < our_error < 1.5 * their_error
    saved = keras.saving.load_model(space.output / "model.keras")
    assert saved.layers[0].dtype_policy.name == "mixed_bfloat16"


def test_the_jobs_precision_is_for_all_layers_and_may_change_on_resuming(space, random):
    case = classifier(random, "float32")
    job = case.write_files(space.path)
    start = flat(case.model)
    _, exact = trained(space, job)
    assert np.array_equal(trained(space, job | {"precision": "tf32"})[1], exact)  # on the CPU
    _, mixed = trained(space, job | {"precision": "mixed_bfloat16"})
    assert 1e-4 < np.linalg.norm(mixed - exact) / np.linalg.norm(exact - start) < 0.05
    resolved = json.loads((space.output / "resolved_job.json").read_text())
    assert resolved["precision"] == "mixed_bfloat16"
    assert space.train(job | {"epochs": 2}, "--resume")["epochs"] == 2


@pytest.mark.parametrize("policy", ["mixed_float16", "float64"])
def test_another_policy_needs_the_job_to_say(space, random, policy):
    job = classifier(random, policy).write_files(space.path)
    assert 'Give the job a "precision"' in space.failure(job, status=2)
    assert '"tf32" or "mixed_bfloat16"' in space.failure(job | {"precision": "bf16"}, status=2)
    assert space.train(job | {"precision": "float32"})["precision"] == "float32"
