"""Jobs wait for their turn under the real service. The GPUs are the stand-in's."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.processes import BIN, PATIENCE, ask, wait_until

CORES = len(os.sched_getaffinity(0))
STAND_IN = BIN.parent / "stand-in"
# It notes how it was started to train, and then trains as one rank.
NOTING_TRAINER = """#!/bin/bash
case " $* " in
  *" --size "* | *" --try "*) exec "$0.real" "$@" ;;
esac
echo "${CUDA_VISIBLE_DEVICES-unset} ${*:4}" >> "$3/starts"
exec "$0.real" "${@:1:3}"
"""


@pytest.fixture
def wide_job(endless_job):
    return endless_job | {"threads": CORES}


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    kit = tmp_path_factory.mktemp("kit")
    shutil.copytree(BIN.parent / "lib", kit / "lib", copy_function=os.symlink)
    (kit / "bin").mkdir()
    shutil.copy(BIN / "stokerd", kit / "bin")
    shutil.copy(BIN / "stoker-trainer", kit / "bin/stoker-trainer.real")
    (kit / "bin/stoker-worker").symlink_to(BIN / "stoker-worker")
    (kit / "bin/stoker-trainer").write_text(NOTING_TRAINER)
    (kit / "bin/stoker-trainer").chmod(0o755)
    return kit


@pytest.fixture
def gpu_job(endless_job, service, kit, monkeypatch):
    """On a machine of four GPUs, of which the service sees the last three."""
    if not STAND_IN.exists():
        pytest.skip("this build has no CUDA back end")
    (kit / "lib/stoker/cuda.so").unlink()
    (kit / "lib/stoker/cuda.so").symlink_to(STAND_IN / "stand_in_cuda.so")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    machine = {"LD_LIBRARY_PATH": STAND_IN, "STAND_IN_GPUS": "4", "CUDA_VISIBLE_DEVICES": "3,2,1"}
    service.options = {"program": kit / "bin/stokerd", "env": os.environ | machine}
    service.restart()
    return endless_job | {"device": "auto"}


def starts_of(service, number):
    return (service.state / f"{number}/starts").read_text().split("\n")[:-1]


def places(service, *numbers):
    return [service.await_state(number, "queued")["place"] for number in numbers]


def test_jobs_start_in_order_and_end_as_if_they_had_not_waited(space, small_job, wide_job, service):
    first = service.submit(wide_job | {"output": "first"})
    (space.path / "model.json").write_text(json.dumps(small_job["model"]))
    answer = service.run("submit", space.command(small_job | {"model": "model.json"})[2])
    assert f"queued at place 1, and waits for {CORES} core" in answer.stdout
    (space.path / "model.json").write_text("edited for the next job")
    second = service.report("status")["jobs"][1]["id"]
    third = service.submit(small_job | {"output": "third", "threads": 1})

    assert f"waits for job {second}, which is ahead" in service.run("status").stdout
    assert f"held by job {first}" in service.log(second)
    metrics = ask(service.socket, "metrics")["result"]
    assert f'job_queue_place{{id="{third}",name="{space.path}/job.json"}} 2' in metrics
    assert "Wait for its turn" in service.run("set", third, "workers=1").stderr
    assert (service.job(second)["pid"], space.output.exists()) == (None, False)

    with service.start_command("logs", "-f", second) as follower:
        service.report("stop", first)
        assert "epoch 2/2" in follower.communicate(timeout=PATIENCE)[0]
    assert service.report("wait", third)["state"] == "finished"
    written = [(space.path / name / "model.keras").stat().st_mtime_ns for name in ("out", "third")]
    assert written == sorted(written)
    queued = space.results()
    space.train(small_job, "--overwrite")
    assert space.results() == queued


@pytest.mark.parametrize("memory", ["2GiB", "200TiB"], ids=["with room", "without"])
def test_a_wrong_job_is_refused_though_it_would_wait(space, small_job, wide_job, service, memory):
    small_job["train"]["memory"] = memory
    space.train(small_job | {"output": "done"})
    kept = [service.submit(wide_job | {"output": name}) for name in ("running", "queued")]
    for change, words in [
        ({"validation": {"files": "absent.h5"}}, "absent.h5"),
        ({"loss": "categorical_crossentropy"}, "sparse_categorical_crossentropy"),
        ({"output": "done"}, "already holds"),
        ({"output": "done/../queued/"}, f"for job {kept[1]}"),
        ({"device": "cuda:99"}, "GPU"),
    ]:
        result = service.run("submit", space.command(small_job | change)[2])
        assert (result.returncode != 0, words in result.stderr) == (True, True), result.stderr
    assert [job["id"] for job in service.report("status")["jobs"]] == kept


def test_a_checkpoint_that_does_not_fit_is_refused_at_once(space, small_job, wide_job, service):
    space.train(small_job)
    earlier = space.results()
    service.submit(wide_job | {"output": "running"})
    other = small_job | {"train": small_job["train"] | {"seed": 7}}
    refused = service.run("submit", *space.command(other, "--resume")[2:])
    assert '"train.seed" has changed' in refused.stderr
    assert places(service, service.submit(small_job, "--resume")) == [1]
    assert space.results() == earlier


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_places_outlast_the_daemon(wide_job, service, how):
    running, stopped, paused, last = (service.submit(wide_job | {"output": o}) for o in "abcd")
    assert service.report("stop", stopped)["state"] == "stopped"
    assert service.report("pause", paused)["state"] == "paused"
    assert service.report("resume", stopped)["place"] == 2
    newest = service.submit(wide_job)  # by its answer, all before it is on the disk
    service.restart(how)
    assert service.report("resume", paused)["state"] in ("starting", "queued")
    assert places(service, paused, last, stopped, newest) == [1, 2, 3, 4]
    service.await_steps(running)

    service.report("remove", paused)
    service.report("stop", running)
    service.await_steps(last)
    assert places(service, stopped, newest) == [1, 2]


def test_a_crash_keeps_the_cores_and_a_pause_lends_them(wide_job, service):
    first, second = (service.submit(wide_job | {"output": name}) for name in "ab")
    crashed = service.await_steps(first)
    service.strike(crashed, signal.SIGKILL)
    pid = service.await_steps(first, other_than=crashed["pid"])["pid"]
    assert "started trainer" not in service.log(second)

    step = service.report("pause", first)["step"]
    service.await_steps(second)
    assert f"held by job {second}" in service.run("resume", first).stdout
    service.report("stop", second)
    assert service.await_steps(first, beyond=step)["pid"] == pid


def test_a_job_waits_for_memory_by_what_others_really_take(endless_job, service):
    vast = endless_job | {"train": endless_job["train"] | {"memory": "200TiB"}}
    first = service.submit(vast | {"output": "a"})
    service.report("pause", first)
    second = service.submit(endless_job | {"output": "b"})
    service.report("pause", second)
    third = service.submit(vast)
    waits_for = service.job(third)["waits_for"]
    assert f"of memory, held by jobs {first} (paused), {second} (paused)" in waits_for
    service.await_steps(service.submit(vast | {"output": "c"}, "--now"))


def test_ranks_take_groups_of_cores(endless_job, service, kit):
    service.options = {"program": kit / "bin/stokerd"}
    service.restart()
    number = service.submit(endless_job, "--ranks", str(CORES + 1))
    assert f" --ranks {CORES + 1} " in starts_of(service, number)[0]
    assert places(service, service.submit(endless_job | {"output": "b"})) == [1]


@pytest.mark.parametrize("ranks", [0, 257])
def test_a_wrong_number_of_ranks_is_refused_at_once(space, small_job, service, ranks):
    refused = service.run("submit", *space.command(small_job, "--ranks", ranks)[2:])
    assert (refused.returncode, "256" in refused.stderr) == (2, True)
    answer = ask(service.socket, "submit", path="/j", ranks=ranks)
    assert '"params.ranks"' in answer["error"]["message"]
    assert service.report("status")["jobs"] == []


def test_each_job_gets_gpus_of_its_own_and_keeps_them(space, gpu_job, service):
    one = service.submit(gpu_job | {"output": "a"})
    two = service.submit(gpu_job | {"output": "b"}, "--ranks", "2")
    assert starts_of(service, one) == ["3 "]
    assert starts_of(service, two) == ["2,1 --ranks 2 --hang-timeout 20"]
    assert service.job(two)["device"] == "cuda:0"
    assert "libcuda" not in Path(f"/proc/{service.daemon.pid}/maps").read_text()
    refused = service.run("submit", *space.command(gpu_job, "--ranks", "4")[2:])
    assert "needs 4 GPUs, and sees 3" in refused.stderr

    service.report("stop", one)
    service.report("pause", two)
    only_its_own = os.environ | {"CUDA_VISIBLE_DEVICES": "1"}
    three = service.submit(gpu_job, env=only_its_own)
    assert service.job(three)["waits_for"] == f"a GPU, held by job {two} (paused)"
    service.report("resume", two)
    wait_until(lambda: "share" in (service.state / f"{two}/record.json").read_text())
    service.restart(signal.SIGKILL)
    wait_until(lambda: len(starts_of(service, two)) == 2)
    assert (service.job(two)["gpus"], places(service, three)) == (["2", "1"], [1])

    service.report("stop", two)
    assert service.await_steps(three)["gpus"] == ["1"]
    named = service.submit(gpu_job | {"device": "cuda:0", "output": "d"})
    assert (starts_of(service, named), service.job(named)["gpus"]) == (["3,2,1 "], ["3"])
