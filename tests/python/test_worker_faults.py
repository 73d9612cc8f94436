"""Faults in the user's code, and in the processes that run it."""

import contextlib
import ctypes
import gc
import hashlib
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import stoker
from stoker import DataLoader
from tests.support.processes import (
    ask,
    daemon_at,
    is_alive,
    processes_of,
    python_command,
    run_stoker,
    segments_of,
    signal_child,
    started,
    wait_until,
    worker_pids,
)

SICK = 37


def sleep():
    time.sleep(1000)


def deadlock():
    lock = threading.Lock()
    with lock, lock:
        pass


def deadlock_holding_the_gil():
    ctypes.PyDLL(None).sleep(1000)
    ctypes.PyDLL(None).pause()  # being asked for the stack has ended the first


def spin():
    while True:
        pass


def segfault():
    ctypes.string_at(0)


def sigkill():
    os.kill(os.getpid(), signal.SIGKILL)


def sigstop():
    os.kill(os.getpid(), signal.SIGSTOP)


def exit_at_once():
    os._exit(3)


FAULTS = [sleep, deadlock, segfault, sigkill]
MORE_FAULTS = [deadlock_holding_the_gil, spin, sigstop, exit_at_once]


class Sickness:
    """Strikes at one sample, so many times among all workers."""

    def __init__(self, fault=None, folder=None, times=1):
        self.fault, self.folder, self.times = fault, folder, times

    def strike(self, index):
        if self.fault and index == SICK and self.strikes() < self.times:
            (self.folder / str(os.getpid())).touch()
            self.fault()

    def strikes(self):
        return len(os.listdir(self.folder))


class Noisy(Sickness, torch.utils.data.Dataset):
    held = np.random.default_rng(5)

    def __len__(self):
        return 64

    def __getitem__(self, index):
        noise = [random.random(), np.random.rand(), torch.rand(()).item(), self.held.random()]
        self.strike(index)
        return torch.full((2000,), float(index)), torch.tensor(noise)


class NoisyMap(Sickness):
    def __call__(self, sample, rng):
        noise = rng.random() + np.random.rand()
        self.strike(sample["y"])
        return {**sample, "noise": noise}


def loader_of(dataset, workers=2, **keys):
    generator = torch.Generator().manual_seed(1)
    return DataLoader(dataset, 4, shuffle=True, num_workers=workers, generator=generator, **keys)


def hash_of(batches):
    digest = hashlib.sha256()
    for batch in batches:
        for part in batch.values() if isinstance(batch, dict) else batch:
            digest.update(np.asarray(part).tobytes())
    return digest.hexdigest()


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """One daemon for most tests, whose log they read. Its host lasts while a loader does."""
    socket = tmp_path_factory.mktemp("daemon") / "stokerd.sock"
    with daemon_at(socket) as daemon, pytest.MonkeyPatch.context() as patch:
        patch.setenv("STOKER_SOCKET", str(socket))
        daemon.lines, daemon.socket = [], socket
        reading = threading.Thread(target=lambda: [daemon.lines.append(x) for x in daemon.stderr])
        reading.start()
        yield daemon
        daemon.terminate()
        daemon.wait()
        reading.join()


@pytest.fixture(scope="module")
def calm_hash(service):
    keeper = loader_of(Noisy())
    yield hash_of(keeper)
    keeper.close()


@pytest.fixture
def log_has(service, calm_hash):
    service.lines.clear()
    return lambda text: wait_until(lambda: any(text in line for line in service.lines))


