"""Real workers are killed and stopped, and the batches stay the same."""

import contextlib
import os
import random
import signal
import subprocess
import threading
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

import stoker
from tests.support.files import digest, digests, endless, write, write_plain_and_zipped
from tests.support.processes import (
    is_alive,
    processes_of,
    python_command,
    segments_of,
    signal_child,
    started,
    status_field,
    wait_until,
    worker_pids,
)

PLANS = {
    "by row": {"fields": ["plain", "y"]},
    "pooled": {"fields": ["zipped", "y"], "shuffle": "pooled", "memory": "90MiB"},
    "unshuffled": {"fields": ["zipped", "y"], "shuffle": False, "memory": "90MiB"},
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_plain_and_zipped(tmp_path_factory.mktemp("faults"), rows=6000)


@contextlib.contextmanager
def random_faults(loader):
    daemon = processes_of(loader)[-1]
    done = threading.Event()
    chance = random.Random(0)

    def strike():
        while not done.wait(chance.uniform(0.005, 0.08)):
            if pids := worker_pids(loader):
                number = signal.SIGSTOP if chance.random() < 0.3 else signal.SIGKILL
                signal_child(chance.choice(pids), daemon, number)

    striker = threading.Thread(target=strike)
    striker.start()
    try:
        yield
    finally:
        done.set()
        striker.join()


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("workers", [1, 3])
def test_random_kills_and_stops_change_no_batch(path, plan, workers):
    keys = {"batch_size": 100, "workers": workers, **PLANS[plan]}
    seen = []
    with stoker.Loader(path, hang_timeout=0.1, **keys) as loader, random_faults(loader):
        batches = endless(loader)
        while len(seen) < 130 or loader.stats()["restarts"] < 25:
            seen.append(digest(next(batches)))
    with stoker.Loader(path, **keys) as calm:
        assert seen == digests(calm, len(seen))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_all_workers_at_once_are_replaced_on_their_cores(path, number):
    keys = {"fields": ["plain"], "workers": 3}
    with stoker.Loader(path, **keys) as loader:
        before = loader.stats()["workers"]
        for worker in before:
            os.kill(worker["pid"], number)
        assert digests(loader, 100) == digests(stoker.Loader(path, **keys), 100)
        batches = endless(loader)
        wait_until(lambda: next(batches) and loader.stats()["restarts"] >= 3)
        wait_until(lambda: len(worker_pids(loader)) == 3)
        for old, new in zip(before, loader.stats()["workers"], strict=True):
            wait_until(lambda old=old: not is_alive(old["pid"]))
            assert os.sched_getaffinity(new["pid"]) == {old["cpu"]}


def test_a_full_ring_is_no_hang(path):
    with stoker.Loader(path, ["plain"], hang_timeout=0.2) as loader:
        wait_until(lambda: all(worker["state"] == "idle" for worker in loader.stats()["workers"]))
        restarts = loader.stats()["restarts"]
        time.sleep(1.5)
        assert loader.stats()["restarts"] == restarts


def test_a_stream_that_makes_no_progress_gives_up(path):
    with stoker.Loader(path, ["plain"], workers=1, hang_timeout=1000, give_up_after=2) as loader:
        os.kill(worker_pids(loader)[0], signal.SIGSTOP)
        with pytest.raises(stoker.StalledError, match=r"no progress for 2 s.*give_up_after"):
            list(loader)
        assert loader.stats()["state"] == "failed"


def test_workers_run_on_the_cores_asked_for(path):
    cores = sorted(os.sched_getaffinity(0))
    for cpus in ([cores[0]], [cores[-1]], cores[:4]):
        with stoker.Loader(path, ["y"], cpus=cpus, workers=4) as loader:
            workers = loader.stats()["workers"]
            assert {worker["cpu"] for worker in workers} == set(cpus)
            assert all(os.sched_getaffinity(worker["pid"]) == {worker["cpu"]} for worker in workers)
    assert os.sched_getaffinity(0) == set(cores)


def test_a_core_that_does_not_exist_is_refused(path):
    with pytest.raises(stoker.SpecError, match=r'"cpus" asks for 8000, but the cores allowed'):
        stoker.Loader(path, cpus=[8000])


def test_closing_leaves_no_process_segment_or_socket(path):
    before = segments_of(os.getpid())
    with stoker.Loader(path, ["plain"]) as loader:
        digests(loader, 5)
        processes = processes_of(loader)
        socket = Path(os.environ["XDG_RUNTIME_DIR"], "stoker", f"private-{processes[-1]}.sock")
        assert socket.exists()
        assert segments_of(os.getpid()) - before
        assert not list(Path("/dev/shm").glob(f"stoker-{os.getpid()}-*"))
    wait_until(lambda: not any(map(is_alive, processes)))
    assert segments_of(os.getpid()) <= before
    assert not socket.exists()


def test_a_killed_consumer_leaves_no_process(path):
    script = """
        import sys, stoker
        from tests.support.processes import processes_of
        loader = stoker.Loader(sys.argv[1], ["plain"])
        print(*processes_of(loader), flush=True)
        while True:
            for batch in loader: pass
    """
    with started(python_command(script, path), stdout=subprocess.PIPE) as consumer:
        processes = [int(pid) for pid in consumer.stdout.readline().split()]
        assert len(processes) > 1
    wait_until(lambda: not any(map(is_alive, processes)))


def test_workers_die_with_their_daemon(path):
    with stoker.Loader(path, ["plain"]) as loader:
        *workers, daemon = processes_of(loader)
        os.kill(daemon, signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, workers)))


