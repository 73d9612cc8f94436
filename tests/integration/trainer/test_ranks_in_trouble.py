"""How ranks meet, and how they end together."""

import json
import signal
import socket

import h5py
import numpy as np
import psutil
import pytest
from rank_jobs import (
    await_checkpoint,
    ending_of,
    learned,
    running,
    tasks,
    trainers_under,
    with_train,
)

from tests.support.processes import PATIENCE, is_alive, wait_until

LAUNCH = {"WORLD_SIZE": 2, "MASTER_PORT": 0}


@pytest.fixture
def long_job(endless_job):
    return endless_job | {"checkpoint_every": 0.05}


def await_end_of(processes):
    wait_until(lambda: not any(is_alive(process.pid) for process in processes))


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_rank_that_dies_or_hangs_ends_all_and_is_named(space, long_job, rank, how):
    flags = ("--hang-timeout", "3") if how == signal.SIGSTOP else ()
    with running(space.command(long_job, "--ranks", "3", *flags)) as first:
        await_checkpoint(space)
        family = psutil.Process(first.pid).children(recursive=True)
        victim = trainers_under(first.pid)[rank]
        victim.send_signal(how)
        result = ending_of(first)
    assert result.returncode != 0
    assert f"rank {rank} (process {victim.pid} on " in result.stderr
    assert ("has been silent" if how == signal.SIGSTOP else "died") in result.stderr
    await_end_of(family)


def test_tasks_end_without_their_launchers_help(space, long_job):
    with tasks(*[space.command(long_job)] * 3) as (first, second, third):
        await_checkpoint(space)
        third.kill()
        results = ending_of(first), ending_of(second)
    assert [result.returncode for result in results] == [1, 1]
    assert f"rank 2 (process {third.pid} on " in results[0].stderr
    assert results[1].stdout + results[1].stderr == ""


def test_a_signal_to_any_rank_stops_all_at_one_step(space, endless_job):
    job = endless_job | {"checkpoint_every": 0.05, "epochs": 1}
    with tasks(*[space.command(job, "--json")] * 2) as (first, second):
        await_checkpoint(space)
        second.send_signal(signal.SIGUSR1)
        results = ending_of(first), ending_of(second)
    assert [result.returncode for result in results] == [-signal.SIGUSR1] * 2
    steps = json.loads(results[0].stdout)["stopped_at"]["step"]
    stopped = learned(space)
    del job["validation"]
    space.train(with_train(job, steps_per_epoch=steps), "--overwrite", "--ranks", "2")
    np.testing.assert_equal(learned(space), stopped)


@pytest.mark.parametrize(("field", "value"), [("x", np.nan), ("y", 7)])
def test_a_wrong_value_is_named_whichever_rank_reads_it(space, small_job, field, value):
    with h5py.File(space.path / "train.h5", "r+") as file:
        file[field][150] = value
    said = space.failure(with_train(small_job, shuffle=False), "--ranks", "2", status=1)
    assert said.startswith("stoker: rank 1 (process ")
    assert f'"{field}"' in said
    assert "in row 150" in said


def test_a_wrong_job_is_told_once(space, small_job):
    with tasks(*[space.command(small_job | {"targets": ["z"]})] * 2) as both:
        results = [ending_of(task) for task in both]
    assert [result.returncode for result in results] == [2, 2]
    assert ['"z"' in result.stderr for result in results] == [True, False]
    assert sorted(path.name for path in space.path.iterdir()) == ["job.json", "test.h5", "train.h5"]


def test_a_wrong_job_is_no_ranks_fault_whichever_finds_it_first(space, small_job):
    job = small_job | {"targets": ["z"]}
    alone = space.failure(job, status=2)
    for _ in range(5):
        assert space.failure(job, "--ranks", "4", status=2) == alone


@pytest.mark.parametrize("differs", ["job", "data"])
def test_ranks_that_differ_are_refused(space, small_job, random, differs):
    job = small_job | {"output": str(space.output), "device": "cpu"}
    (space.path / "other").mkdir()
    (space.path / "other/job.json").write_text(json.dumps(job | {"epochs": 2 + (differs == "job")}))
    (space.path / "job.json").write_text(json.dumps(job))
    for name, rows in (("other/train.h5", 200), ("other/test.h5", 50)):
        space.write_data(name, x=random.random((rows, 12, 2), "float32"), y=np.zeros(rows, int))
    commands = [[space.program, "train", space.path / at / "job.json"] for at in (".", "other")]
    with tasks(*commands) as (first, _):
        result = ending_of(first)
    assert result.returncode == 2
    assert f"rank 1 has {'another job' if differs == 'job' else 'other data'}" in result.stderr


@pytest.mark.parametrize(
    ("rank", "said"), [(0, "rank 1 of 2 did not come"), (1, "no word of rank 0")]
)
def test_a_task_that_stays_alone_trains_nothing(space, small_job, rank, said):
    with running(space.command(small_job, "--hang-timeout", "1"), RANK=rank, **LAUNCH) as task:
        result = ending_of(task)
    assert result.returncode == 1
    assert said in result.stderr
    assert not space.output.exists()


def await_invitation(space, other_than=None):
    def look():
        for path in space.path.glob(".stoker-ranks-*/invitation"):
            try:
                return path.read_text() != other_than and (path, path.read_text())
            except FileNotFoundError:
                return None

    return wait_until(look)


def addresses_of(pid):
    return [(one.laddr.ip, one.status) for one in psutil.Process(pid).net_connections("inet")]


def test_neither_a_killed_run_nor_a_stranger_is_taken_for_a_rank(space, long_job):
    command = space.command(long_job)
    with running(command, RANK=0, **LAUNCH):
        _, stale = await_invitation(space)
    with running(command, RANK=0, **LAUNCH) as first:
        path, fresh = await_invitation(space, other_than=stale)
        assert path.parent.stat().st_mode & 0o777 == 0o700
        assert addresses_of(first.pid) == [("127.0.0.1", "LISTEN")]
        address = ("127.0.0.1", int(fresh.split()[-1]))
        with (
            socket.create_connection(address),
            socket.create_connection(address, PATIENCE) as caller,
        ):
            caller.sendall(f"h{stale.split()[0]} 0.1.0 1 2\n".encode())
            assert caller.recv(100) == b""
            with running(command, RANK=1, **LAUNCH) as second:
                await_checkpoint(space)
                for task in (first, second):
                    assert set(addresses_of(task.pid)) == {("127.0.0.1", "ESTABLISHED")}
    assert not path.parent.exists()


def test_a_task_takes_no_other_listener_for_rank_0(space, small_job):
    command = space.command(small_job, "--json")
    with running(command, RANK=0, **LAUNCH):
        path, stale = await_invitation(space)
    with socket.create_server(("127.0.0.1", 0)) as other:
        other.settimeout(PATIENCE)
        path.write_text(f"{stale.rsplit(maxsplit=1)[0]} {other.getsockname()[1]}\n")
        with running(command, RANK=1, **LAUNCH) as second:
            with other.accept()[0] as call:
                call.sendall(b"hwelcome\nh127.0.0.1\n")
                other.close()
                with running(command, RANK=0, **LAUNCH) as first:
                    assert json.loads(ending_of(first).stdout)["ranks"] == 2
            assert ending_of(second).returncode == 0


def test_check_rehearses_ranks_and_starts_none(space, small_job):
    assert "nothing is wrong" in space.run(small_job, "--ranks", "4", verb="check").stdout
    job = with_train(small_job, drop_last=True, batch_size=64)
    assert "50 samples for each rank" in space.failure(job, "--ranks", "4", verb="check", status=2)
