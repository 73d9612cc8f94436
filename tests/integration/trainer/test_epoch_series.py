"""`keep_models` and `tensorboard`, through crashes, --resume and --overwrite."""

import shutil
import zipfile

import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray
from test_epoch_rules import classifier_case
from test_interruptions import EVERY_STEP, stop_at_random, with_keys


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def kept(output):
    """Each model's content by its epoch."""
    return {int(path.stem[6:]): members(path) for path in output.glob("models/epoch_*.keras")}


def scalars(output):
    """Every (step, value) in the files, by folder and tag."""
    found = {}
    for path in sorted(output.glob("*/*tfevents*")):
        for event in EventFileLoader(str(path)).Load():
            for value in event.summary.value:
                if value.metadata.plugin_data.plugin_name == "scalars":
                    point = (event.step, float(make_ndarray(value.tensor)))
                    found.setdefault((path.parent.name, value.tag), []).append(point)
    return found


def files_of(output):
    return {path: path.read_bytes() for path in output.rglob("*") if path.is_file()}


@pytest.fixture
def job(small_job):
    return small_job | {"keep_models": "all", "tensorboard": True, "threads": 1}


def test_tensorboard_reads_what_it_would_from_keras(space, random):
    rule = {"patience": 1, "min_delta": 9}
    theirs = space.path / "keras"
    callbacks = [
        keras.callbacks.TensorBoard(theirs, write_graph=False),
        keras.callbacks.ReduceLROnPlateau(**rule),
    ]
    keys = {"tensorboard": True, "validation_freq": 2, "reduce_lr_on_plateau": rule}
    fit = {"callbacks": callbacks, "validation_freq": 2}
    case = classifier_case(random, job=keys, fit=fit, epochs=5)
    space.train(case.write_files(space.path))
    with pytest.warns(UserWarning, match="not available"):
        case.fit_in_keras()
    ours, expected = scalars(space.output), scalars(theirs)
    assert ours.keys() == expected.keys()
    assert ("validation", "epoch_accuracy") in ours
    for key, points in expected.items():
        np.testing.assert_allclose(ours[key], points, rtol=1e-4, err_msg=str(key))


def test_a_running_tensorboard_follows_a_resumed_run_and_forgets_a_replaced_one(space, job):
    def losses():
        return [make_ndarray(e.tensor_proto) for e in reader.Reload().Tensors("epoch_loss")]

    reader = EventAccumulator(str(space.output / "train"))
    for keys, flag in (({}, "--resume"), ({"epochs": 4}, "--resume"), ({"seed": 1}, "--overwrite")):
        history = space.train(job | keys, flag)["history"]
        np.testing.assert_array_equal(losses(), np.float32(history["loss"]))


def test_each_model_is_its_epochs_even_where_epochs_are_saved_in_batches(space, job):
    rule = {"factor": 0.99, "patience": 1, "min_delta": 9}
    job = with_keys(job, "train", steps_per_epoch=1) | {"reduce_lr_on_plateau": rule}
    space.train(job | {"epochs": 210})
    models, events = kept(space.output), scalars(space.output)
    assert sorted(models) == list(range(1, 211))
    assert [step for step, _ in events["train", "epoch_loss"]] == list(range(210))
    keras_model = keras.saving.load_model(space.output / "models/epoch_208.keras")
    assert keras_model.optimizer.iterations.numpy() == 208
    for epochs in (207, 208, 209):
        space.train(job | {"epochs": epochs, "output": "plain", "keep_models": None}, "--resume")
        assert members(space.path / "plain/model.keras") == models[epochs]


def test_the_best_and_the_latest_are_kept(space, job, random):
    x = random.normal(size=(200, 12, 2))
    space.write_data("test.h5", x=x, y=x[:, :3, 0].argmin(axis=1))  # so learning makes it worse
    job |= {"epochs": 8, "validation_freq": 2}
    history = space.train(job)["history"]
    models, best = kept(space.output), 2 + 2 * int(np.argmin(history["val_loss"]))
    assert best < 8
    rule = {"monitor": "loss", "mode": "max", "patience": 99, "start_from_epoch": 1}
    for keys, epochs in (
        ({"keep_models": "best"}, [best]),
        ({"keep_models": "best", "early_stopping": rule}, [2 + np.argmax(history["loss"][1:])]),
        ({"keep_models": 1}, [8]),
    ):
        space.train(job | keys, "--overwrite")
        assert kept(space.output) == {epoch: models[epoch] for epoch in epochs}
    (warning,) = space.train(job | {"keep_models": "best"}, "--resume")["warnings"]
    assert f"best epoch so far is {best}" in warning
    assert list(kept(space.output)) == [8]


