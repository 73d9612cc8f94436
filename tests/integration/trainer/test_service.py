"""Jobs under the real service, through faults, end with the bytes of an unbroken run."""

import json
import os
import re
import signal
import subprocess
import time

import pytest

from tests.support.disks import faulty_disk
from tests.support.processes import (
    BIN,
    PATIENCE,
    adopting,
    ask,
    children_of,
    daemon_at,
    is_alive,
    run_stoker,
    signal_child,
    started,
    status_field,
    wait_until,
)


def resumed_steps(log):
    return [int(step) for step in re.findall(r"resuming after step (\d+)", log)]


def test_a_job_outlives_its_terminal_and_gives_what_train_gives(space, small_job, service):
    number = service.submit(small_job, cwd="/", start_new_session=True)
    (space.path / "job.json").write_text("edited for the next job")
    service.daemon.send_signal(signal.SIGHUP)
    followed = service.run("logs", "--follow", number).stdout
    assert "epoch 2/2" in followed
    assert re.search(r"The model waited for data \d+% of the time\. ", followed)
    assert service.report("logs", number)["text"].splitlines()[-1] == "stokerd: finished"

    (job,) = service.report("status")["jobs"]
    assert (job["state"], job["epoch"], job["pid"], job["restarts"]) == ("finished", 2, None, 0)
    submitted = space.results()
    space.train(small_job, "--overwrite")
    assert space.results() == submitted
    assert "has finished" in service.run("resume", number).stderr


def test_every_kind_of_break_ends_with_the_bytes_of_an_unbroken_run(space, small_job, service):
    job = small_job | {"threads": 1, "checkpoint_every": 1e-9, "epochs": 100_000}
    number = service.submit(job)

    def go_on(after, struck=None):
        return service.await_job(
            number, lambda now: now["epoch"] > after["epoch"] and now["pid"] not in (None, struck)
        )

    now = go_on({"epoch": 0})
    for how in (signal.SIGKILL, signal.SIGSTOP):
        service.strike(now, how)
        wait_until(lambda pid=now["pid"]: not is_alive(pid))
        now = go_on(service.job(number), struck=now["pid"])
    for order in ("pause", "stop"):
        now = service.report(order, number)
        service.report("resume", number)
        now = go_on(now)
    record = service.state / f"{number}/record.json"  # which is written behind the daemon's back
    wait_until(lambda: json.loads(record.read_text())["state"] == "running")
    for how in (signal.SIGKILL, signal.SIGTERM):
        service.daemon.send_signal(how)
        service.daemon.wait(PATIENCE)
        service.start()
        now = go_on(now)
    assert service.report("stop", number)["restarts"] >= 2

    # Not by the job's status: reports that a busy daemon has no room for are dropped.
    job |= {"epochs": len(space.history()["loss"]) + 3, "checkpoint_every": 60}
    service.await_state(service.submit(job, "--resume"), "finished")
    broken = space.results()
    space.train(job, "--overwrite")
    assert space.results() == broken


def test_restarts_are_logged_once_and_bounded(endless_job, service):
    number = service.submit(endless_job, "--max-restarts", "2")
    job = {"pid": None}
    for how in (signal.SIGSTOP, signal.SIGKILL, signal.SIGKILL):
        job = service.await_steps(number, other_than=job["pid"])
        service.strike(job, how)
    job = service.await_state(number, "failed")
    assert re.search(r"died of signal 9.*after 2 restarts.*stoker resume", job["error"])
    hang, death = (line for line in service.log(number).splitlines() if "going on from" in line)
    assert re.search(r"was silent for .* while \w+, at step \d+ of epoch 1 \(stopped\)", hang)
    assert "died of signal 9" in death

    assert "error" not in service.report("resume", number)
    service.await_steps(number)


def test_a_trainer_that_hangs_in_the_kernel_is_found(space, endless_job, service):
    os.mkfifo(space.path / "model.json")  # opening it waits for a writer
    (space.path / "job.json").write_text(json.dumps(endless_job | {"model": "model.json"}))
    params = {"path": str(space.path / "job.json"), "hang_timeout": 0.5, "max_restarts": 1}
    job = ask(service.socket, "submit", **params)["result"]
    assert re.search(r"was silent for .* while starting \((in \w+|waiting|running)\)", job["error"])
    assert job["restarts"] == 1


