"""Each failure is one line that names the cause and the way out."""

import ctypes
import subprocess
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers


def has_nvidia_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def own_dropout(module):
    return type("Dropout", (layers.Dropout,), {"__module__": module})(0.5)


def spoil(space, name, dataset, index, value):
    with h5py.File(space.path / name, "r+") as file:
        file[dataset][index] = value


@pytest.mark.parametrize(
    ("make_layer", "named"),
    [
        (lambda: layers.Hashing(3), 'the layer "Hashing"'),
        (lambda: layers.Lambda(keras.ops.tanh), "as docs/wiring.md shows"),
        (lambda: layers.Conv1D(2, 3, lora_rank=1), '"lora_rank": 1'),
        (lambda: layers.Dense(3, activation="threshold"), 'the activation "threshold"'),
        (lambda: keras.Sequential([layers.Dense(3, lora_rank=1)]), '"lora_rank": 1'),
        (lambda: layers.Dense(3, layers.PReLU()), "put a layer after this one"),
        (lambda: layers.Dense(3, dtype="mixed_float16"), "does not compute in"),
        (lambda: own_dropout("__main__"), 'the layer "__main__.Dropout"'),
        (lambda: own_dropout("keras_layers"), 'the layer "keras_layers.Dropout"'),
    ],
)
def test_what_is_not_implemented_is_refused_before_data_is_opened(
    space, small_job, make_layer, named
):
    keras.Sequential([keras.Input((12, 2)), make_layer()]).save(space.path / "start.keras")
    job = small_job | {"model": "start.keras", "train": {"files": "absent.h5"}}
    line = space.failure(job, status=2)
    assert named in line
    assert "this model in Keras, fed by Loader.keras()" in line
    assert not space.output.exists()


@pytest.mark.parametrize(
    ("apply", "named"),
    [
        (keras.ops.average, 'the operation "keras.ops.Average"'),  # unlike the layer, of all values
        (lambda x: layers.Add()([x, keras.ops.ones((1, 12, 2))]), "is called with a constant"),
        (lambda x: layers.Dropout(0.5)(x, training=True), '"training": true'),
    ],
)
def test_a_call_that_is_not_implemented_is_refused(space, small_job, apply, named):
    sequence = keras.Input((12, 2))
    keras.Model(sequence, apply(layers.Dense(2)(sequence))).save(space.path / "start.keras")
    line = space.failure(small_job | {"model": "start.keras"}, status=2)
    assert named in line
    assert "Loader.keras()" in line


@pytest.mark.parametrize("module", ["__main__", "mine"])
def test_a_function_of_the_users_is_not_taken_for_that_of_keras(space, small_job, module):
    def huber(target, predicted):
        return keras.losses.huber(target, predicted, delta=0.1)

    huber.__module__ = module
    model = keras.Sequential([keras.Input((12, 2)), layers.Flatten(), layers.Dense(1)])
    model.compile("adam", huber)
    model.save(space.path / "start.keras")
    job = small_job | {"model": "start.keras", "loss": None, "metrics": []}
    assert f'the loss "{module}.huber"' in space.failure(job, status=2)


def test_a_share_of_the_data_is_warned_of_and_validation_stays_whole(space, small_job):
    job = small_job | {"train": small_job["train"] | {"rank": 1, "world_size": 2}}
    report = space.train(job)
    assert "one of 2 shares" in report["warnings"][0]
    whole = space.evaluate(job)["scores"]["loss"]
    assert report["history"]["val_loss"][-1] == pytest.approx(whole, rel=1e-6)


def test_a_compiled_optimizer_that_is_not_implemented_must_be_replaced(space, small_job):
    model = keras.Sequential([keras.Input((12, 2)), layers.Flatten(), layers.Dense(3)])
    model.compile("lion")
    model.save(space.path / "start.keras")
    job = small_job | {"model": "start.keras"}
    assert 'the optimizer "Lion"' in space.failure(job | {"optimizer": None}, status=2)
    assert space.train(job)["epochs"] == 2