def test_resuming_mends_what_a_crash_after_the_checkpoint_left(space, job):
    job |= {"keep_models": 2, "epochs": 3}
    space.train(job | {"output": "whole"})
    whole = space.path / "whole"
    space.train(job | {"epochs": 2})
    shutil.copy(whole / "checkpoint.h5", space.output)
    (events,) = space.output.glob("train/*")
    events.write_bytes(events.read_bytes()[:-7])
    before = files_of(space.output)
    assert space.run(job, "--resume", verb="check").returncode == 0
    assert files_of(space.output) == before
    space.train(job, "--resume")
    assert (kept(space.output), scalars(space.output)) == (kept(whole), scalars(whole))
    assert sorted(kept(whole)) == [2, 3]


def test_resuming_removes_what_is_ahead_of_the_checkpoint_or_of_another_run(space, job):
    space.train(job)
    expected = scalars(space.output), kept(space.output)
    for keys in ({"epochs": 4}, {"epochs": 1, "seed": 1}):
        space.train(job | keys | {"output": "other"}, "--overwrite")
        for folder in ("models", "train", "validation"):
            shutil.rmtree(space.output / folder)
            shutil.copytree(space.path / "other" / folder, space.output / folder)
        space.train(job, "--resume")
        assert scalars(space.output) == expected[0]
        assert kept(space.output) == {e: expected[1][e] for e in (1, 2) if e > keys.get("seed", 0)}


def test_runs_that_are_stopped_and_killed_at_random_end_as_an_unbroken_one(space, job, random):
    rule = {"factor": 0.9, "patience": 1, "min_delta": 9}
    job |= {"keep_models": 3, "validation_freq": 2, "reduce_lr_on_plateau": rule}
    job = with_keys(job, "validation", shuffle=True, batch_size=8, steps_per_epoch=3)
    space.train(job | {"epochs": 4})
    epochs = stop_at_random(space, job | {"checkpoint_every": EVERY_STEP}, random) + 3
    space.train(job | {"epochs": epochs}, "--resume")
    resumed = space.results(), kept(space.output), scalars(space.output)
    space.train(job | {"epochs": epochs}, "--overwrite")
    assert (space.results(), kept(space.output), scalars(space.output)) == resumed


def test_only_the_trainers_own_files_are_replaced_and_only_when_asked(space, job):
    space.train(job | {"epochs": 3})
    mine = ("models/epoch_1.keras", "models/notes.keras", "train/events.out.tfevents.1.host")
    content = (space.output / "model.keras").read_bytes()
    for name in mine:
        (space.output / name).write_bytes(content)
    before = files_of(space.output)
    assert "did not write this file" in space.failure(job, "--overwrite", status=2)
    onward = job | {"model": "out/models/epoch_2.keras", "keep_models": None}
    for flag in ("--overwrite", "--resume"):
        assert "the job reads this file" in space.failure(onward, flag, status=2)
    flags = ("-o", space.output / "models/epoch_3.keras", "--overwrite")
    assert "the job's own files" in space.failure(job, *flags, verb="predict", status=2)
    plain = job | {"keep_models": None, "tensorboard": False}
    ruinous = plain | {"optimizer": {"name": "sgd", "learning_rate": 1e30}}
    assert space.run(ruinous, "--overwrite").returncode == 1
    assert files_of(space.output).items() >= before.items()

    for path in space.output.glob("*.*"):
        path.unlink()
    assert "already holds models/epoch_2.keras" in space.failure(plain, status=2)
    space.train(plain | {"model": "out/models/epoch_1.keras"}, "--overwrite")
    left = {path: path.read_bytes() for path in space.output.glob("*/*")}
    assert left == {space.output / name: content for name in mine}


@pytest.mark.parametrize("name", ["models", "train", "validation"])
def test_a_file_in_a_folders_place_is_refused_at_the_start(space, job, name):
    space.output.mkdir()
    (space.output / name).touch()
    assert f"out/{name}: Not a directory" in space.failure(job, verb="check", status=1)
