"""`reduce_lr_on_plateau` and `validation_freq`, against Keras."""

import json
import re

import h5py
import keras
import numpy as np
import pytest
from keras import layers

from tests.support.parity import ROWS, Case, adam, assert_parity


def classifier_case(random, **keys):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3, activation="softmax")])
    model.compile(adam(), "sparse_categorical_crossentropy", metrics=["accuracy"])
    data = {"x": random.normal(size=(ROWS, 4)), "y": random.integers(0, 3, ROWS)}
    return Case(model, data, **keys)


@pytest.mark.filterwarnings("ignore:Learning rate reduction is conditioned")
@pytest.mark.parametrize(
    ("rule", "freq"),
    [
        ({"factor": 0.7, "patience": 2, "cooldown": 2, "min_delta": 0.1, "min_lr": 0.004}, 1),
        ({"factor": 0.5, "patience": 1, "min_delta": 0.1, "verbose": 1}, 3),
        ({"monitor": "loss", "mode": "max", "patience": 0, "cooldown": 4}, [9, 2, 2, 99]),
    ],
)
def test_the_rate_falls_in_the_same_epochs_as_in_keras(space, random, rule, freq):
    job = {"reduce_lr_on_plateau": rule, "validation_freq": freq}
    fit = {"callbacks": [keras.callbacks.ReduceLROnPlateau(**rule)], "validation_freq": freq}
    case = classifier_case(random, job=job, fit=fit, epochs=18)
    rates = assert_parity(space, case)["history"]["learning_rate"]
    assert rates == case.model.history.history["learning_rate"]
    assert len(set(rates)) >= 3
    saved = keras.saving.load_model(space.output / "model.keras").optimizer
    assert float(saved.learning_rate) == float(case.model.optimizer.learning_rate)

    onward = case.write_files(space.path) | {"model": "out/model.keras", "output": "more"}
    onward_rates = space.train(onward | {"epochs": 1})["history"]["learning_rate"]
    assert onward_rates == [float(saved.learning_rate)]


@pytest.mark.filterwarnings("ignore:Early stopping conditioned")
def test_early_stopping_counts_only_the_validated_epochs(space, random):
    rule = {"patience": 2, "min_delta": 0.5, "restore_best_weights": True, "start_from_epoch": 4}
    stopping = keras.callbacks.EarlyStopping(**rule)
    job = {"early_stopping": rule, "validation_freq": 3}
    fit = {"callbacks": [stopping], "validation_freq": 3}
    report = assert_parity(space, classifier_case(random, job=job, fit=fit, epochs=50))
    assert (report["saved_epoch"], report["epochs"]) == (stopping.best_epoch + 1, 12)


def test_validation_shows_in_its_own_epochs_and_keeps_its_place(space, small_job):
    job = small_job | {"validation_freq": [2, 4], "epochs": 5}
    lines = re.findall(r"^epoch (\d)/5  (?!step)(.*)", space.run(job).stdout, re.M)
    assert [epoch for epoch, line in lines if "val_loss" in line] == ["2", "4"]
    picture = (space.output / "loss_curve.svg").read_text()
    curves = re.findall(r'<polyline points="([^"]*)"', picture)
    training, validation = (re.findall(r"([\d.]+),", curve) for curve in curves[:2])
    assert validation == [training[1], training[3]]
    assert ">validation<" in picture  # no score, as the saved model was not validated
    with h5py.File(space.output / "checkpoint.h5") as file:
        assert json.loads(file["validation/stream_state"][()])["next_batch"] == 2 * 2
    (warning,) = space.train(job | {"epochs": 1}, "--overwrite")["warnings"]
    assert "first validates after epoch 2" in warning


def test_an_epoch_without_validation_proves_its_last_step(space, small_job):
    job = small_job | {"validation_freq": 2, "optimizer": {"name": "sgd", "learning_rate": 1e30}}
    job["train"] |= {"steps_per_epoch": 1}
    assert "after training step 1 of epoch 1" in space.failure(job, status=1)
    assert not (space.output / "model.keras").exists()


def test_a_resumed_run_keeps_its_rules_and_the_reductions_so_far(space, small_job):
    rule = {"factor": 0.5, "patience": 1, "min_delta": 9}
    job = small_job | {"reduce_lr_on_plateau": rule, "validation_freq": 2, "epochs": 4}
    space.train(job)
    for key, value in (("reduce_lr_on_plateau", None), ("validation_freq", 3)):
        assert f'"{key}" has changed' in space.failure(job | {key: value}, "--resume", status=2)
    slower = job | {"epochs": 5, "optimizer": {"name": "adam", "learning_rate": 0.002}}
    rates = space.train(slower, "--resume")["history"]["learning_rate"]
    np.testing.assert_allclose(rates, [0.01] * 4 + [0.001], rtol=1e-6)


def test_the_resolved_job_has_each_key_and_repeats_the_run(space, small_job):
    keys = {"validation_freq": [2], "keep_models": 1, "tensorboard": True}
    report = space.train(small_job | keys | {"reduce_lr_on_plateau": {}})
    resolved = json.loads((space.output / "resolved_job.json").read_text())
    assert resolved.items() >= keys.items()
    defaults = vars(keras.callbacks.ReduceLROnPlateau(mode="min"))
    assert resolved["reduce_lr_on_plateau"].items() <= defaults.items()
    assert space.train(resolved | {"output": "again"})["history"] == report["history"]


SCHEDULE = {
    "class_name": "CosineDecay",
    "config": {"initial_learning_rate": 0.1, "decay_steps": 9},
}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"validation_freq": 0}, "a whole number of 1 or more, or a list"),
        ({"validation_freq": []}, "one or more epochs"),
        ({"validation_freq": [0, 1]}, "counted from 1"),
        ({"validation_freq": 2, "validation": None}, 'but no "validation"'),
        ({"reduce_lr_on_plateau": {"factor": 1}}, "less than 1"),
        ({"reduce_lr_on_plateau": {"min_lr": -1}}, "0 or more"),
        ({"reduce_lr_on_plateau": {"cool_down": 1}}, '"cooldown"'),
        ({"reduce_lr_on_plateau": {}, "validation": None}, 'or add "validation"'),
        (
            {"reduce_lr_on_plateau": {}, "optimizer": {"name": "sgd", "learning_rate": SCHEDULE}},
            "follows a schedule",
        ),
        ({"keep_models": "last"}, '"best", "all" or a whole number'),
        ({"keep_models": 0}, '"best", "all" or a whole number'),
        ({"tensorboard": "logs"}, "true or false"),
    ],
)
def test_check_refuses_a_wrong_value(space, small_job, keys, expected):
    line = space.failure(small_job | keys, verb="check", status=2)
    assert next(iter(keys)) in line
    assert expected in line
