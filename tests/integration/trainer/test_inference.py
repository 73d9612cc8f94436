"""The test stream, `stoker evaluate` and `stoker predict`, against Keras."""

import json
import os
import subprocess
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers

from tests.support.disks import faulty_disk
from tests.support.processes import PATIENCE, started


def trained_model(space):
    return keras.saving.load_model(space.output / "model.keras")


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_keras_predicts_and_scores_what_stoker_does(space, random):
    image, extra = keras.Input((6, 2), name="image"), keras.Input((3,), name="extra")
    steps = layers.Conv1D(2, 3, activation="tanh", name="steps")(image)
    joined = layers.Concatenate()([layers.Flatten()(steps), extra])
    model = keras.Model([image, extra], [layers.Dense(3, "softmax", name="indices")(joined), steps])
    losses = ["sparse_categorical_crossentropy", "mse"]
    model.compile(keras.optimizers.Adam(0.1), losses, metrics=[["accuracy"], ["mae"]])
    model.save(space.path / "start.keras")
    data = {
        "a": random.normal(50, 10, (150, 6, 2)),
        "b": random.integers(0, 3, (150, 3), "uint8"),
        "label": random.integers(0, 3, 150),
        "next": random.normal(size=(150, 4, 2)),
    }
    space.write_data("data.h5", **data)
    fields = {name: name for name in data} | {"a": {"normalize": "standard"}}
    job = {
        "train": {"files": "data.h5", "fields": fields, "split": [0, 0.6], "split_seed": 3},
        "validation": {"split": [0.6, 0.7]},
        "test": {"split": [0.7, 1], "shuffle": True, "batch_size": 7},
        "model": "start.keras",
        "inputs": ["a", "b"],
        "targets": ["label", "next"],
        "epochs": 30,
        "early_stopping": {"patience": 2, "restore_best_weights": True},
    }
    report = space.train(job)
    assert report["saved_epoch"] < report["epochs"]
    (space.path / "start.keras").unlink()

    written = space.predict(job)
    rows = written["indices"]
    assert (rows.dtype, len(rows)) == (np.int64, 45)
    assert np.all(np.diff(rows) > 0)
    others = np.union1d(rows, space.predict(job, "--on", "validation")["indices"])
    training = np.delete(data["a"], others, axis=0)
    assert len(training) == 90
    inputs = [(data["a"][rows] - training.mean((0, 1))) / training.std((0, 1)), data["b"][rows]]
    model = trained_model(space)
    assert sorted(written) == ["indices", "indices_", "indices__target", "steps", "steps_target"]
    for name, expected in zip(("indices_", "steps"), model.predict(inputs, verbose=0), strict=True):
        assert written[name].dtype == np.float32
        assert_close(written[name], expected)

    targets = [data["label"][rows], data["next"][rows]]
    for name, values in zip(("indices__target", "steps_target"), targets, strict=True):
        assert_close(written[name], values)
    expected = model.evaluate(inputs, targets, batch_size=45, return_dict=True, verbose=0)
    evaluated = space.evaluate(job)
    assert (evaluated["on"], evaluated["samples"]) == ("test", 45)
    assert evaluated["scores"] == pytest.approx(expected, rel=1e-4)
    assert report["test"] == evaluated["scores"]
    assert json.loads((space.output / "test_scores.json").read_text()) == report["test"]
    validated = space.evaluate(job, "--on", "validation")["scores"]
    assert validated["loss"] == report["history"]["val_loss"][report["saved_epoch"] - 1]


def test_a_new_file_needs_no_targets_and_takes_the_training_statistics(space, small_job, random):
    with h5py.File(space.path / "train.h5") as file:
        training = file["x"][:].astype("float64")
        space.write_data("labels.h5", y=file["y"][:])
    fields = {"x": {"normalize": "standard"}, "y": {"files": "labels.h5"}}
    train = {"files": "train.h5", "fields": fields, "rows": list(range(100))}
    job = small_job | {"train": train, "validation": None}
    space.train(job)
    for name in ("train.h5", "labels.h5"):
        (space.path / name).unlink()

    (space.path / "new").mkdir()
    x = random.normal(3, 2, (70, 12, 2))
    space.write_data("new/0.h5", x=x[:50], unrelated=[1, 2])
    space.write_data("new/1.h5", x=x[50:])
    written = space.predict(job, "--on", "*.h5", cwd=space.path / "new")
    assert written.pop("indices").tolist() == list(range(70))
    scaled = (x - training[:100].mean((0, 1))) / training[:100].std((0, 1))
    assert_close(*written.values(), trained_model(space).predict(scaled, verbose=0))

    unlabelled = job | {"test": {"files": "new/*.h5", "fields": {"x": fields["x"]}}}
    np.testing.assert_array_equal(*written.values(), space.predict(unlabelled)[next(iter(written))])
    assert '"targets" names "y"' in space.failure(unlabelled, verb="evaluate", status=2)