@pytest.mark.parametrize("change", ["truncate", "rewrite"])
@pytest.mark.parametrize("method", ["mapped", "buffered", "distant"])
def test_no_batch_comes_from_a_file_that_has_changed(tmp_path, monkeypatch, change, method):
    monkeypatch.setenv("STOKER_IO", method)
    path = write(tmp_path / "data.h5", {"x": np.ones((2000, 2000), "f4")})
    with stoker.Loader(path) as loader, pytest.raises(stoker.DataError, match=r"data.h5.*changed"):
        for batch in loader:
            assert batch["x"].all()
            if batch.number == 3 and change == "truncate":
                os.truncate(path, 5000)
            elif batch.number == 3:
                with path.open("r+b") as file:
                    file.write(bytes(16_000_000))


@pytest.mark.filterwarnings("ignore:.*to fit in")
@pytest.mark.parametrize("plan", PLANS)
def test_all_processes_together_stay_within_memory(path, plan):
    keys = {**PLANS[plan], "memory": 90 << 20, "workers": 16, "prefetch": 64, "batch_size": 200}
    with stoker.Loader(path, **keys) as loader:
        digests(loader, 200)
        processes = processes_of(loader)
        private = sum(
            int(status_field(pid, key)) for pid in processes for key in ("RssAnon", "VmPTE")
        )
        segments = [
            link.stat()
            for link in Path(f"/proc/{processes[0]}/fd").iterdir()
            if "stoker" in Path(os.readlink(link)).name
        ]
        assert len(segments) == (8 if plan == "unshuffled" else 9)  # with one for sharing
        assert 1024 * private + sum(segment.st_size for segment in segments) <= keys["memory"]


def test_suspending_everything_is_no_hang(path):
    script = """
        import select, sys, stoker
        from tests.support.files import digest, endless
        from tests.support.processes import processes_of
        loader = stoker.Loader(sys.argv[1], ["plain"], workers=2, hang_timeout=2, give_up_after=2)
        before, batches, seen = processes_of(loader), endless(loader), []
        print(*before, flush=True)
        while not select.select([sys.stdin], [], [], 0)[0]:
            seen.append(digest(next(batches)))
        seen += [digest(next(batches)) for _ in range(100)]
        assert processes_of(loader) == before
        print(*seen)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with started(python_command(script, path), **pipes) as consumer:
        processes = [consumer.pid, *map(int, consumer.stdout.readline().split())]
        for pid in processes:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(3.5)
        for pid in processes:
            os.kill(pid, signal.SIGCONT)
        seen = consumer.communicate("\n")[0].split()
        assert consumer.returncode == 0
    assert seen == digests(stoker.Loader(path, ["plain"]), len(seen))


@pytest.mark.parametrize("is_worker_killed", [False, True])
def test_no_batch_comes_from_a_file_rewritten_under_its_index(tmp_path, is_worker_killed):
    """The size stays, but each chunk moves."""

    def fill(rows):
        with h5py.File(tmp_path / "new.h5", "w") as file:
            x = file.create_dataset("x", (2000, 2000), "f4", chunks=(1, 2000), track_times=False)
            for row in rows:
                x[row] = row
        return (tmp_path / "new.h5").read_bytes()

    path, rewritten = tmp_path / "data.h5", fill(reversed(range(2000)))
    path.write_bytes(fill(range(2000)))
    with (
        stoker.Loader(path, workers=1) as loader,
        pytest.raises(stoker.DataError, match=r"data.h5.*changed"),
    ):
        for batch in loader:
            assert (batch["x"] == batch.indices[:, None]).all()
            if batch.number == 3:
                with path.open("r+b") as file:
                    file.write(rewritten[: path.stat().st_size])
                if is_worker_killed:
                    os.kill(worker_pids(loader)[0], signal.SIGKILL)


@pytest.mark.parametrize("stage", ["opening", "reading"])
def test_a_file_on_which_libhdf5_spins_is_reported_as_damaged(tmp_path, stage):
    """A global heap holds both the sources of a virtual dataset and strings of any length."""
    path = tmp_path / "data.h5"
    with h5py.File(path, "w") as file:
        file["plain"] = np.ones((24, 4), "f4")
        if stage == "opening":
            layout = h5py.VirtualLayout((24, 4), "f4")
            layout[:] = h5py.VirtualSource(file["plain"])
            file.create_virtual_dataset("x", layout)
            keys = {"fields": ["x"]}
        else:
            file["name"] = ["a", "b"] * 12
            keys = {"fields": ["plain"], "group": "name", "split": [0, 0.5], "split_by": "groups"}
    content = bytearray(path.read_bytes())
    first_object_size = content.index(b"GCOL") + 24
    content[first_object_size : first_object_size + 2] = (2000).to_bytes(2, "little")
    path.write_bytes(content)
    with pytest.raises(stoker.DataError, match=r"data\.h5.*damaged") as error:
        list(stoker.Loader(path, **keys))
    assert "disk" not in str(error.value).replace(str(tmp_path), "")
