"""What no parity case shows of operations, nested models, masks and recurrent layers."""

import io
import json
import re
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers, ops

from tests.models.cases import nesting
from tests.support.parity import TRAIN, normal
from tests.support.workspace import ROOT

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:.*will therefore destroy the mask"
)

JOB = {"train": TRAIN, "model": "start.keras", "inputs": "x", "targets": "y", "loss": "mse"}
STILL = JOB | {"optimizer": {"name": "sgd", "learning_rate": 0}}


def predictions(space, x, y, job=STILL):
    space.write_data("train.h5", x=x, y=y)
    space.train(job, "--overwrite")
    space.write_data("new.h5", x=x)
    datasets = space.predict(job, "--on", space.path / "new.h5")
    (name,) = datasets.keys() - {"indices"}
    return datasets[name]


def assert_keras_predicts(space, x, predicted):
    ours = keras.saving.load_model(space.output / "model.keras")
    np.testing.assert_allclose(predicted, ours.predict(x, verbose=0), 1e-4, 1e-5)
    return ours


def test_slices_run_backwards_as_in_numpy(space, random):
    """Keras on PyTorch has no negative steps."""
    keys = np.s_[:, ::-1], np.s_[:, 5:1:-2], np.s_[:, -2:-20:-3], np.s_[:, 30::-4], np.s_[:, :2:-1]
    x = keras.Input((7,))
    same = layers.Dense(7, kernel_initializer="identity")(x)
    keras.Model(x, ops.concatenate([same[key] for key in keys], 1)).save(space.path / "start.keras")
    values = normal(random, 3, 7)
    expected = np.concatenate([values[key] for key in keys], 1)
    np.testing.assert_array_equal(predictions(space, values, expected), expected)


def test_an_operation_may_work_across_the_batch(space, random):
    x = keras.Input((3,))
    same = layers.Dense(3, kernel_initializer="identity")(x)
    keras.Model(x, same - ops.mean(same, 0) + ops.max(same)).save(space.path / "start.keras")
    values = normal(random, 5, 3)
    expected = values - values.mean(0) + values.max()
    np.testing.assert_allclose(predictions(space, values, expected), expected, 1e-5, 1e-6)


def test_an_id_that_no_float_holds_has_a_row_of_its_own(space):
    last = 2**24 + 1
    table = {"input_dim": last + 1, "output_dim": 1, "embeddings_initializer": "zeros"}
    stack = [{"class_name": "InputLayer", "config": {"shape": [1], "dtype": "int32"}}]
    stack += [{"class_name": "Reshape", "config": {"target_shape": []}}]
    stack += [{"class_name": "Embedding", "config": table}]
    job = JOB | {"model": {"class_name": "Sequential", "config": {"layers": stack}}}
    job["optimizer"] = {"name": "sgd", "learning_rate": 1}
    predicted = predictions(space, np.array([last - 1, last]), np.array([1.0, 2.0]), job)
    np.testing.assert_array_equal(predicted, [[1], [2]])


@pytest.mark.parametrize(
    "large", [[2**24 + 1, 0, 0], [2**23 + 1, 2**23, -(2**23)], [0, 0, 2**23]], ids=str
)
def test_integers_that_a_float_would_round_stop_the_job(space, large):
    """As an operand, on the way to a sum, and as a result."""
    x = keras.Input((3,), dtype="int32")
    total = 2 * ops.sum(x, 1, keepdims=True)
    keras.Model(x, layers.Dense(1, kernel_initializer="ones")(total)).save(
        space.path / "start.keras"
    )
    small = np.array([[2**23 - 2, -1, 0]])
    np.testing.assert_array_equal(predictions(space, small, np.zeros(1)), [[2**24 - 6]])
    space.write_data("train.h5", x=[large], y=np.zeros(1))
    assert "too large for float32" in space.failure(STILL, "--overwrite", status=1)


def test_a_number_leaves_bytes_as_bytes_which_would_wrap_around(space):
    x = keras.Input((3,), dtype="uint8")
    keras.Model(x, layers.Dense(1)(ops.maximum(x, 100) + 200)).save(space.path / "start.keras")
    assert "would compute in its input's integers" in space.failure(JOB, status=2)


def test_our_file_has_what_an_older_keras_needs(space, random):
    """Its operations take no name unless they saved one, and 3.4 opens the model's own group."""
    x = keras.Input((3,))
    model = json.loads(keras.Model(x, ops.mean(layers.Dense(2)(x), 1, True)).to_json())
    config = model["config"]["layers"][-1]["config"]
    del config["name"]
    predictions(space, normal(random, 2, 3), normal(random, 2, 1), JOB | {"model": model})
    with zipfile.ZipFile(space.output / "model.keras") as ours:
        assert json.loads(ours.read("config.json"))["config"]["layers"][-1]["config"] == config
        with h5py.File(io.BytesIO(ours.read("model.weights.h5"))) as weights:
            assert len(weights["vars"]) == 0


