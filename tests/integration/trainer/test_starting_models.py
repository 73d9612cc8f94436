"""What a .keras file holds is used as Keras uses it, or refused."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers, optimizers
from parity_cases import OPTIMIZERS

from tests.support.parity import ROWS, TRAIN, adam, normal, rmsprop, unsettle

JOB = {"train": TRAIN, "model": "start.keras", "inputs": "x", "targets": "y"}


@pytest.fixture
def data(space, random):
    keras.utils.set_random_seed(0)
    x = normal(random, ROWS, 5)
    space.write_data("train.h5", x=x, y=2 * x[:, :1])
    return x, 2 * x[:, :1]


def regressor(*stack, optimizer="sgd", loss="mse"):
    model = keras.Sequential([keras.Input((5,)), *stack, layers.Dense(1)])
    model.compile(optimizer, loss)
    return model


def fit(model, data):
    return model.fit(*data, batch_size=TRAIN["batch_size"], shuffle=False, verbose=0).history


def trained_from(space, model, **keys):
    model.save(space.path / "start.keras")
    space.train(JOB | keys, "--overwrite")
    return keras.saving.load_model(space.output / "model.keras")


def refusal_of(space, model):
    model.save(space.path / "start.keras")
    return space.failure(JOB, status=2)


def assert_same_weights(ours, theirs):
    for our, their in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(our, their, 1e-4, 2e-5)


@pytest.mark.parametrize("with_new_head", [False, True])
def test_a_model_that_was_never_called_keeps_its_trained_layers(space, data, random, with_new_head):
    base = regressor(layers.Dense(8, "tanh"), layers.BatchNormalization(), layers.PReLU())
    unsettle(base, random)
    base.trainable = False
    kept = base.layers[:-1] if with_new_head else base.layers
    model = keras.Sequential([*kept, layers.Dense(1, name="head")])
    model.compile("sgd", "mse")
    ours = trained_from(space, model)
    for our, their in zip(ours.layers, kept, strict=False):
        assert_same_weights(our, their)
    assert ours.layers[-1].get_weights()[0].any()


@pytest.mark.parametrize(
    "make_optimizer",
    [
        *OPTIMIZERS.values(),
        lambda: adam(amsgrad=True),
        lambda: rmsprop(momentum=0.5, centered=True),
        lambda: optimizers.SGD(optimizers.schedules.ExponentialDecay(0.1, 5, 0.1)),
    ],
)
def test_training_goes_on_from_the_optimizers_state(space, data, make_optimizer):
    frozen = layers.Dense(3, trainable=False)
    model = regressor(layers.Dense(4, "tanh"), frozen, optimizer=make_optimizer())
    fit(model, data)
    ours = trained_from(space, model)
    fit(model, data)
    assert_same_weights(ours, model)
    assert ours.optimizer.iterations.numpy() == model.optimizer.iterations.numpy() == 10


def test_a_rate_that_a_callback_lowered_stays_low(space, data):
    model = regressor(optimizer=adam())
    fit(model, data)
    model.optimizer.learning_rate = 1e-4
    ours = trained_from(space, model)
    fit(model, data)
    assert_same_weights(ours, model)


def test_the_jobs_own_optimizer_starts_afresh_as_after_compile(space, data):
    model = regressor(optimizer="adam")
    fit(model, data)
    ours = trained_from(space, model, optimizer="adam")
    model.compile("adam", "mse")
    fit(model, data)
    assert_same_weights(ours, model)


def test_the_resolved_job_goes_on_from_the_same_state(space, data):
    model = regressor(optimizer="adam")
    fit(model, data)
    trained_from(space, model)
    resolved = json.loads((space.output / "resolved_job.json").read_text())
    assert space.train(resolved | {"output": "again"})["history"] == space.history()


@pytest.mark.parametrize("thaws_another", [False, True])
def test_a_state_for_other_weights_is_not_used_and_that_is_said(space, data, thaws_another):
    model = regressor(layers.Dense(5), layers.Dense(3, trainable=False), optimizer="adam")
    fit(model, data)
    model.layers[0].trainable, model.layers[1].trainable = False, thaws_another
    model.save(space.path / "start.keras")
    assert "starts afresh" in space.train(JOB)["warnings"][0]


@pytest.mark.parametrize(
    "make_layer",
    [
        lambda: layers.Dense(3, None),
        lambda: layers.LSTM(3, activation=None),
        lambda: layers.LSTM(3, recurrent_activation=None),
        lambda: layers.GRU(3, reset_after=None),
        lambda: layers.Bidirectional(layers.GRU(3), merge_mode=None),
        lambda: layers.Softmax(axis=None),
        lambda: layers.ReLU(max_value=None),
        lambda: layers.BatchNormalization(center=None),
        lambda: layers.Dense(3, use_bias=None),
        lambda: layers.MaxPooling1D(2, strides=None),
    ],
)
def test_none_means_what_it_does_to_keras_or_is_refused(space, random, make_layer):
    x, y = normal(random, ROWS, 4, 2), normal(random, ROWS, 1)
    space.write_data("train.h5", x=x, y=y)
    sequence = keras.Input((4, 2))
    flat = layers.Flatten()(keras.tree.flatten(make_layer()(sequence))[0])
    model = keras.Model(sequence, layers.Dense(1)(flat))
    model.compile("sgd", "mse")
    model.save(space.path / "start.keras")
    result = space.run(JOB)
    if result.returncode != 0:
        assert "does not implement" in result.stderr or "is not implemented" in result.stderr
        return
    reloaded = keras.saving.load_model(space.path / "start.keras")
    fit(reloaded, (x, y))
    assert_same_weights(keras.saving.load_model(space.output / "model.keras"), reloaded)


def test_a_loss_without_a_reduction_is_not_taken_for_the_mean(space, data):
    model = regressor(loss=keras.losses.MeanSquaredError(reduction=None))
    assert '"reduction": null' in refusal_of(space, model)


def test_a_huber_loss_has_its_delta_or_is_asked_for_it(space, data):
    model = regressor(loss=keras.losses.Huber(delta=0.1))
    saved = json.loads(model.to_json())
    saved["compile_config"] = keras.saving.serialize_keras_object(model.get_compile_config())
    saved["compile_config"]["loss"]["config"].pop("delta", None)
    assert '"delta"' in space.failure(JOB | {"model": saved}, status=2)
    ours = trained_from(space, model, loss={"name": "huber", "delta": 0.1})
    fit(model, data)
    assert_same_weights(ours, model)


@pytest.mark.parametrize(
    ("ending", "loss"),
    [
        (lambda: [layers.Dense(4, "softmax")], "SparseCategoricalCrossentropy"),
        (lambda: [layers.Dense(4), layers.Softmax()], "CategoricalCrossentropy"),
        (lambda: [layers.Dense(4), layers.Activation("softmax")], "CategoricalCrossentropy"),
        (lambda: [layers.Dense(4, "sigmoid")], "BinaryCrossentropy"),
        (lambda: [layers.Dense(4), layers.Activation("sigmoid")], "BinaryCrossentropy"),
    ],
)
def test_a_saturated_output_learns_as_its_logits_do(space, random, ending, loss):
    x, classes = 100 * normal(random, ROWS, 5), random.integers(0, 4, ROWS).astype("int32")
    y = classes if loss.startswith("Sparse") else np.eye(4, dtype="float32")[classes]
    space.write_data("train.h5", x=x, y=y)
    model, logits = (
        keras.Sequential([keras.Input((5,)), *end]) for end in (ending(), [layers.Dense(4)])
    )
    logits.set_weights(model.get_weights())
    model.compile(optimizers.SGD(1e-4), getattr(keras.losses, loss)())
    logits.compile(optimizers.SGD(1e-4), getattr(keras.losses, loss)(from_logits=True))
    ours = trained_from(space, model)
    assert space.history()["loss"] == pytest.approx(fit(logits, (x, y))["loss"], rel=1e-4)
    assert_same_weights(ours, logits)
    scored = space.evaluate(JOB, "--on", space.path / "train.h5")["scores"]["loss"]
    assert scored == pytest.approx(logits.evaluate(x, y, verbose=0), rel=1e-4)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float16"])
def test_an_input_of_another_type_is_converted(space, random, dtype):
    x, y = random.integers(0, 256, (ROWS, 5)).astype(dtype), normal(random, ROWS, 1)
    space.write_data("train.h5", x=x, y=y)
    stack = [keras.Input((5,), dtype=dtype), layers.Rescaling(1 / 255), layers.Dense(1)]
    model = keras.Sequential(stack)
    model.compile("sgd", "mse")
    ours = trained_from(space, model)
    fit(model, (x, y))
    assert_same_weights(ours, model)
    assert ours.inputs[0].dtype == dtype


def test_a_sum_that_would_wrap_around_in_keras_is_refused(space, data):
    pixels = keras.Input((5,), dtype="uint8")
    model = keras.Model(pixels, layers.Dense(1)(layers.Add()([pixels, pixels])))
    model.compile("sgd", "mse")
    assert "would compute in its input's integers" in refusal_of(space, model)


def test_a_refusal_lists_all_that_is_missing_and_suggests_no_other_option(space, data):
    stack = [
        layers.Dense(4, "threshold", lora_rank=2),
        layers.SpectralNormalization(layers.Dense(4)),
        layers.Discretization([0.0]),
    ]
    line = refusal_of(space, regressor(*stack, optimizer="lion", loss="circle"))
    for named in ("lora_rank", "threshold", "SpectralNorm", "Discretization", "Lion", "circle"):
        assert named in line
    assert "Did you mean" not in line


@pytest.mark.parametrize("form", ["keras", "json", "h5", "SavedModel"])
def test_a_model_of_keras_2_is_known_for_what_it_is(space, data, form):
    entry = {"class_name": "InputLayer", "config": {"batch_input_shape": [None, 5]}}
    config = {"class_name": "Sequential", "config": {"layers": [entry]}}
    version, path = {"keras_version": "2.15.0"}, space.path / "old"
    if form == "keras":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("metadata.json", json.dumps(version))
            archive.writestr("config.json", json.dumps(config))
    elif form == "json":
        path.write_text(json.dumps(config | version))
    elif form == "h5":
        with h5py.File(path, "w") as file:
            file.attrs.update(version, model_config=json.dumps(config))
    else:
        path.mkdir()
        (path / "saved_model.pb").touch()
    line = space.failure(JOB | {"model": "old"}, status=2)
    assert "Keras 2" in line
    assert "Load it in Keras 3" in line
