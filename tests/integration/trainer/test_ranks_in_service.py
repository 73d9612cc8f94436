"""The service runs a job's ranks as one trainer."""

import json
import signal

import pytest
from rank_jobs import await_checkpoint, trainers_under, with_train

from tests.support.processes import is_alive, wait_until


def test_ranks_that_die_or_hang_end_with_the_bytes_of_an_unbroken_run(space, small_job, service):
    job = small_job | {"threads": 1, "checkpoint_every": 0.001, "epochs": 100_000}
    number = service.submit(job, "--ranks", "2", "--hang-timeout", "6")
    now = {"pid": None}
    for rank, how in ((1, signal.SIGKILL), (1, signal.SIGSTOP), (0, signal.SIGKILL)):
        now = service.await_steps(number, other_than=now["pid"])
        await_checkpoint(space)
        ranks = trainers_under(now["pid"])
        ranks[rank].send_signal(how)
        wait_until(lambda ranks=ranks: not any(is_alive(one.pid) for one in ranks))
    service.await_steps(number, other_than=now["pid"])
    wait_until((space.output / "history.json").exists)
    service.report("pause", number)
    service.report("resume", number)
    assert service.report("stop", number)["restarts"] == 3
    setbacks = [line for line in service.log(number).splitlines() if "going on from" in line]
    assert ["rank 1 (process " in line for line in setbacks] == [True, True, False]

    job |= {"epochs": len(space.history()["loss"]) + 3, "checkpoint_every": 60}
    service.await_state(service.submit(job, "--resume", "--ranks", "2"), "finished")
    broken = space.results()
    space.train(job, "--overwrite", "--ranks", "2")
    assert space.results() == broken


def test_a_ranks_hang_doubles_the_timeout_and_the_error_names_the_rank(endless_job, service):
    number = service.submit(endless_job, "--ranks", "2", "--hang-timeout", 6, "--max-restarts", 1)
    now = {"pid": None}
    for timeout, how in ((4, signal.SIGSTOP), (8, signal.SIGKILL)):
        now = service.await_steps(number, other_than=now["pid"])
        first, second = trainers_under(now["pid"])
        assert float(first.cmdline()[-1]) >= timeout
        second.send_signal(how)
    error = service.await_state(number, "failed")["error"]
    assert error.startswith(f"rank 1 (process {second.pid} on ")
    assert "died" in error


def test_a_job_that_must_wait_is_tried_as_its_ranks(space, small_job, endless_job, service):
    job = with_train(small_job, world_size=2) | {"threads": 1}
    space.train(job, "--ranks", "2")
    first = service.submit(endless_job | {"output": "first", "threads": None})

    def refusal(job, *flags):
        return service.run("submit", *space.command(job, "--resume", *flags)[2:]).stderr

    assert '"world_size" is 2, but this run has 3 ranks' in refusal(job, "--ranks", "3")
    assert '"train.batch_size" has changed' in refusal(
        with_train(job, batch_size=5), "--ranks", "2"
    )
    second = service.submit(job | {"epochs": 3}, "--resume", "--ranks", "2")
    service.await_state(second, "queued")
    service.report("stop", first)
    service.await_state(second, "finished")
    assert len(space.history()["loss"]) == 3


def test_the_queue_counts_each_ranks_memory_once(endless_job, service):
    def held(*flags):
        number = service.submit(endless_job, "--overwrite", *flags)
        record = service.state / f"{number}/record.json"

        def once_open():
            share = json.loads(record.read_text()).get("share")
            return share and share["memory"] < 2**30 and share["memory"]

        memory = wait_until(once_open)
        service.report("stop", number)
        return memory

    wide = {"class_name": "Conv1D", "config": {"filters": 2**14, "kernel_size": 1}}
    endless_job["model"]["config"]["layers"].insert(1, wide)
    assert held("--ranks", "3") == pytest.approx(3 * held(), rel=0.2)