def test_an_array_as_an_initializer_needs_a_keras_file(space):
    table = layers.Embedding(2, 2, keras.initializers.Constant(np.eye(2)))
    job = JOB | {"model": keras.Sequential([keras.Input((1,)), table]).to_json()}
    assert "start from a .keras file" in space.failure(job, status=2)


def test_a_shared_layer_is_not_taken_for_its_namesake(space, random):
    """No parity case, since Keras on PyTorch trains this one unlike on JAX and TensorFlow."""
    own, shared = layers.Dense(3, name="same"), layers.Dense(3, name="same")
    model = nesting.functional(
        (3,), nesting.functional((3,), own), shared, nesting.functional((3,), shared)
    )
    model.save(space.path / "start.keras")
    x = normal(random, 4, 3)
    np.testing.assert_allclose(predictions(space, x, x), model.predict(x, verbose=0), 1e-4, 1e-5)


def test_our_file_of_shared_layers_is_a_start_like_any_other(space, random):
    case = nesting.layers_and_models_shared_between_models(random)
    job = case.write_files(space.path)
    space.train(job | {"epochs": 2})
    unbroken = keras.saving.load_model(space.output / "model.keras").get_weights()
    space.train(job, "--overwrite")
    (space.output / "model.keras").replace(space.path / "start.keras")
    space.train(job, "--overwrite")
    continued = keras.saving.load_model(space.output / "model.keras").get_weights()
    for first, second in zip(unbroken, continued, strict=True):
        np.testing.assert_allclose(first, second, 1e-4, 1e-6)


def test_a_pinned_call_leaves_later_layers_training_and_stays_pinned(space, random):
    x = keras.Input((3,))
    pinned, free = layers.BatchNormalization(), layers.BatchNormalization()
    y = free(layers.Dropout(0.5)(pinned(x, training=False), training=False))
    keras.Model(x, y).save(space.path / "start.keras")
    values = 1 + normal(random, 16, 3)
    space.write_data("train.h5", x=values, y=values)
    for rounds in (1, 2):
        space.train(STILL, "--overwrite")
        (space.output / "model.keras").replace(space.path / "start.keras")
        ours = keras.saving.load_model(space.path / "start.keras")
        np.testing.assert_array_equal(ours.get_layer(pinned.name).get_weights()[2], 0)
        expected = (1 - 0.99**rounds) * values.mean(0) / np.sqrt(1.001)
        np.testing.assert_allclose(ours.get_layer(free.name).get_weights()[2], expected, 1e-4)


def test_a_pinned_dropout_in_json_is_refused_unless_an_older_keras_wrote_it(space):
    x = keras.Input((64,))
    scaled = layers.Dense(64, kernel_initializer="identity")(x)
    model = json.loads(keras.Model(x, layers.Dropout(0.5)(scaled, training=False)).to_json())
    space.write_data("train.h5", x=np.ones((16, 64), "f4"), y=np.ones((16, 64), "f4"))
    assert "JSON has no version" in space.failure(STILL | {"model": model}, status=2)
    del model["config"]["layers"][0]["config"]["optional"]
    assert space.train(STILL | {"model": model})["history"]["loss"] == [pytest.approx(1)]


def test_recurrent_layers_pass_a_mask_on_in_a_file_from_before_keras_3_16(space, random):
    stack = [layers.Masking(), layers.GRU(2, return_sequences=True)]
    stack += [layers.TimeDistributed(layers.Dense(2)), layers.LSTM(2)]
    keras.Sequential([keras.Input((4, 3)), *stack]).save(space.path / "new.keras")
    with (
        zipfile.ZipFile(space.path / "new.keras") as new,
        zipfile.ZipFile(space.path / "start.keras", "w") as old,
    ):
        old.writestr("metadata.json", json.dumps({"keras_version": "3.15.1"}))
        for name in ("config.json", "model.weights.h5"):
            old.writestr(name, new.read(name))
    values = normal(random, 5, 4, 3)
    values[:, 2:] = 0
    unpadded = values[:, :2]
    for layer in stack:
        unpadded = layer(unpadded)
    expected = ops.convert_to_numpy(unpadded)
    np.testing.assert_allclose(predictions(space, values, expected), expected, 1e-4, 1e-6)
    (space.output / "model.keras").replace(space.path / "start.keras")
    np.testing.assert_allclose(predictions(space, values, expected), expected, 1e-4, 1e-6)


