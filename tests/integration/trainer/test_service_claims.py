"""Wherever a job's trainer ends, the next goes on with the job's own run, and with no other."""

import fcntl
import json
import os
import signal

import pytest

from tests.support.processes import PATIENCE, is_alive, wait_until


@pytest.fixture
def job(small_job):
    return small_job | {"threads": 1, "checkpoint_every": 1e-9}


def store_job(space, service, job, overwrite):
    """Job 1, as a daemon leaves it that dies before its first trainer starts."""
    service.daemon.terminate()
    service.daemon.wait(PATIENCE)
    path = space.command(job)[2]
    folder = service.state / "1"
    folder.mkdir(parents=True)
    (folder / "job.json").write_text(path.read_text())
    progress = {"name": "", "state": "", "device": "", "loss": None, "samples_per_second": 0}
    record = {
        "format": 2,
        "request": {"path": str(path), "overwrite": overwrite},
        "state": "running",
        "restarts": 0,
        "error": "",
        "progress": progress | dict.fromkeys(("epoch", "epochs", "step", "steps"), 0),
    }
    (folder / "record.json").write_text(json.dumps(record))
    return folder


def partial(path):
    """Where a file is written. A FIFO there holds the trainer, and a directory ends it."""
    path.parent.mkdir(exist_ok=True)
    return path.with_name(f".{path.name}.partial")


def end_at(service, path):
    partial(path).mkdir()
    service.start()
    assert f"cannot write {path}" in service.await_state(1, "failed")["error"]
    partial(path).rmdir()


def assert_unbroken(space, service, job):
    service.await_state(1, "finished")
    broken = space.results()
    space.train(job, "--overwrite")
    assert space.results() == broken


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("with_daemon", [False, True])
def test_a_kill_just_after_the_first_checkpoint_resumes_it(
    space, service, job, overwrite, with_daemon
):
    if overwrite:
        space.train(job | {"seed": 5})
    fifo = partial(store_job(space, service, job, overwrite) / "claimed")
    os.mkfifo(fifo)
    service.start()
    wait_until((space.output / ("checkpoint.next.h5" if overwrite else "checkpoint.h5")).exists)
    trainer = service.job(1)
    service.daemon.send_signal(signal.SIGSTOP)
    service.strike(trainer, signal.SIGKILL)
    wait_until(lambda: not is_alive(trainer["pid"]))
    fifo.unlink()
    service.daemon.send_signal(signal.SIGKILL if with_daemon else signal.SIGCONT)
    if with_daemon:
        service.daemon.wait(PATIENCE)
        service.start()
    assert_unbroken(space, service, job)
    assert overwrite or "resuming" in service.log(1)  # the other is of no step yet


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["claiming", "checkpoint", "history.json"])
def test_an_end_before_any_other_file_costs_nothing(space, service, job, overwrite, name):
    if overwrite:
        space.train(job | {"seed": 5})
    folder = store_job(space, service, job, overwrite)
    if name == "checkpoint":
        name += ".next.h5" if overwrite else ".h5"
    end_at(service, (folder if name == "claiming" else space.output) / name)
    service.report("resume", 1)
    assert_unbroken(space, service, job)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["checkpoints", "claiming", "claimed"])
def test_a_run_that_came_in_between_is_left_alone(space, service, job, overwrite, name):
    end_at(service, store_job(space, service, job, overwrite) / name)
    space.train(job | {"epochs": 1}, "--overwrite")
    between = space.results()
    service.run("resume", 1)
    error = service.await_state(1, "failed")["error"]
    assert ("another run has written here" if overwrite else "already holds") in error
    assert space.results() == between


def test_the_run_to_be_replaced_is_not_resumed_when_only_it_fits(space, service, job, random):
    space.train(job)
    earlier, data = space.results(), (space.path / "train.h5").read_bytes()
    space.write_data("train.h5", x=random.normal(size=(64, 12, 2)).astype("f4"), y=[0] * 64)
    store_job(space, service, job | {"epochs": 3}, overwrite=True)
    end_at(service, space.output / "model.keras")
    (space.path / "train.h5").write_bytes(data)
    service.run("resume", 1)
    assert "checkpoint.next.h5" in service.await_state(1, "failed")["error"]
    assert space.results() == earlier


def test_a_restart_waits_for_the_lock_of_a_trainer_that_is_dying(space, endless_job, service):
    number = service.submit(endless_job)
    service.report("stop", number)
    directory = os.open(space.output, os.O_RDONLY)
    fcntl.flock(directory, fcntl.LOCK_EX)
    with service.start_command("resume", number):
        wait_until(lambda: "waiting for another trainer" in service.log(number))
        os.close(directory)
        service.await_steps(number)