def test_a_paused_job_holds_still_and_keeps_its_trainer(space, endless_job, service):
    number = service.submit(endless_job)
    running = service.await_steps(number)
    paused = service.report("pause", number)
    assert (paused["state"], paused["pid"]) == ("paused", running["pid"])
    assert (space.output / "checkpoint.h5").exists()
    time.sleep(0.5)
    assert service.job(number) == paused

    service.report("resume", number)
    assert service.await_steps(number, beyond=paused["step"])["pid"] == running["pid"]


def test_the_next_daemon_leaves_each_job_as_it_was(space, endless_job, service):
    running, paused, stopped = (
        service.submit(endless_job | {"output": name}, "--now") for name in ("a", "b", "c")
    )
    for number, order in ((paused, "pause"), (stopped, "stop")):
        service.await_steps(number)
        service.report(order, number)
    before = service.await_steps(running)
    service.daemon.terminate()
    assert service.daemon.wait(PATIENCE) == 0
    assert not is_alive(before["pid"])

    service.start()
    assert [service.job(number)["state"] for number in (paused, stopped)] == ["paused", "stopped"]
    (step,) = wait_until(lambda: resumed_steps(service.log(running)))
    assert step >= before["step"]
    assert service.job(running)["restarts"] == 0
    service.report("resume", paused)
    wait_until(lambda: resumed_steps(service.log(paused)))
    assert service.submit(endless_job) > stopped


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two cores")
def test_two_jobs_get_different_cores_and_set_reaches_a_jobs_streams(endless_job, service):
    numbers = [service.submit(endless_job | {"output": name}) for name in "ab"]
    first, second = (os.sched_getaffinity(service.await_steps(n)["pid"]) for n in numbers)
    assert (len(first), len(second), first.isdisjoint(second)) == (1, 1, True)

    streams = service.report("set", numbers[0], "workers=2", f"cpus={min(first)}")["streams"]
    assert [(stream["name"], stream["job"]) for stream in streams] == [
        ("train", numbers[0]),
        ("validation", numbers[0]),
    ]
    for worker in streams[0]["workers"]:
        assert os.sched_getaffinity(worker["pid"]) == first
        assert os.getpriority(os.PRIO_PROCESS, worker["pid"]) == min(os.nice(0) + 5, 19)


def test_sigterm_to_the_trainer_stops_the_job(endless_job, service):
    number = service.submit(endless_job)
    service.strike(service.await_steps(number), signal.SIGTERM)
    assert service.await_state(number, "stopped")["restarts"] == 0
    assert "stopped by SIGTERM" in service.log(number)


def test_a_stop_whose_checkpoint_fails_says_so(space, endless_job, service):
    number = service.submit(endless_job)
    service.await_steps(number)
    (space.output / "checkpoint.h5").mkdir()
    result = service.run("stop", number)
    assert (result.returncode, "failed: cannot write" in result.stderr) == (1, True)


def test_a_job_that_ends_while_the_daemon_is_stalled_has_finished(small_job, service):
    number = service.submit(small_job | {"epochs": 150})
    service.daemon.send_signal(signal.SIGSTOP)
    log = service.state / f"{number}/log"
    wait_until(lambda: log.exists() and "saved the weights" in log.read_text())
    service.daemon.send_signal(signal.SIGCONT)
    service.await_state(number, "finished")


def test_a_restart_neither_overwrites_again_nor_resumes_the_run_to_be_overwritten(
    space, small_job, endless_job, service
):
    space.train(small_job)
    (space.path / "disk").mkdir()
    with faulty_disk(space.path / "train.h5", space.path / "disk") as disk:
        disk.set("hang")
        job = endless_job | {"train": endless_job["train"] | {"files": str(disk.path)}}
        with service.submitting(job, "--overwrite") as submitter:
            (listed,) = wait_until(lambda: service.report("status")["jobs"])
            number = listed["id"]
            wait_until(lambda: disk.struck)  # so that the kill finds it at one place
            service.strike(service.await_state(number, "opening"), signal.SIGKILL)
            disk.set("none")
            assert submitter.wait(PATIENCE) == 0, submitter.stderr.read()
        service.await_steps(number)
        assert "resuming" not in service.log(number)
        service.report("stop", number)
        service.report("resume", number)
        wait_until(lambda: resumed_steps(service.log(number)))
        service.report("stop", number)


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"epoch": 3}, 2, '"epochs"'),
        ({"train": {"files": "absent.h5"}}, 1, "absent.h5"),
        ({"inputs": ["image"]}, 2, 'not a field of "train"'),
        ({"loss": "categorical_crossentropy"}, 2, "sparse_categorical_crossentropy"),
        ({"output": "train.h5/out"}, 1, "Not a directory"),
    ],
)
def test_a_wrong_job_is_refused_and_not_kept(space, small_job, service, change, status, words):
    result = service.run("submit", space.command(small_job | change)[2])
    assert (result.returncode, service.report("status")["jobs"]) == (status, [])
    assert words in result.stderr
    answer = ask(service.socket, "submit", path=str(space.path / "job.json"))
    assert words in answer["error"]["message"]
    wait_until(lambda: not list(service.state.glob("*/record.json")))