@pytest.mark.parametrize("fault", FAULTS + MORE_FAULTS)
def test_a_fault_in_getitem_changes_no_batch(fault, tmp_path, calm_hash, log_has):
    dataset = Noisy(fault, tmp_path)
    loader = loader_of(dataset, hang_timeout=0.4)
    assert hash_of(loader) == calm_hash
    assert dataset.strikes() == 1
    assert loader.stats()["restarts"] >= 1
    log_has(f"Noisy.__getitem__ at sample {SICK}")
    if fault not in (sigkill, sigstop, exit_at_once):
        log_has(f" in {fault.__name__}")
    (struck,) = map(int, os.listdir(tmp_path))
    wait_until(lambda: not is_alive(struck))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_map_changes_no_batch(fault, tmp_path, path, log_has):
    with stoker.Loader(path, map=NoisyMap(), workers=1) as calm:
        expected = hash_of(calm)
    sick = NoisyMap(fault, tmp_path)
    with stoker.Loader(path, map=sick, workers=2, hang_timeout=0.4) as loader:
        assert hash_of(loader) == expected
        assert sick.strikes() == 1
        assert loader.stats()["restarts"] >= 1
    log_has(f"at sample {SICK}")
    if fault is not sigkill:
        log_has(f" in {fault.__name__}")


def test_default_deadlines_find_a_hang_and_workers_do_not_matter(tmp_path, calm_hash):
    dataset = Noisy(sleep, tmp_path)
    assert hash_of(loader_of(dataset, "auto")) == calm_hash
    assert dataset.strikes() == 1
    assert hash_of(loader_of(Noisy(), 3)) == calm_hash


def test_a_batch_that_is_dealt_to_a_worker_waits_for_its_replacement(tmp_path, calm_hash):
    loader = loader_of(Noisy(segfault, tmp_path, times=2), worker_init_fn=lambda worker: None)
    assert hash_of(loader) == calm_hash
    assert loader.stats()["restarts"] == 2


def test_slow_code_finishes_and_is_learned_from(calm_hash):
    class Slow:
        def __len__(self):
            return 5

        def __getitem__(self, index):
            time.sleep(0.7 * (index > 0))
            return index

    # The least deadline is then 0.5 s.
    loader = DataLoader(Slow(), num_workers=1, give_up_after=2)
    assert [int(batch) for batch in loader] == list(range(5))
    stats = loader.stats()
    assert stats["restarts"] <= 2
    assert stats["bottleneck"] == "python"
    assert "Python code that waits" in stats["verdict"]
    assert stats["seconds"]["python"] >= 2.8


def test_code_that_always_crashes_is_blamed_and_the_next_loop_starts_afresh(tmp_path, calm_hash):
    dataset = Noisy(segfault, tmp_path, times=3)
    loader = loader_of(dataset)
    with pytest.raises(stoker.Error) as caught:
        list(loader)
    message = str(caught.value)
    assert not isinstance(caught.value, stoker.DataError)
    assert "damaged" not in message
    for part in ("3 workers", f"Noisy.__getitem__ at sample {SICK}", "crashes", "in segfault"):
        assert part in message
    loader.generator.manual_seed(1)
    assert hash_of(loader) == calm_hash


@pytest.mark.parametrize("keys", [{}, {"hang_timeout": 0.2}])
def test_code_that_always_hangs_ends_with_its_stack(tmp_path, calm_hash, keys):
    with pytest.raises(stoker.StalledError) as caught:
        list(loader_of(Noisy(deadlock, tmp_path, times=99), give_up_after=1, **keys))
    assert "disk" not in str(caught.value).splitlines()[0]
    for part in (f"at sample {SICK}", "give_up_after", "in deadlock"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("fault", "keys"),
    [
        (sleep, {"hang_timeout": 0.5}),
        (deadlock, {"give_up_after": 1}),
        (segfault, {}),
        (sigkill, {}),
    ],
)
def test_a_lost_iterator_is_an_error_after_its_sound_batches(fault, keys, tmp_path, calm_hash):
    sickness = Sickness(fault, tmp_path)

    def count():
        for index in range(50):
            sickness.strike(index)
            yield index

    source, taken = stoker.supervise(count, **keys), []
    with pytest.raises(stoker.Error) as caught:
        for index in source:
            taken.append(index)
    assert taken == list(range(SICK))
    assert fault is sigkill or f"in {fault.__name__}" in str(caught.value)
    assert list(source) == list(range(50))


