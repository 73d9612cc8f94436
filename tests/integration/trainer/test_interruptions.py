"""However a run is stopped, --resume ends with the bytes of an unbroken one."""

import contextlib
import json
import os
import signal
import subprocess
import time

import h5py
import pytest

from tests.support.disks import faulty_disk
from tests.support.processes import PATIENCE, daemon_at, exchange, started, wait_until

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
ENDLESS = 10**9
EVERY_STEP = 1e-9


def saved_place(space):
    """Whole epochs, training steps and validation steps, or None."""
    try:
        file = h5py.File(space.output / "checkpoint.h5", locking=False)
    except FileNotFoundError:
        return None
    with file:
        sums = [f"{stream}/sums" for stream in ("train", "validation")]
        steps = [json.loads(file[path][()])["steps"] if path in file else 0 for path in sums]
        return len(json.loads(file["history"][()]).get("loss", [])), *steps


def with_keys(job, stream, **keys):
    return job | {stream: job[stream] | keys}


def assert_resumes_as_unbroken(space, job):
    assert space.train(job, "--resume")["interrupted"] is False
    resumed = space.results()
    space.train(job | {"checkpoint_every": 60}, "--overwrite")
    assert space.results() == resumed


class Watcher:
    """Runs trainers under a daemon of its own, and sees what they report."""

    def __init__(self, space, socket):
        self.space, self.socket = space, socket

    def start(self, job, *flags, verb="train", **options):
        environment = os.environ | {"STOKER_SOCKET": str(self.socket)}
        return started(
            self.space.command(job, *flags, verb=verb), env=environment, **(PIPES | options)
        )

    def progress(self):
        status = exchange(self.socket, '{"jsonrpc": "2.0", "id": 1, "method": "status"}')
        return next(iter(status["result"]["jobs"]), {})

    def await_state(self, state, least_step=0):
        def reached():
            job = self.progress()
            return job.get("state") == state and job["step"] >= least_step and job

        return wait_until(reached)


@pytest.fixture
def watcher(space, tmp_path_factory):
    socket = tmp_path_factory.mktemp("run") / "daemon.sock"
    with daemon_at(socket):
        yield Watcher(space, socket)


def stop(trainer, how=signal.SIGTERM):
    trainer.send_signal(how)
    out, err = trainer.communicate(timeout=PATIENCE)
    assert trainer.returncode == -how, err
    return out, err


def stop_at_random(space, job, random):
    """Resumes and stops it again and again. Returns the whole epochs in its checkpoint."""
    places = [saved_place(space)]
    while len(places) <= 8 or not any(place[1] for place in places[1:]):
        with started(space.command(job | {"epochs": 100_000}, "--resume"), **PIPES) as trainer:
            wait_until(lambda: saved_place(space) != places[-1])
            time.sleep(random.uniform(0, 0.02))
            stop(trainer, signal.SIGKILL if len(places) % 3 else signal.SIGTERM)
        places.append(saved_place(space))
    return places[-1][0]


@pytest.mark.parametrize(
    "how", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]
)
def test_a_signal_in_training_saves_the_step_that_it_came_in(space, small_job, watcher, how):
    job = with_keys(small_job, "train", steps_per_epoch=ENDLESS)
    with watcher.start(job, "--json", preexec_fn=lambda: signal.signal(how, signal.SIG_DFL)) as run:
        seen = watcher.await_state("training", least_step=1)
        out, err = stop(run, how)
    report = json.loads(out)
    _, step, _ = saved_place(space)
    assert step >= seen["step"]
    assert (report["interrupted"], report["epochs"], report["saved_epoch"]) == (True, 0, None)
    assert report["stopped_at"] == {"epoch": 1, "step": step, "validation_step": 0}
    assert f"stopped by {how.name} after step {step} of epoch 1; continue with --resume" in err
    assert [path.name for path in space.output.iterdir()] == ["checkpoint.h5"]


@pytest.mark.parametrize("shuffle", ["global", "pooled"])
def test_runs_that_are_stopped_and_killed_at_random_end_as_an_unbroken_one(
    space, small_job, random, shuffle
):
    stack = small_job["model"]["config"]["layers"]
    stack.insert(2, {"class_name": "BatchNormalization"})
    stack.insert(3, {"class_name": "Dropout", "config": {"rate": 0.3}})
    rule = {"patience": 99999, "restore_best_weights": True}
    job = small_job | {"early_stopping": rule, "checkpoint_every": EVERY_STEP}
    job["metrics"] = ["accuracy", "sparse_categorical_crossentropy"]
    job = with_keys(with_keys(job, "train", shuffle=shuffle), "validation", batch_size=8)
    epochs = stop_at_random(space, job, random)
    assert_resumes_as_unbroken(space, job | {"epochs": epochs + 2, "checkpoint_every": 60})