@pytest.mark.parametrize("make", [layers.LSTM, layers.GRU, layers.SimpleRNN])
def test_dropout_in_a_cell_draws_for_each_gate_and_once_for_all_steps(space, random, make):
    """After one step on one sample, a kernel's rows have moved unless they were dropped."""
    units = 64
    cell = make(units, dropout=0.25, recurrent_dropout=0.5)
    model = keras.Sequential([keras.Input((4, units)), cell])
    model.save(space.path / "start.keras")
    space.write_data("train.h5", x=0.3 * normal(random, 1, 4, units), y=normal(random, 1, units))
    space.train(JOB | {"optimizer": {"name": "sgd", "learning_rate": 10}})
    trained = keras.saving.load_model(space.output / "model.keras").get_weights()
    for before, after, rate in zip(model.get_weights(), trained, (0.25, 0.5), strict=False):
        dropped = (before == after).reshape(units, -1, units).all(-1).T
        assert dropped.mean() == pytest.approx(rate, abs=0.2)
        assert len(np.unique(dropped, axis=0)) == len(dropped)


def test_dropout_in_attention_drops_shares_after_the_softmax(space):
    """All steps are alike, so each output is the sum of the shares that were kept."""
    x = keras.Input((32, 1))
    options = {"use_bias": False, "kernel_initializer": "ones"}
    y = layers.MultiHeadAttention(1, 1, dropout=0.5, **options)(x, x)
    keras.Model(x, y).save(space.path / "start.keras")
    space.write_data("train.h5", x=np.ones((64, 32, 1)), y=np.ones((64, 32, 1)))
    assert space.train(STILL)["history"]["loss"] == [pytest.approx(1 / 32, rel=0.2)]


def test_projections_start_as_wide_as_those_of_keras(space, random):
    x = keras.Input((2, 48))
    y = layers.MultiHeadAttention(8, 12, 4, kernel_initializer="he_normal")(x, x)
    model = keras.Model(x, layers.EinsumDense("abc,cde->abde", (2, 6, 5))(y))
    values = normal(random, 3, 2, 48)
    job = STILL | {"model": model.to_json()}
    predicted = predictions(space, values, normal(random, 3, 2, 6, 5), job)
    ours = assert_keras_predicts(space, values, predicted)
    for our, their in zip(ours.get_weights(), model.get_weights(), strict=True):
        assert our.std() == pytest.approx(their.std(), rel=0.15)


def test_keras_loads_wiring_written_by_hand_without_its_defaults(space, random):
    def layer(name, **config):
        return {"class_name": name, "config": config} if config else {"class_name": name}

    def operation(name, **config):
        return layer(name, **config) | {"module": "keras.ops"}

    cells = layer("StackedRNNCells", cells=[layer("GRUCell", units=2), layer("LSTMCell", units=2)])
    frozen = [layer("Dense", units=2), layer("SpatialDropout1D", rate=0.1)]
    steps = [
        (layer("Embedding", input_dim=5, output_dim=2), 1),
        (layer("Sequential", layers=frozen, trainable=False), 1),
        (layer("MultiHeadAttention", num_heads=1, key_dim=2), 2),
        (layer("Attention"), 2),
        (layer("RNN", cell=cells, return_sequences=True), 1),
        (layer("TimeDistributed", layer=layer("Sequential", layers=[layer("Dense", units=2)])), 1),
        (operation("Multiply"), 2),
        (operation("Concatenate", axis=1), 2),
        (operation("Gelu"), 1),
        (layer("Masking"), 1),
        (layer("SimpleRNN", units=2), 1),
    ]
    entries = [layer("InputLayer", shape=[3]) | {"name": "0"}]
    for entry, inputs in steps:
        call = [[entries[-1]["name"], 0, 0]] * inputs
        entries.append(entry | {"name": str(len(entries)), "inbound_nodes": [call]})
    ports = {"input_layers": ["0", 0, 0], "output_layers": [entries[-1]["name"], 0, 0]}
    job = JOB | {"model": layer("Functional", layers=entries, **ports), "epochs": 30}
    ids = random.integers(0, 5, (8, 3))
    ours = assert_keras_predicts(space, ids, predictions(space, ids, normal(random, 8, 2), job))
    assert not ours.get_layer("2").trainable_weights


def test_the_manual_s_models_train(space, random):
    page = (ROOT / "docs/wiring.md").read_text()
    names = {"keras": keras}
    exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), names)
    models = [model for model in names.values() if isinstance(model, keras.Model)]
    assert len(models) >= 5
    for model in models:
        x, y = (normal(random, 4, *port.shape[1:]) for port in (model.inputs[0], model.outputs[0]))
        assert_keras_predicts(space, x, predictions(space, x, y, JOB | {"model": model.to_json()}))
