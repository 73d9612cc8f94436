"""From the same weights and batches, the trainer and Keras end with the same model and history."""

import json

import keras
import numpy as np
import pytest
from keras import layers

ROWS = 40
BATCH = 16  # leaves a short last batch
TRAIN = {"files": "train.h5", "batch_size": BATCH, "shuffle": False}

# Keras only warns when it can't load an optimizer's state or build a model.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def seed_keras():
    keras.utils.set_random_seed(0)


def adam():
    # A larger epsilon keeps Adam from blowing up the rounding in a gradient that is nearly zero.
    return keras.optimizers.Adam(0.01, beta_1=0.8, beta_2=0.99, epsilon=1e-4)


def assert_same_variables(ours, theirs):
    for our, their in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(our.numpy(), their.numpy(), 1e-4, 2e-5, err_msg=their.path)


def assert_parity(space, model, data, inputs, targets, job=None, epochs=2, callbacks=()):
    """Trains a compiled model both ways. `inputs` and `targets` are nests of keys of `data`."""
    held_out = {name: values[::-1][:20] for name, values in data.items()}
    space.write_data("train.h5", **data)
    space.write_data("test.h5", **held_out)
    model.save(space.path / "start.keras")
    streams = {"train": TRAIN, "validation": {"files": "test.h5"}}
    keys = {"model": "start.keras", "inputs": inputs, "targets": targets, "epochs": epochs}
    report = space.train(streams | keys | (job or {}))

    def pick(source):
        return keras.tree.map_structure(source.get, (inputs, targets))

    expected = model.fit(
        *pick(data),
        batch_size=BATCH,
        epochs=epochs,
        shuffle=False,
        validation_data=pick(held_out),
        callbacks=list(callbacks),
        verbose=0,
    ).history
    history = space.history()
    assert history == report["history"]
    assert history.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(history[name], values, 1e-4, 1e-6, err_msg=name)

    ours = keras.saving.load_model(space.output / "model.keras")
    assert_same_variables(ours.weights, model.weights)
    assert_same_variables(ours.optimizer.variables, model.optimizer.variables)
    assert report["parameters"] == model.count_params()
    return ours, report


def assert_keras_scores_the_same(space, x, y):
    """Keras's forward pass over our file gives what our own validation did."""
    ours = keras.saving.load_model(space.output / "model.keras")
    scores = ours.evaluate(x, y, verbose=0, return_dict=True)
    last = {name[4:]: values[-1] for name, values in space.history().items() if "val_" in name}
    assert scores == pytest.approx(last, rel=1e-4)
    return ours