def test_a_signal_in_validation_saves_both_passes(space, small_job, watcher):
    with watcher.start(with_keys(small_job, "validation", steps_per_epoch=ENDLESS)) as trainer:
        watcher.await_state("validating", least_step=1)
        out, _ = stop(trainer)
    epochs, steps, validation_steps = saved_place(space)
    assert (epochs, steps) == (0, 7)
    assert f"stopped by SIGTERM after validation step {validation_steps} of epoch 1" in out
    # Validation of another length starts its round again.
    assert_resumes_as_unbroken(space, small_job)


def test_a_signal_in_the_test_leaves_the_trained_model(space, small_job, watcher):
    job = small_job | {"test": {"files": "test.h5", "steps_per_epoch": ENDLESS}}
    with watcher.start(job, "--json") as trainer:
        watcher.await_state("testing", least_step=1)
        out, err = stop(trainer)
    assert "stopped by SIGTERM while testing" in err
    assert (json.loads(out)["interrupted"], json.loads(out)["test"]) == (True, None)

    with watcher.start(job, verb="evaluate") as evaluator:
        wait_until(lambda: watcher.progress().get("pid") == evaluator.pid)
        watcher.await_state("testing", least_step=1)
        evaluator.terminate()
        assert evaluator.communicate(timeout=PATIENCE) == ("", "")
        assert evaluator.returncode == -signal.SIGTERM

    report = space.train(job | {"test": {"files": "test.h5"}}, "--resume")
    assert report["samples_per_second"] is None
    assert report["test"]["loss"] == report["history"]["val_loss"][-1]


@contextlib.contextmanager
def job_on_faulty_disk(space, small_job, random):
    """Yields the job, the disk, and the bytes of a row in its fourth batch."""
    x = random.normal(size=(200, 512, 2)).astype("float32")
    space.write_data("wide.h5", y=x[:, :3, 0].argmax(axis=1), x=x)
    with h5py.File(space.path / "wide.h5") as file:
        row = file["x"].id.get_offset() + 65 * x[0].nbytes
    (space.path / "disk").mkdir()
    small_job["model"]["config"]["layers"][0]["config"]["batch_shape"] = [None, 512, 2]
    with faulty_disk(space.path / "wide.h5", space.path / "disk") as disk:
        train = {"files": str(disk.path), "batch_size": 20, "shuffle": False, "workers": 0}
        yield small_job | {"train": train, "validation": None}, disk, (row, row + 1)


def test_a_signal_while_the_data_opens_changes_nothing(space, small_job, watcher, random):
    with job_on_faulty_disk(space, small_job, random) as (job, disk, _):
        disk.set("hang")
        with watcher.start(job, "--json") as trainer:
            watcher.await_state("opening")
            wait_until(lambda: disk.struck)
            out, err = stop(trainer)
    assert json.loads(out)["interrupted"]
    assert "stopped by SIGTERM while opening" in err
    assert not space.output.exists()


@pytest.mark.parametrize("cause", ["signal", "timer", "giving up"])
def test_a_trainer_that_waits_for_data_saves_its_steps(space, small_job, watcher, random, cause):
    with job_on_faulty_disk(space, small_job, random) as (job, disk, spoilt):
        disk.set("hang", *spoilt)
        keys = {
            "signal": job,
            "timer": job | {"checkpoint_every": 0.5},
            "giving up": with_keys(job, "train", give_up_after=1.5),
        }
        with watcher.start(keys[cause]) as trainer:
            steps = watcher.await_state("waiting", least_step=3)["step"]
            if cause == "signal":
                stop(trainer)
            elif cause == "timer":
                wait_until(lambda: saved_place(space) == (0, steps, 0))
            else:
                assert f"step {steps} of epoch 1 is kept" in trainer.stderr.read()
                assert trainer.wait() == 1
    assert saved_place(space) == (0, 3, 0)
    assert_resumes_as_unbroken(space, with_keys(job, "train", files="wide.h5"))