@pytest.mark.parametrize(
    ("change", "status", "expected"),
    [
        ({"epoch": 3}, 2, 'Did you mean "epochs"?'),
        ({"checkpoint_every": 0}, 2, "a number of seconds above 0"),
        ({"model": "train.h5"}, 2, "not a Keras 3 model"),
        ({"inputs": ["image"]}, 2, 'not a field of "train". Its fields are "x"'),
        ({"inputs": ["y"]}, 2, 'the model\'s input "input_layer" takes (12, 2)'),
        ({"loss": "categorical_crossentropy"}, 2, 'use "sparse_categorical_crossentropy"'),
        ({"validation": {"batch_size": 8}}, 2, 'reads rows that "train" reads too'),
        ({"class_weight": {"3": 2}}, 2, "names the class 3, but the model's classes are 0 to 2"),
        ({"cpus": [1000]}, 2, '"cpus"'),
        ({"output": "train.h5/out"}, 1, "Not a directory"),
    ],
)
def test_a_wrong_job(space, small_job, change, status, expected):
    assert expected in space.failure(small_job | change, status=status)
    assert not space.output.exists()


def test_a_damaged_model_file(space, small_job):
    keras.Sequential([keras.Input((12, 2)), layers.Flatten(), layers.Dense(3)]).save(
        space.path / "whole.keras"
    )
    job = small_job | {"model": "start.keras"}
    (space.path / "start.keras").write_bytes((space.path / "whole.keras").read_bytes()[:2000])
    assert "cannot be read as an archive" in space.failure(job, status=2)
    with (
        zipfile.ZipFile(space.path / "whole.keras") as whole,
        zipfile.ZipFile(space.path / "start.keras", "w") as part,
    ):
        part.writestr("config.json", whole.read("config.json"))
    assert "has no model.weights.h5" in space.failure(job, status=2)


@pytest.mark.parametrize(
    ("name", "dataset", "value", "expected"),
    [
        ("train.h5", "x", np.nan, 'train.h5: "x" has NaN in row 37. Set "missing"'),
        ("test.h5", "x", -np.inf, 'the field "x" of "validation" holds -inf in row 37.'),
        ("train.h5", "y", 3, "holds 3 in row 37. The model has 3 classes"),
        ("train.h5", "y", -1, "holds -1 in row 37."),
    ],
)
def test_a_bad_value_is_named_with_its_row(space, small_job, name, dataset, value, expected):
    spoil(space, name, dataset, 37, value)
    assert expected in space.failure(small_job, status=1)
    assert list(space.output.iterdir()) == []


@pytest.mark.parametrize("batch_size", [32, 200])
@pytest.mark.parametrize("validation", [None, {"files": "test.h5"}])
def test_a_loss_that_overflows_keeps_the_last_good_checkpoint(
    space, small_job, batch_size, validation
):
    small_job["train"]["batch_size"] = batch_size
    small_job["validation"] = validation
    small_job["model"]["config"]["layers"][-1]["config"] = {"units": 1}
    job = small_job | {"loss": "mse", "metrics": []}
    space.train(job)
    before = space.results()
    reckless = {"epochs": 4, "optimizer": {"name": "adam", "learning_rate": 1e30}}
    line = space.failure(job | reckless, "--resume", status=1)
    assert "the loss became" in line
    assert "The checkpoint of epoch 2 is kept." in line
    assert space.results() == before


@pytest.mark.skipif(has_nvidia_driver(), reason="this machine has NVIDIA's driver")
def test_without_a_gpu_auto_takes_the_cpu_and_cuda_says_what_is_missing(space, small_job):
    line = space.failure(small_job | {"device": "cuda"}, status=1)
    assert "driver is missing" in line or "this build has no CUDA back end" in line
    report = space.train(small_job | {"device": "auto"})
    assert (report["device"], report["warnings"]) == ("cpu", [])


@pytest.mark.skipif(has_nvidia_driver(), reason="this machine has NVIDIA's driver")
def test_without_a_gpu_its_check_fails_before_it_builds(examples):
    result = subprocess.run([examples.parent / "scripts/gpu-check"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert "there is no GPU here" in result.stderr


def test_a_wrong_call(space, small_job, stoker_program):
    assert "--help" in space.failure(small_job, "--resume", "--overwrite", status=2)
    assert "--fast" in space.failure(small_job, "--fast", status=2)
    usage = subprocess.check_output([stoker_program, "train", "--help"], text=True)
    assert "stoker train [OPTIONS] JOB" in usage


def test_axes_in_another_order_are_not_to_be_mended_by_shape(space, small_job):
    small_job["model"]["config"]["layers"][0]["config"]["batch_shape"] = [None, 2, 12]
    small_job["model"]["config"]["layers"].pop(1)
    assert "Permute" in space.failure(small_job, status=2)


def test_lr_is_taken_for_a_slip(space, small_job):
    line = space.failure(small_job | {"optimizer": {"name": "adam", "lr": 0.1}}, status=2)
    assert 'Did you mean "learning_rate"?' in line