def test_an_image_classifier_on_bytes_without_a_channel_axis(space, random):
    model = keras.Sequential(
        [
            keras.Input((12, 11, 1)),
            layers.Conv2D(5, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(6, (2, 3), activation="relu"),
            layers.Flatten(),
            layers.Dense(8, activation="relu"),
            layers.Dense(4, activation="softmax"),
        ]
    )
    model.compile(adam(), "sparse_categorical_crossentropy", metrics=["accuracy"])
    data = {
        "x": random.integers(0, 4, (ROWS, 12, 11), "uint8"),
        "y": random.integers(0, 4, ROWS, "int64"),
    }
    ours, _ = assert_parity(space, model, data, "x", "y")
    np.testing.assert_allclose(ours(data["x"]), model(data["x"]), atol=1e-4)
    assert_keras_scores_the_same(space, data["x"][::-1][:20], data["y"][::-1][:20])


def test_five_inputs_and_two_outputs_with_the_jobs_own_settings(space, random):
    inputs = [keras.Input((30, 4)) for _ in range(5)]
    branches = [layers.MaxPooling1D(3)(layers.Conv1D(3, 4, activation="relu")(x)) for x in inputs]
    joined = layers.Concatenate()([layers.GlobalAveragePooling1D()(x) for x in branches])
    main = layers.Dense(1, name="main")(layers.Dense(6, activation="tanh")(joined))
    model = keras.Model(inputs, [main, layers.Dense(1, name="auxiliary")(joined)])
    model.compile("adam", ["mse", "mse"], loss_weights=[1, 0.3], metrics=[["mae"], ["mae"]])
    names = [f"x{i}" for i in range(5)]
    data = {name: random.normal(size=(ROWS, 30, 4)).astype("float32") for name in names}
    data["y"] = random.normal(size=ROWS)
    job = {"loss": "mse", "loss_weights": [1, 0.3], "optimizer": "adam", "metrics": ["mae"]}
    assert_parity(space, model, data, names, ["y", "y"], job)


def test_strides_padding_and_dilation_in_two_dimensions(space, random):
    image = keras.Input((13, 10, 3))
    x = layers.Conv2D(4, (4, 3), strides=2, padding="same", use_bias=False)(image)
    x = layers.Conv2D(18, 2, dilation_rate=(2, 3), padding="same", activation="tanh")(x)
    x = layers.MaxPooling2D(2, strides=1, padding="same")(x)
    x = layers.AveragePooling2D((2, 3), padding="same")(x)
    pooled = [
        layers.GlobalMaxPooling2D(keepdims=True)(x),
        layers.GlobalAveragePooling2D(keepdims=True)(x),
    ]
    logits = layers.Dense(3)(layers.Flatten()(layers.Concatenate(axis=1)(pooled)))
    model = keras.Model(image, logits)
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    model.compile(adam(), loss, metrics=["acc", keras.metrics.CategoricalAccuracy(name="hits")])
    data = {
        "x": random.normal(size=(ROWS, 13, 10, 3)).astype("float16"),
        "y": np.eye(3, dtype=bool)[random.integers(0, 3, ROWS)],
    }
    assert_parity(space, model, data, "x", "y")


def test_shared_and_frozen_layers_with_named_inputs_and_outputs(space, random):
    left, right = keras.Input((15, 2), name="left"), keras.Input((15, 2), name="right")
    shared = layers.Conv1D(4, 3, dilation_rate=2, padding="causal", activation="relu")
    frozen = layers.Dense(4, trainable=False, kernel_initializer="orthogonal")
    x = layers.Concatenate()([shared(left), frozen(shared(right))])
    steps = layers.Conv1D(3, 2, strides=2, padding="same", activation="softmax", name="s")(x)
    x = layers.GlobalMaxPooling1D()(layers.AveragePooling1D(2)(x))
    flag = layers.Dense(1, activation="sigmoid", name="f")(x)
    model = keras.Model({"right": right, "left": left}, {"steps": steps, "flag": flag})
    model.compile(
        adam(),
        {"steps": "sparse_categorical_crossentropy", "flag": "binary_crossentropy"},
        loss_weights={"steps": 0.5, "flag": 2},
        metrics={"steps": ["accuracy"], "flag": ["accuracy", "mse"]},
    )
    data = {
        "a": random.normal(size=(ROWS, 15, 2)).astype("float32"),
        "b": random.integers(-2, 3, (ROWS, 15, 2), "int16"),
        "classes": random.integers(0, 3, (ROWS, 8), "uint8"),
        "yes": random.integers(0, 2, (ROWS, 1), "int32"),
    }
    assert_parity(
        space, model, data, {"left": "a", "right": "b"}, {"steps": "classes", "flag": "yes"}
    )


def test_every_activation(space, random):
    names = "linear relu leaky_relu relu6 elu selu gelu silu sigmoid tanh softplus softsign"
    activations = [layers.Activation(name) for name in [*names.split(), "exponential", "softmax"]]
    activations += [layers.ReLU(), layers.ReLU(6), layers.ReLU(negative_slope=0.1)]
    activations += [layers.LeakyReLU(), layers.ELU(0.5), layers.Softmax()]
    features = keras.Input((5,))
    joined = layers.Concatenate()([f(layers.Dense(3)(features)) for f in activations])
    model = keras.Model(features, [layers.Dense(2, name=name)(joined) for name in "ab"])
    model.compile(adam(), [keras.losses.BinaryCrossentropy(from_logits=True), "mae"])
    data = {"x": 2 * random.normal(size=(ROWS, 5)), "y": random.random((ROWS, 2))}
    assert_parity(space, model, data, "x", ["y", "y"])


def test_early_stopping_restores_the_same_epoch(space, random):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3, activation="softmax")])
    model.compile(adam(), "categorical_crossentropy")
    data = {"x": random.normal(size=(ROWS, 4)), "y": np.eye(3)[random.integers(0, 3, ROWS)]}
    rule = {"patience": 2, "min_delta": 0.05, "restore_best_weights": True}
    stopping = keras.callbacks.EarlyStopping(**rule)
    _, report = assert_parity(
        space, model, data, "x", "y", {"early_stopping": rule}, epochs=50, callbacks=[stopping]
    )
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