def test_a_second_sigint_ends_a_trainer_whose_checkpoint_hangs(space, small_job, watcher):
    space.output.mkdir()
    with watcher.start(with_keys(small_job, "train", steps_per_epoch=ENDLESS)) as trainer:
        watcher.await_state("training", least_step=1)
        os.mkfifo(space.output / ".checkpoint.h5.partial")  # opening it waits for a reader
        trainer.send_signal(signal.SIGINT)
        watcher.await_state("saving")
        out, err = stop(trainer, signal.SIGINT)
    assert "stopped by" not in out
    assert err == ""


def full_pipe():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, bytes(4096))
    os.set_blocking(writer, True)
    return reader, writer


@pytest.mark.parametrize("fault", ["stalled", "no reader", "disk full", "closed"])
def test_output_that_cannot_be_written_costs_no_checkpoint(space, small_job, fault):
    reader, writer = full_pipe()
    with open(reader) as pipe_end, open(writer, "w") as pipe, open("/dev/full", "w") as full:
        if fault == "no reader":
            pipe_end.close()
        options = dict.fromkeys(("stdout", "stderr"), full if fault == "disk full" else pipe)
        if fault == "closed":
            options["preexec_fn"] = lambda: os.closerange(0, 3)
        with started(space.command(small_job | {"epochs": 100_000}), **options) as trainer:
            wait_until(lambda: (saved_place(space) or (0,))[0] >= 3)
            stop(trainer)
    assert_resumes_as_unbroken(space, small_job | {"epochs": saved_place(space)[0] + 1})


def test_a_report_that_cannot_be_printed_is_a_failure(space, small_job):
    with open("/dev/full", "w") as full:
        command = space.command(small_job, "--json")
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert "cannot print the report: No space left on device" in result.stderr
    assert saved_place(space) == (2, 0, 0)


@pytest.mark.parametrize("room", [0, 8192])
def test_a_full_disk_is_an_error_and_the_last_checkpoint_loads(space, small_job, small_disk, room):
    space.output = small_disk / "out"
    job = small_job | {"output": str(space.output)}
    space.train(job)
    before, names = space.results(), sorted(os.listdir(space.output))
    free = os.statvfs(small_disk)
    (small_disk / "filler").write_bytes(bytes(free.f_bavail * free.f_frsize - room))

    line = space.failure(job | {"epochs": 4}, "--resume", status=1)
    assert "checkpoint.h5: No space left on device" in line
    assert "The checkpoint of epoch 2 is kept." in line
    assert (space.results(), sorted(os.listdir(space.output))) == (before, names)

    (small_disk / "filler").unlink()
    assert_resumes_as_unbroken(space, job | {"epochs": 4})


def test_the_timer_never_saves_the_step_that_ruined_the_weights(space, small_job):
    small_job["model"]["config"]["layers"][-1]["config"] = {"units": 1}
    job = small_job | {"loss": "mse", "metrics": [], "checkpoint_every": EVERY_STEP}
    space.train(job)
    reckless = {"epochs": 4, "optimizer": {"name": "adam", "learning_rate": 1e30}}
    line = space.failure(job | reckless, "--resume", status=1)
    assert "in training step 2 of epoch 3" in line
    assert saved_place(space) == (2, 0, 0)
    assert_resumes_as_unbroken(space, job | {"epochs": 4})


@pytest.mark.parametrize(("name", "stream"), [("train.h5", "train"), ("test.h5", "validation")])
def test_changed_data_is_not_resumed_but_moved_data_is(space, small_job, name, stream):
    space.train(small_job)
    (space.path / name).rename(space.path / "moved.h5")
    job = with_keys(small_job, stream, files="moved.h5") | {"epochs": 3}
    assert space.train(job, "--resume")["epochs"] == 3
    with h5py.File(space.path / "moved.h5", "r+") as file:
        file["x"][...] = file["x"][...][::-1]
    line = space.failure(job | {"epochs": 4}, "--resume", status=2)
    assert f'"{stream}" has changed' in line
    assert 'field "x" has other data' in line


def test_a_fields_own_files_may_move_but_not_change(space, small_job, random):
    def job(name, epochs):
        fields = {"x": "x", "y": {"dataset": "y", "files": name}}
        return with_keys(small_job, "train", fields=fields) | {"validation": None, "epochs": epochs}

    space.write_data("labels.h5", y=random.integers(0, 3, 200))
    space.train(job("labels.h5", 1))
    (space.path / "labels.h5").rename(space.path / "moved.h5")
    assert space.train(job("moved.h5", 2), "--resume")["epochs"] == 2
    space.write_data("others.h5", y=random.integers(0, 3, 200))
    assert 'field "y" has other data' in space.failure(job("others.h5", 3), "--resume", status=2)
