"""What a run leaves in its output directory, and how it is resumed."""

import json
import os
import subprocess
import time
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest


def test_results_are_never_overwritten_unasked(space, small_job):
    space.train(small_job)
    (space.output / "notes.txt").write_text("mine")
    before = space.results()
    other = small_job | {"seed": 1}
    assert "--resume" in space.failure(other, status=2)
    assert space.results() == before

    space.train(other, "--overwrite")
    assert space.results()["model.keras"] != before["model.keras"]
    assert sorted(path.name for path in space.output.iterdir()) == [
        "checkpoint.h5",
        "history.json",
        "loss_curve.svg",
        "model.keras",
        "notes.txt",
        "resolved_job.json",
    ]


@pytest.mark.parametrize(
    "fault",
    [
        {"loss": "categorical_crossentropy"},
        {"validation": {"files": "spoilt.h5"}},
        {"validation": {"files": "spoilt.h5"}, "checkpoint_every": 1e-9},
    ],
)
def test_overwriting_keeps_the_old_results_until_there_are_new_ones(space, small_job, fault):
    space.train(small_job)
    before = space.results()
    space.write_data("spoilt.h5", x=np.zeros((4, 12, 2)), y=[0, 1, 2, 3])
    assert space.run(small_job | fault | {"seed": 1}, "--overwrite").returncode in (1, 2)
    assert space.results() == before


@pytest.mark.parametrize("resumed", ["old", "new"])
def test_either_run_goes_on_after_an_overwrite_that_was_cut_short(space, small_job, resumed):
    space.train(small_job)
    new = small_job | {"train": small_job["train"] | {"batch_size": 8}}
    obstacle = space.output / ".model.keras.partial"
    obstacle.mkdir()
    assert space.run(new, "--overwrite").returncode == 1
    obstacle.rmdir()
    assert (space.output / "checkpoint.next.h5").exists()

    neither = small_job | {"train": small_job["train"] | {"batch_size": 5}}
    assert "from 8 to 5" in space.failure(neither, "--resume", status=2)
    job = {"old": small_job, "new": new}[resumed] | {"epochs": 3}
    assert "resuming after" in space.run(job, "--resume").stdout
    assert not (space.output / "checkpoint.next.h5").exists()
    results = space.results()
    space.train(job, "--overwrite")
    assert space.results() == results


def test_resuming_an_overwrite_that_failed_at_once_is_not_the_old_run(space, small_job):
    small_job["model"]["config"]["layers"][-1]["config"] = {"units": 1}
    job = small_job | {"loss": "mse", "metrics": []}
    space.train(job)
    space.failure(
        job | {"optimizer": {"name": "adam", "learning_rate": 1e30}}, "--overwrite", status=1
    )
    mended = job | {"optimizer": "adam"}
    fresh = space.train(mended | {"output": "fresh"})["history"]
    assert space.train(mended, "--resume")["history"] == fresh


def test_resuming_needs_no_starting_model(space, small_job):
    space.train(small_job | {"output": "first"})
    job = small_job | {"model": "first/model.keras", "optimizer": None}
    unbroken = space.train(job | {"output": "unbroken"})["history"]
    space.train(job | {"epochs": 1})
    (space.path / "first/model.keras").unlink()
    assert space.train(job, "--resume")["history"] == unbroken


def test_the_starting_model_is_not_replaced_even_when_asked(space, small_job):
    space.train(small_job)
    job = small_job | {"model": "out/model.keras"}
    assert "training would replace it" in space.failure(job, "--overwrite", status=2)
    report = space.train(job | {"output": "further"})
    assert report["history"]["loss"][0] < space.history()["loss"][-1]


@pytest.mark.parametrize("stream", [{}, {"steps_per_epoch": 3}, {"shuffle": "pooled"}])
def test_resuming_gives_the_bytes_of_an_unbroken_run(space, small_job, stream):
    rule = {"monitor": "val_accuracy", "patience": 9, "restore_best_weights": True}
    job = small_job | {"train": small_job["train"] | stream, "early_stopping": rule}
    space.train(job | {"epochs": 5}, "--resume")
    unbroken = space.results()
    space.train(job | {"epochs": 2}, "--overwrite")
    assert space.train(job | {"epochs": 5}, "--resume")["epochs"] == 5
    assert space.results() == unbroken


def test_a_killed_run_resumes_to_the_same_bytes(space, small_job):
    with subprocess.Popen(
        space.command(small_job | {"epochs": 100_000}), stdout=subprocess.DEVNULL
    ) as trainer:
        try:
            while not (space.output / "history.json").exists():
                assert trainer.poll() is None
                time.sleep(0.005)
            assert "another trainer" in space.failure(small_job, "--overwrite", status=1)
        finally:
            trainer.kill()
    job = small_job | {"epochs": len(space.history()["loss"]) + 3}
    space.train(job, "--resume")
    resumed = space.results()
    space.train(job, "--overwrite")
    assert space.results() == resumed


