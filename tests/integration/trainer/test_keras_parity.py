"""From the same weights and batches, the trainer and Keras end with the same model and history."""

import json

import keras
import numpy as np
import pytest
from keras import layers
from parity_cases import CASES, ROWS, TRAIN, Case, adam

# Keras only warns when it can't load an optimizer's state or build a model.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def seed_keras():
    keras.utils.set_random_seed(0)


def assert_same_variables(ours, theirs):
    for our, their in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(our.numpy(), their.numpy(), 1e-4, 2e-5, err_msg=their.path)


def assert_parity(space, case):
    """Trains a compiled model both ways."""
    model, job = case.model, case.write_files(space.path)
    report = space.train(job)
    expected = case.fit_in_keras()
    history = space.history()
    assert history == report["history"]
    assert history.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(history[name], values, 1e-4, 1e-6, err_msg=name)

    ours = keras.saving.load_model(space.output / "model.keras")
    assert_same_variables(ours.weights, model.weights)
    assert_same_variables(ours.optimizer.variables, model.optimizer.variables)
    assert report["parameters"] == model.count_params()

    predicted = space.predict(job, "--on", space.path / "test.h5")
    for name, values in case.predictions_of(ours).items():
        np.testing.assert_allclose(predicted[name], values, 1e-4, 1e-5, err_msg=name)
    return report


def assert_keras_scores_the_same(space, x, y):
    """Keras's forward pass over our file gives what our own validation did."""
    ours = keras.saving.load_model(space.output / "model.keras")
    scores = ours.evaluate(x, y, verbose=0, return_dict=True)
    last = {name[4:]: values[-1] for name, values in space.history().items() if "val_" in name}
    assert scores == pytest.approx(last, rel=1e-4)
    return ours


@pytest.mark.parametrize("name", CASES)
def test_the_same_steps_end_with_the_same_model(space, random, name):
    assert_parity(space, CASES[name](random))


def test_early_stopping_restores_the_same_epoch(space, random):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3, activation="softmax")])
    model.compile(adam(), "categorical_crossentropy")
    data = {"x": random.normal(size=(ROWS, 4)), "y": np.eye(3)[random.integers(0, 3, ROWS)]}
    rule = {"patience": 2, "min_delta": 0.05, "restore_best_weights": True}
    stopping = keras.callbacks.EarlyStopping(**rule)
    job, options = {"early_stopping": rule}, {"callbacks": [stopping]}
    report = assert_parity(space, Case(model, data, job=job, fit=options, epochs=50))
    assert report["stopped_early"]
    assert report["saved_epoch"] == stopping.best_epoch + 1 == report["epochs"] - 2


def test_keras_finds_each_weight_of_a_model_written_by_hand_in_any_order(space, random):
    def dense(name, source):
        config = {"units": 3, "activation": "tanh"}
        return {"class_name": "Dense", "name": name, "config": config, "inbound_nodes": [[source]]}

    # Every kernel has one shape, so Keras would load them swapped without a complaint.
    entries = [dense("a", ["x", 0, 0]), dense("b", ["a", 0, 0]), dense("c", ["x", 0, 0])]
    entries += [dense("d", ["c", 0, 0]), dense("e", ["b", 1, 0]), dense("f", ["b", 0, 0])]
    entries[1]["inbound_nodes"].append([["d", 0, 0]])
    entries.append({"class_name": "InputLayer", "name": "x", "config": {"shape": [3]}})
    x, y = random.normal(size=(2, ROWS, 3))
    space.write_data("train.h5", x=x, y=y)
    space.write_data("test.h5", x=x, y=y)
    for _ in range(3):
        random.shuffle(entries)
        outputs = [[str(name), 0, 0] for name in random.permutation(["f", "c", "e"])]
        config = {"layers": entries, "input_layers": ["x", 0, 0], "output_layers": outputs}
        model = {"class_name": "Functional", "config": config}
        job = {"train": TRAIN, "validation": {"files": "test.h5"}, "model": model, "loss": "mse"}
        space.train(job | {"inputs": "x", "targets": ["y"] * 3}, "--overwrite")
        assert_keras_scores_the_same(space, x, [y] * 3)


@pytest.mark.parametrize("declared", [None, (None, 2), (10, 2)])
def test_the_json_of_a_model_whose_shape_the_data_may_decide(space, random, declared):
    stack = [layers.Conv1D(64, 3, kernel_initializer="he_normal"), layers.GlobalMaxPooling1D()]
    stack += [layers.Dense(50), layers.Dense(1)]
    model = keras.Sequential([keras.Input(declared), *stack] if declared else stack)
    (space.path / "model.json").write_text(model.to_json())
    x, y = random.normal(size=(ROWS, 10, 2)), random.normal(size=ROWS)
    space.write_data("train.h5", x=x, y=y)
    space.write_data("test.h5", x=x, y=y)
    job = {"train": TRAIN, "validation": {"files": "test.h5"}, "inputs": "x", "targets": "y"}
    job |= {"loss": "mse", "optimizer": {"name": "adam", "learning_rate": 0}}
    space.train(job | {"model": "model.json"})
    ours = assert_keras_scores_the_same(space, x, y)

    model(x)  # draws its weights, if it has none yet
    for our, their in zip(ours.get_weights()[:4], model.get_weights()[:4], strict=True):
        assert our.std() == pytest.approx(their.std(), rel=0.15)

    first = space.history()
    space.train(job | {"model": json.loads(model.to_json())}, "--overwrite")
    assert space.history() == first
    space.train(job | {"model": "model.json", "seed": 1}, "--overwrite")
    assert space.history() != first