def test_a_submission_that_waits_for_its_data_holds_up_nobody(space, small_job, service):
    (space.path / "disk").mkdir()
    with faulty_disk(space.path / "train.h5", space.path / "disk") as disk:
        disk.set("hang")
        slow = small_job | {"train": {"files": str(disk.path)}, "output": "slow"}
        with service.submitting(slow) as submitter:
            wait_until(lambda: disk.struck)
            assert service.run("wait", service.submit(small_job, "--now")).returncode == 0
            assert submitter.poll() is None
            disk.set("none")
            assert submitter.wait(PATIENCE) == 0


@pytest.mark.parametrize("victim", ["trainer", "daemon", "submitter"])
def test_a_submission_that_is_cut_short_is_no_success_and_is_kept(
    space, small_job, service, victim
):
    (space.path / "disk").mkdir()
    with faulty_disk(space.path / "train.h5", space.path / "disk") as disk:
        disk.set("hang")
        job = small_job | {"train": {"files": str(disk.path)}, "validation": {"files": "absent.h5"}}
        with service.submitting(job, "--max-restarts", "0") as submitter:
            wait_until(lambda: disk.struck)
            if victim == "trainer":
                service.strike(service.job(1), signal.SIGKILL)
            else:
                {"daemon": service.daemon, "submitter": submitter}[victim].terminate()
            assert submitter.wait(PATIENCE) != 0
            assert ("job 1 is kept" in submitter.stderr.read()) == (victim != "submitter")
        disk.set("none")
        if victim == "daemon":
            service.daemon.wait(PATIENCE)
            service.start()
        error = service.await_state(1, "failed")["error"]
        assert ("signal 9" if victim == "trainer" else "absent.h5") in error


@pytest.mark.parametrize("waiter", [["wait"], ["logs", "--follow"]])
def test_only_a_job_that_finished_lets_its_waiter_succeed(small_job, endless_job, service, waiter):
    assert service.run(*waiter, service.submit(small_job)).returncode == 0

    number = service.submit(endless_job, "--overwrite", "--max-restarts", "0")
    with service.start_command(*waiter, number) as waiting:
        service.strike(service.await_steps(number), signal.SIGKILL)
        assert "died of signal 9" in "".join(waiting.communicate(timeout=PATIENCE))
        assert waiting.returncode == 1

    service.report("resume", number)
    service.report("stop", number)
    assert service.run(*waiter, number).returncode == 1


def test_following_a_job_outlasts_a_restart_of_the_daemon(endless_job, service):
    number = service.submit(endless_job)
    service.await_steps(number)
    with service.start_command("logs", "--follow", number) as follower:
        assert follower.stdout.readline()
        service.daemon.terminate()
        service.daemon.wait(PATIENCE)
        service.start()
        service.await_steps(number)
        service.report("stop", number)
        assert "resuming after" in follower.communicate(timeout=PATIENCE)[0]


@pytest.mark.parametrize("has_checkpoint", [False, True])
@pytest.mark.parametrize("replacement", [None, "the next experiment"])
def test_a_restart_needs_no_starting_model(
    space, endless_job, service, has_checkpoint, replacement
):
    start = space.path / "model.json"
    start.write_text(json.dumps(endless_job["model"]))
    number = service.submit(endless_job | {"model": "model.json"})
    job = service.await_steps(number)
    if has_checkpoint:
        service.report("pause", number)
        service.report("resume", number)
    start.write_text(replacement) if replacement else start.unlink()
    service.strike(job, signal.SIGKILL)
    service.await_steps(number, other_than=job["pid"])
    assert bool(resumed_steps(service.log(number))) == has_checkpoint


def test_a_running_jobs_output_is_not_given_to_another(space, small_job, endless_job, service):
    service.await_steps(service.submit(endless_job))
    result = service.run("submit", *space.command(small_job, "--overwrite")[2:])
    assert (result.returncode, "another trainer" in result.stderr) == (1, True)
    assert len(service.report("status")["jobs"]) == 1


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_an_old_job_never_replaces_what_came_after_it(space, small_job, endless_job, service, how):
    number = service.submit(endless_job, "--overwrite", "--max-restarts", "0")
    service.strike(service.await_steps(number), how)
    assert service.run("wait", number).returncode == 1
    space.train(small_job, "--overwrite")
    later = space.results()

    service.run("resume", number)
    assert "another run has written here" in service.await_state(number, "failed")["error"]
    assert space.results() == later