def test_resuming_a_finished_run_only_restores_its_files(space, small_job):
    space.train(small_job)
    before = space.results()
    (space.output / "model.keras").unlink()
    assert space.train(small_job, "--resume")["samples_per_second"] is None
    assert space.results() == before


def test_another_jobs_or_a_newer_checkpoint_is_not_resumed(space, small_job):
    space.train(small_job)
    changed = small_job | {"train": {"files": "train.h5", "batch_size": 16}}
    assert "from 32 to 16" in space.failure(changed, "--resume", status=2)
    with h5py.File(space.output / "checkpoint.h5", "r+") as file:
        assert json.loads(file["history"][()]) == space.history()
        file["format_version"][()] += 1
    assert "newer Stoker" in space.failure(small_job, "--resume", status=1)


def test_the_resolved_job_repeats_the_run(space, small_job):
    space.train(small_job | {"device": "CPU", "test": {"files": "test.h5"}})
    resolved = json.loads((space.output / "resolved_job.json").read_text())
    assert resolved["train"]["files"] == [str(space.path / "train.h5")]
    assert space.train(resolved | {"output": "again"})["history"] == space.history()


def test_off_a_terminal_progress_is_plain_lines(space, small_job):
    result = space.run(small_job)
    assert (result.returncode, result.stderr) == (0, "")
    assert "\x1b" not in result.stdout
    lines = result.stdout.splitlines()
    assert lines[0].startswith("device      cpu (oneDNN")
    last_epoch = next(line for line in reversed(lines) if line.startswith("epoch 2/2"))
    assert "samples/s" in last_epoch
    assert f"val_loss {space.history()['val_loss'][1]:.4f}" in last_epoch


def test_on_a_terminal_progress_is_a_bar(space, small_job):
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as reader, open(terminal, "wb") as writer:
        environment = os.environ | {"TERM": "xterm"}
        subprocess.run(space.command(small_job), stdout=writer, env=environment, check=True)
        shown = b""
        while b"saved the weights" not in shown:
            shown += reader.read(4096)
    bar = next(part for part in shown.decode().split("\r") if part.startswith("epoch 1/2  ["))
    assert all(word in bar for word in ("1/7", "loss", "samples/s", "left"))


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_the_trainers_threads_keep_to_its_cores_and_the_workers_to_the_others(space, small_job):
    core = max(os.sched_getaffinity(0))
    job = small_job | {"cpus": [core], "threads": 2}
    report = space.train(job, env=os.environ | {"OMP_PROC_BIND": "true"})
    assert (report["cpus"], report["threads"]) == ([core], 2)
    assert core not in report["worker_cpus"]

    command = space.command(job | {"epochs": 100_000}, "--overwrite")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as trainer:
        try:
            assert trainer.stdout.readline().startswith(b"device")
            threads = [int(name) for name in os.listdir(f"/proc/{trainer.pid}/task")]
            assert [os.sched_getaffinity(thread) for thread in threads] == [{core}, {core}]
        finally:
            trainer.kill()


@pytest.mark.parametrize("name", ["a\uffff", "a\ufffe", "a\x1b[31m\x9b\n", "]]><!--\u202e"])
def test_any_name_is_text_in_the_loss_curve_and_on_the_terminal(space, small_job, name):
    metric = {"class_name": "SparseCategoricalAccuracy", "config": {"name": name}}
    result = space.run(small_job | {"metrics": [metric]})
    assert result.returncode == 0, result.stderr
    assert not set(result.stdout) & set("\x1b\x9b\u202e")
    words = [text.text for text in ElementTree.parse(space.output / "loss_curve.svg").iter()]
    assert any(word and word.startswith(name[0]) and word.isprintable() for word in words)


@pytest.mark.parametrize("epochs", [1, 6])
def test_the_loss_curve_draws_the_history(space, small_job, epochs):
    metric = {"class_name": "SparseCategoricalAccuracy", "config": {"name": "<right> & true"}}
    history = space.train(small_job | {"epochs": epochs, "metrics": [metric]})["history"]
    picture = ElementTree.parse(space.output / "loss_curve.svg")
    words = [text.text for text in picture.iterfind("{*}text")]
    assert {"loss", "<right> & true", f"validation {history['val_loss'][-1]:.4f}"} <= set(words)

    lines = [
        line.get("points").replace(",", " ").split() for line in picture.iterfind("{*}polyline")
    ]
    x, y = np.array(lines, float).reshape(4, epochs, 2)[:2].T
    assert np.all(np.diff(x, axis=0) > 0)
    # The height of each point, read off the axis's labels.
    labels = [text for text in picture.iterfind("{*}text") if text.get("text-anchor") == "end"][:2]
    heights = [float(label.get("y")) - 4 for label in labels]
    read = np.polyval(np.polyfit(heights, [float(label.text) for label in labels], 1), y)
    np.testing.assert_allclose(read.T, [history["loss"], history["val_loss"]], atol=0.005)