def test_windows_are_predicted_by_their_first_rows_within_groups(space, random):
    wave, station = random.normal(size=(40, 1)), np.repeat([0, 1], 20)
    for name in ("train.h5", "new.h5"):
        space.write_data(name, wave=wave, station=station)
    fields = {
        "x": {"dataset": "wave", "steps": [0, 3]},
        "y": {"dataset": "wave", "steps": [3, 4], "shape": [1]},
        "where": "station",
    }
    stack = [{"class_name": "Flatten"}, {"class_name": "Dense", "config": {"units": 1}}]
    job = {
        "train": {"files": "train.h5", "fields": fields, "window": {"length": 4}, "group": "where"},
        "model": {"class_name": "Sequential", "config": {"layers": stack}},
        "inputs": "x",
        "targets": "y",
        "loss": "mse",
    }
    space.train(job)
    written = space.predict(job, "--on", space.path / "new.h5")
    rows = written.pop("indices")
    assert rows.tolist() == [*range(17), *range(20, 37)]
    windows = np.stack([wave[row : row + 3] for row in rows])
    (target,) = (name for name in written if name.endswith("_target"))
    assert_close(written.pop(target), wave[rows + 3])
    assert_close(*written.values(), trained_model(space).predict(windows, verbose=0))


def test_predictions_are_not_held_in_memory(space, random):
    width, rows = 16384, 4096
    space.write_data("train.h5", x=np.ones((2, 1)), y=np.ones((2, width)))
    space.write_data("new.h5", x=(x := random.normal(size=(rows, 1))))
    stack = [{"class_name": "Dense", "config": {"units": width, "name": "wide"}}]
    model = {"class_name": "Sequential", "config": {"layers": stack}}
    job = {"train": {"files": "train.h5"}, "model": model, "loss": "mse"}
    job |= {"inputs": "x", "targets": "y"}
    space.train(job)
    path = space.path / "wide.h5"
    command = space.command(job, "--on", space.path / "new.h5", "-o", path, verb="predict")
    # From a small parent, since a child's peak starts at its parent's.
    measure = "import resource, subprocess, sys; subprocess.check_call(sys.argv[1:]); "
    measure += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    said = subprocess.check_output([sys.executable, "-c", measure, *command], text=True)
    assert "indices (4096" in said
    assert int(said.split()[-1]) * 1024 < path.stat().st_size / 2
    kernel, bias = trained_model(space).get_weights()
    with h5py.File(path) as file:
        assert_close(file["wide"][::91], x[::91] @ kernel + bias)
    path.unlink()  # pytest keeps its directories


def test_a_file_is_replaced_only_when_asked_and_a_source_never(space, small_job):
    def refusal(name, *flags):
        path = space.path / name
        before = path.read_bytes()
        line = space.failure(small_job, "-o", path, *flags, verb="predict", status=2)
        assert path.read_bytes() == before
        return line

    space.train(small_job)
    (space.path / "mine.h5").write_text("precious")
    assert "--overwrite" in refusal("mine.h5")
    for name in ("train.h5", "test.h5", "job.json", "out/model.keras"):
        assert "one of the job's own files" in refusal(name, "--overwrite")
    (space.path / "new.h5").write_bytes((space.path / "test.h5").read_bytes())
    small_job["test"] = {"files": "mi*.h5"}
    for name in ("test.h5", "mine.h5"):
        assert "the job's own files" in refusal(name, "--overwrite", "--on", space.path / "new.h5")


def test_data_behind_a_glob_and_a_link_is_never_replaced(space, small_job):
    space.train(small_job)
    (space.path / "run[1]").mkdir()
    (space.path / "run[1]/link.h5").symlink_to(kept := space.path / "kept.h5")
    kept.write_text("precious")
    flags = ("-o", kept, "--overwrite", "--on", "validation")
    job = small_job | {"test": {"files": "run[1]/*.h5"}}
    assert "the job's own files" in space.failure(job, *flags, verb="predict", status=2)


def link_to(file, name, source):
    file[name] = h5py.ExternalLink(source.file.filename, source.name)


def map_onto(file, name, source):
    layout = h5py.VirtualLayout(source.shape, source.dtype)
    layout[...] = h5py.VirtualSource(source)
    file.create_virtual_dataset(name, layout)


def store_outside(file, name, source):
    place = (source.file.filename, source.id.get_offset(), source.nbytes)
    file.create_dataset(name, source.shape, source.dtype, external=[place])


@pytest.mark.parametrize("refer", [link_to, map_onto, store_outside])
def test_data_that_only_another_file_names_is_never_replaced(space, small_job, refer):
    def move_data(front, back):
        with h5py.File(space.path / back) as held, h5py.File(space.path / front, "w") as file:
            for name in held:
                refer(file, name, held[name])

    (space.path / "held_new.h5").write_bytes((space.path / "test.h5").read_bytes())
    for name in ("train.h5", "test.h5"):
        (space.path / name).rename(space.path / f"held_{name}")
    for name in ("train.h5", "test.h5", "new.h5"):
        move_data(name, f"held_{name}")
    space.train(small_job)
    flags = ("--overwrite", "--on", space.path / "new.h5")
    for path in sorted(space.path.glob("held_*")):
        before = path.read_bytes()
        said = space.failure(small_job, "-o", path, *flags, verb="predict", status=2)
        assert "the job's own files" in said
        assert path.read_bytes() == before

    (space.path / "train.h5").unlink()
    (old := space.path / "old.h5").write_text("dispensable")
    assert space.run(small_job, "-o", old, *flags, verb="predict").returncode == 0
    assert h5py.is_hdf5(old)