def test_an_iterator_whose_idle_worker_is_killed_does_not_start_again(service, calm_hash):
    source = stoker.supervise(lambda: iter(range(100)))
    batches = iter(source)
    taken = [next(batches)]
    wait_until(lambda: source.stats()["ready"] == source.stats()["prefetch"])
    assert signal_child(worker_pids(source)[0], service.pid, signal.SIGKILL)
    with pytest.raises(stoker.Error, match="can't be replayed"):
        for index in batches:
            taken.append(index)
    assert taken == list(range(len(taken)))


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2])
def test_a_schedulers_warning_to_every_process_spares_an_iterator(service, number):
    source = stoker.supervise(lambda: iter(range(100)))
    batches = iter(source)
    taken = [next(batches)]
    for process in (psutil.Process(service.pid), *psutil.Process(service.pid).children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    assert [*taken, *batches] == list(range(100))
    assert source.stats()["restarts"] == 0


@pytest.mark.parametrize("fault", [sleep, segfault])
def test_what_befalls_a_loop_that_was_left_spares_the_next(fault, tmp_path, calm_hash):
    sickness = Sickness(fault, tmp_path)

    def count():
        yield 0
        sickness.strike(SICK)
        yield 1

    source = stoker.supervise(count)
    left = iter(source)
    assert next(left) == 0
    wait_until(lambda: sickness.strikes() and (fault is sleep or source.stats().get("error")))
    assert list(source) == [0, 1]


def test_a_child_that_the_code_forks_does_not_go_on_as_a_worker(calm_hash):
    def fork(indices):
        if (child := os.fork()) == 0:
            sys.exit(indices[0])
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert list(DataLoader(range(4), num_workers=1, collate_fn=fork)) == [0, 1, 2, 3]


class Strict(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")


@pytest.mark.parametrize(
    ("error", "arrives_as"),
    [
        (KeyError("cat"), KeyError),
        (FileNotFoundError(2, "No such file", "cat.jpg"), FileNotFoundError),
        (UnicodeDecodeError("ascii", b"\xff", 0, 1, "cat"), UnicodeDecodeError),
        (json.JSONDecodeError("cat", "", 0), json.JSONDecodeError),
        (None, Strict),
        (StopIteration("cat"), RuntimeError),
        (SystemExit("cat"), RuntimeError),
        (ValueError("cat\x1b[2J"), ValueError),
    ],
)
def test_an_exception_arrives_with_its_place_and_the_loop_goes_on(
    error, arrives_as, tmp_path, calm_hash
):
    def throw():
        raise error or Strict(7, "cat")

    subset = torch.utils.data.Subset(Noisy(throw, tmp_path), range(64))
    batches = iter(DataLoader(subset, 32, num_workers=1))
    next(batches)
    with pytest.raises(arrives_as) as caught:
        next(batches)
    for part in ("cat", f"sample {SICK}", "in throw\n", "raise error or Strict"):
        assert part in str(caught.value)
    assert "\x1b" not in str(caught.value)
    assert list(batches) == []


def test_what_a_worker_has_started_ends_with_it(tmp_path, calm_hash):
    pid_file = tmp_path / "pid"
    (tmp_path / "strikes").mkdir()

    def wait_for_child():
        child = subprocess.Popen(["sleep", "1000"])
        pid_file.write_text(str(child.pid))
        child.wait()

    loader = loader_of(Noisy(wait_for_child, tmp_path / "strikes"), hang_timeout=1)
    assert hash_of(loader) == calm_hash
    wait_until(lambda: not is_alive(int(pid_file.read_text())))


def test_workers_are_pinned_children_of_the_daemon_with_one_thread(service, calm_hash):
    def look(_):
        import threadpoolctl

        threads = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        return os.getppid(), len(os.sched_getaffinity(0)), threads | {torch.get_num_threads()}

    loader = DataLoader(range(8), num_workers=2, collate_fn=look)
    assert list(loader) == [(service.pid, 1, {1})] * 8
    stream = loader.stats()["id"]
    refusal = ask(service.socket, "set", id=stream, workers=1)["error"]["message"]
    assert '"auto"' in refusal
    assert "range" in run_stoker("status").stdout


def test_workers_killed_at_random_change_no_batch(service, calm_hash):
    loader, draw = loader_of(Noisy()), random.Random(0)

    def harassed():
        for batch in loader:
            for pid in worker_pids(loader):
                if draw.random() < 0.3:
                    signal_child(pid, service.pid, signal.SIGKILL)
            yield batch

    assert hash_of(harassed()) == calm_hash
    assert loader.stats()["restarts"] > 0


def test_ctrl_c_ends_a_wait_and_the_loop_goes_on(tmp_path, calm_hash):
    gate, consumer = tmp_path / "open", os.getpid()
    (tmp_path / "strikes").mkdir()

    def interrupt():
        wait_until(lambda: psutil.Process(consumer).status() == "sleeping" and gate.exists())
        os.kill(consumer, signal.SIGINT)
        wait_until(lambda: not gate.exists())

    loader = DataLoader(Noisy(interrupt, tmp_path / "strikes"), 32, num_workers=1, hang_timeout=60)
    batches = iter(loader)
    next(batches)
    with pytest.raises(KeyboardInterrupt):
        gate.touch()
        next(batches)
    gate.unlink()
    assert next(batches)[0][:, 0].tolist() == list(range(32, 64))


@pytest.fixture
def private(monkeypatch):
    monkeypatch.delenv("STOKER_SOCKET", raising=False)


def family_of(loader):
    """A private daemon and all below it."""
    daemon = psutil.Process(processes_of(loader)[-1])
    return [daemon.pid, *(child.pid for child in daemon.children(recursive=True))]


@pytest.mark.parametrize("victim", ["daemon", "host"])
def test_the_batches_outlast_the_daemon_and_the_host_and_nothing_stays(victim, path, private):
    gc.collect()
    before = segments_of(os.getpid()), set(os.listdir("/proc/self/fd"))
    noisy = eval("lambda sample, rng: {**sample, 'noise': rng.random()}", {})  # needs no PyTorch
    with stoker.Loader(path, map=noisy, batch_size=4, workers=2) as loader:
        expected = hash_of(loader)
        loader.set_epoch(0)
        batches = iter(loader)
        first = next(batches)
        family = family_of(loader)
        daemon, *others = family
        if victim == "daemon":
            assert signal_child(daemon, os.getpid(), signal.SIGKILL)
        else:
            assert all([signal_child(pid, daemon, signal.SIGKILL) for pid in others])
        assert hash_of([first, *batches]) == expected
        family += family_of(loader)
    del first
    wait_until(lambda: not any(map(is_alive, family)))
    assert segments_of(os.getpid()) <= before[0]
    assert set(os.listdir("/proc/self/fd")) <= before[1]


def test_a_killed_consumer_leaves_nothing(private):
    script = """
        import os, stoker, subprocess, sys, time
        def batches():
            yield os.getppid(), subprocess.Popen(["sleep", "1000"]).pid
            time.sleep(1000)
        source = stoker.supervise(batches)
        print(next(iter(source))[0], flush=True)
        time.sleep(1000)
    """
    with started(python_command(script), stdout=subprocess.PIPE) as consumer:
        daemon = psutil.Process(int(consumer.stdout.readline()))
        family = [daemon, *daemon.children(recursive=True)]
        assert {member.name() for member in family} == {
            *("stokerd", "stoker-host", "stoker-worker", "sleep")
        }
    wait_until(lambda: not any(is_alive(member.pid) for member in family))


def test_an_interpreter_that_cannot_start_is_an_error(private, monkeypatch, tmp_path):
    broken = Path(tmp_path, "python")
    broken.write_text("#!/bin/sh\nexit 1\n")
    broken.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(broken))
    with (
        contextlib.closing(stoker.supervise(lambda: iter([1]))) as source,
        pytest.raises(stoker.Error, match="python ended before"),
    ):
        list(source)
