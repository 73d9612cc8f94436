"""From the same weights and batches, the trainer and Keras end with the same model and history."""

import functools
import json

import keras
import numpy as np
import pytest
from keras import layers
from parity_cases import CASES

from tests.gpu import expected as kept_for_gpu_check
from tests.support.parity import ROWS, TRAIN, Case, adam, assert_parity

# Keras only warns when it can't load an optimizer's state or build a model.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def seed_keras():
    keras.utils.set_random_seed(0)


def assert_keras_scores_the_same(space, x, y):
    """Keras's forward pass over our file gives what our own validation did."""
    ours = keras.saving.load_model(space.output / "model.keras")
    scores = ours.evaluate(x, y, verbose=0, return_dict=True)
    last = {name[4:]: values[-1] for name, values in space.history().items() if "val_" in name}
    assert scores == pytest.approx(last, rel=1e-4)
    return ours


@pytest.mark.parametrize("name", CASES)
def test_the_same_steps_end_with_the_same_model(space, random, name, stoker_program):
    folder = kept_for_gpu_check.cache_in(stoker_program.parents[1]) / name
    assert_parity(space, CASES[name](random), functools.partial(kept_for_gpu_check.keep, folder))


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


def test_keras_loads_each_layer_written_by_hand_without_its_defaults(space, random):
    def layer(name, **config):
        return {"class_name": name, "config": config} if config else {"class_name": name}

    sequences = {"units": 2, "return_sequences": True}
    stack = [layer("InputLayer", shape=[None, 2]), layer("Rescaling", scale=2)]
    stack += [layer("LSTM", **sequences, dropout=0.1), layer("SpatialDropout1D", rate=0.1)]
    stack += [layer("Bidirectional", layer=layer("GRU", **sequences), trainable=False)]
    stack += [layer("Reshape", target_shape=[3, 2, 4]), layer("SpatialDropout2D", rate=0.1)]
    stack += [layer(name) for name in ("BatchNormalization", "PReLU", "Identity", "Flatten")]
    weights = {"kernel_initializer": layer("Orthogonal"), "kernel_regularizer": layer("L2")}
    stack += [layer("Dropout", rate=0.1), layer("Dense", units=1, bias_regularizer="l1", **weights)]
    x, y = random.normal(size=(16, 6, 2)), random.normal(size=16)
    space.write_data("train.h5", x=x, y=y)
    space.write_data("test.h5", x=x, y=y)
    job = {"train": TRAIN, "validation": {"files": "test.h5"}, "inputs": "x", "targets": "y"}
    rate = {"name": "cosine_decay", "initial_learning_rate": 1e-9, "decay_steps": 5}
    job |= {"loss": "huber", "optimizer": {"name": "sgd", "learning_rate": rate, "momentum": 1}}
    space.train(job | {"model": layer("Sequential", layers=stack)})
    ours = assert_keras_scores_the_same(space, x, y)

    kernel, recurrent_kernel, bias = ours.layers[1].get_weights()
    assert 0.5 < np.abs(kernel).max() / np.sqrt(6 / (2 + 8)) <= 1
    np.testing.assert_allclose(recurrent_kernel @ recurrent_kernel.T, np.eye(2), atol=1e-6)
    np.testing.assert_allclose(bias, [0, 0, 1, 1, 0, 0, 0, 0], atol=1e-6)
    assert np.linalg.norm(ours.layers[-1].get_weights()[0]) == pytest.approx(1)
    assert not ours.layers[3].trainable_weights


@pytest.mark.parametrize("name", ["lstm-rmsprop", "residual_net_with_batch_normalization-sgd"])
def test_a_resumed_run_has_the_same_bits_and_the_same_optimizer(space, random, name):
    case = CASES[name](random)
    dropped = layers.Dropout(0.2)(case.model.output)
    keras.Model(case.model.input, dropped).save(space.path / "start.keras")
    space.write_data("train.h5", **case.data)
    compiled = case.model.get_compile_config()
    job = {"train": TRAIN, "model": "start.keras", "inputs": "x", "targets": "y", "epochs": 2}
    job |= {"loss": compiled["loss"], "optimizer": compiled["optimizer"]}
    space.train(job)
    unbroken = space.results()
    space.train(job | {"epochs": 1}, "--overwrite")
    line = space.failure(job | {"optimizer": "adam"}, "--resume", status=2)
    assert '"optimizer" has changed' in line
    space.train(job, "--resume")
    assert space.results() == unbroken