def test_a_dead_disk_under_other_data_ends_the_replacing_of_a_file(space, small_job):
    space.train(small_job)
    (old := space.path / "old.h5").write_text("precious")
    (space.path / "disk").mkdir()
    with faulty_disk(space.path / "train.h5", space.path / "disk") as disk:
        disk.set("dead")
        job = small_job | {"test": {"files": str(disk.path)}}
        job["validation"] |= {"give_up_after": 1.5, "hang_timeout": 100}
        flags = ("-o", old, "--overwrite", "--on", "validation")
        with started(space.command(job, *flags, verb="predict"), stderr=subprocess.PIPE) as command:
            try:
                assert command.wait(PATIENCE) == 1
            finally:
                disk.unplug()
            said = command.stderr.read()
    assert str(disk.path) in said
    assert "name a new file with -o" in said
    assert old.read_text() == "precious"


def test_a_relu_hides_no_overflow(space, small_job):
    convolution = {"filters": 4, "kernel_size": 1, "activation": "relu", "trainable": False}
    small_job["model"]["config"]["layers"][1:2] = [
        {"class_name": "Conv1D", "config": convolution | {"kernel_initializer": constant}}
        for constant in ("ones", {"class_name": "Constant", "config": {"value": 0}})
    ]
    space.train(small_job)
    space.write_data("huge.h5", x=np.full((5, 12, 2), 3e38, "float32"))
    flags = ("--on", space.path / "huge.h5", "-o", space.path / "predicted.h5")
    assert "overflowed" in space.train(small_job, *flags, verb="predict")["warnings"][-1]


def test_a_metric_that_stopped_training_may_be_left_out(space, small_job):
    job = small_job | {"early_stopping": {"monitor": "val_accuracy"}}
    space.train(job)
    assert list(space.evaluate(job | {"metrics": []})["scores"]) == ["loss"]


def test_a_failed_prediction_leaves_no_file(space, small_job, small_disk):
    space.train(small_job)
    x = np.zeros((100_000, 12, 2), "float16")
    space.write_data("many.h5", x=x)
    x[37, 5] = np.inf
    space.write_data("spoilt.h5", x=x[:50])
    for name, expected in (("many.h5", "No space left"), ("spoilt.h5", "holds inf in row 37")):
        flags = ("--on", space.path / name, "-o", small_disk / "predicted.h5")
        assert expected in space.failure(small_job, *flags, verb="predict", status=1)
        assert os.listdir(small_disk) == []


def test_a_test_stream_that_overlaps_training_is_refused(space, small_job):
    job = small_job | {"test": {"split": [0.9, 1]}}
    assert '"test" reads rows that "train"' in space.failure(job, status=2)
    assert not space.output.exists()
    space.train(small_job)
    assert '"test" reads rows that "train"' in space.failure(job, verb="evaluate", status=2)
    assert space.evaluate(job, "--on", space.path / "train.h5")["samples"] == 200


def test_test_scores_never_outlast_their_model(space, small_job):
    space.train(small_job | {"test": {"files": "test.h5"}})
    assert (space.output / "test_scores.json").exists()
    assert space.train(small_job | {"epochs": 3}, "--resume")["test"] is None
    assert not (space.output / "test_scores.json").exists()


def test_evaluate_says_what_is_missing_or_has_changed(space, small_job):
    def failure(*flags, status=2):
        return space.failure(small_job, *flags, verb="evaluate", status=status)

    assert "Run `stoker train`" in failure()
    space.train(small_job)
    assert 'the job has no "test"' in failure("--on", "test")
    assert "stoker evaluate --help" in failure("--on", "")
    space.write_data("short.h5", x=np.zeros((5, 11, 2)), y=np.zeros(5))
    assert "has samples of shape (11, 2)" in failure("--on", space.path / "short.h5")

    result = space.run(small_job | {"metrics": []}, verb="evaluate")
    assert result.stdout == f"validation  50 samples  loss {space.history()['val_loss'][1]:.4f}\n"
    scaled = {"files": "train.h5", "fields": {"x": {"scale": 2}, "y": "y"}}
    (warning,) = space.evaluate(small_job | {"train": scaled})["warnings"]
    assert '"train.fields.x" has changed since the model was trained' in warning


def test_every_file_has_the_oldest_format_of_hdf5(space, small_job):
    space.train(small_job)
    space.predict(small_job, "--on", "validation")
    with zipfile.ZipFile(space.output / "model.keras") as archive:
        images = [archive.read("model.weights.h5")]
    images += [(space.path / name).read_bytes() for name in ("predicted.h5", "out/checkpoint.h5")]
    assert [image[8] for image in images] == [0, 0, 0]  # the superblock's version