def test_only_a_job_that_has_ended_can_be_removed(space, endless_job, service):
    number = service.submit(endless_job)
    service.await_steps(number)
    assert "stoker stop" in service.run("remove", number).stderr
    service.report("stop", number)
    service.report("remove", number)
    wait_until(lambda: not (service.state / str(number)).exists())
    assert (space.output / "checkpoint.h5").exists()
    result = service.run("logs", number)
    assert (result.returncode, "there is no job" in result.stderr) == (2, True)


def test_a_job_in_the_foreground_can_be_stopped_but_not_paused(space, endless_job):
    def jobs():
        listed = json.loads(run_stoker("status", "--json").stdout)["jobs"]
        return [job for job in listed if job["pid"] == trainer.pid and job["step"] > 0]

    with started(space.command(endless_job), stdout=subprocess.PIPE) as trainer:
        (job,) = wait_until(jobs)
        for order in ("pause", "wait"):
            assert "foreground" in run_stoker(order, job["label"]).stderr
        trainer.send_signal(signal.SIGSTOP)  # as by Ctrl-Z
        assert run_stoker("stop", job["label"]).returncode == 0
        assert "stopped by SIGTERM" in trainer.communicate(timeout=PATIENCE)[0]
        assert trainer.returncode == -signal.SIGTERM


def test_without_a_service_submit_says_how_to_start_one(space, small_job):
    result = run_stoker("submit", space.command(small_job)[2])
    assert (result.returncode, "stoker service install" in result.stderr) == (1, True)


def test_a_stopped_trainer_saves_and_ends_with_its_daemon(space, endless_job, service):
    service.daemon.terminate()
    service.daemon.wait(PATIENCE)
    command = adopting([BIN / "stokerd", "--socket", service.socket, "--state-dir", service.state])
    with started(command, stderr=subprocess.PIPE) as init:
        assert "listening" in init.stderr.readline()
        (daemon,) = children_of(init.pid)
        try:
            trainer = service.await_steps(service.submit(endless_job))["pid"]
            assert signal_child(daemon, init.pid, signal.SIGSTOP)
            assert signal_child(trainer, daemon, signal.SIGSTOP)
            wait_until(lambda: status_field(trainer, "State") == "T")
        finally:
            signal_child(daemon, init.pid, signal.SIGKILL)
        wait_until(lambda: not is_alive(trainer))
    assert (space.output / "checkpoint.h5").exists()


def test_two_daemons_never_share_their_jobs(space, small_job, service):
    service.await_state(service.submit(small_job), "finished")
    other = service.socket.with_name("other.sock")
    with daemon_at(other, "--state-dir", service.state):
        assert ask(other, "status")["result"]["jobs"] == []
        assert "another daemon keeps" in ask(other, "submit", path="/job.json")["error"]["message"]
        service.daemon.terminate()
        (job,) = wait_until(lambda: ask(other, "status")["result"]["jobs"])
        assert job["state"] == "finished"


RECORD_OF_FORMAT_1 = """{"format": 1,
 "request": {"path": "%s", "resume": false, "overwrite": false, "environment": {"A": "b"},
             "max_restarts": 5, "hang_timeout": 30.0},
 "state": "stopped", "restarts": 3, "error": "",
 "progress": {"name": "", "state": "training", "device": "cpu", "epoch": 1, "epochs": 2, "step": 4,
              "steps": 7, "loss": 0.5, "samples_per_second": 10.0}}"""


def test_stored_jobs_open_and_those_that_cannot_are_left_alone(space, small_job, service):
    service.daemon.terminate()
    service.daemon.wait(PATIENCE)
    records = {7: RECORD_OF_FORMAT_1 % space.command(small_job)[2], 8: '{"format": 3}', 9: "{dam"}
    for number, text in records.items():
        (service.state / str(number)).mkdir(parents=True)
        (service.state / str(number) / "record.json").write_text(text)
    service.start()
    known, later, damaged = service.report("status")["jobs"]
    assert (known["state"], known["restarts"], known["step"]) == ("stopped", 3, 4)
    assert ("Upgrade Stoker" in later["error"], "JSON" in damaged["error"]) == (True, True)
    assert [service.run("resume", number).returncode for number in records] == [0, 1, 1]
    service.await_state(7, "finished")
    assert (service.state / "8/record.json").read_text() == records[8]
