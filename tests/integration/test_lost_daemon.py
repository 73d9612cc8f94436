"""Real daemons are killed and stopped, and the batches stay the same."""

import contextlib
import os
import random
import signal
import subprocess
import threading
from pathlib import Path

import pytest

import stoker
from tests.support.files import digest, digests, endless, write_plain_and_zipped
from tests.support.processes import (
    BIN,
    daemon_at,
    is_alive,
    processes_of,
    python_command,
    segments_of,
    started,
    status_field,
    wait_until,
)

PLANS = {
    "by row": {"fields": ["plain", "y"]},
    "cached": {"fields": ["zipped", "y"]},
    "pooled": {"fields": ["zipped", "y"], "shuffle": "pooled", "memory": "90MiB"},
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_plain_and_zipped(tmp_path_factory.mktemp("daemons"), rows=3000)


def calm_digests(path, count, **keys):
    with stoker.Loader(path, **keys) as loader:
        return digests(loader, count)


def daemon_of(loader):
    return processes_of(loader)[-1]


def children():
    """This process's, among them its private daemons."""
    tasks = Path("/proc").glob("[0-9]*")
    return {int(task.name) for task in tasks if status_field(task.name, "PPid") == str(os.getpid())}


@contextlib.contextmanager
def new_daemons_killed(times, longest_life):
    """Yields the list of its victims, which grows."""
    others, victims, done = children(), [], threading.Event()
    chance = random.Random(0)

    def strike():
        while len(victims) < times and not done.wait(chance.uniform(0, longest_life)):
            for pid in children() - others - set(victims):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                    victims.append(pid)

    striker = threading.Thread(target=strike)
    striker.start()
    try:
        yield victims
    finally:
        done.set()
        striker.join()


@pytest.mark.parametrize("plan", PLANS)
def test_daemons_killed_at_random_change_no_batch(path, plan):
    keys = {"batch_size": 100, "workers": 2, **PLANS[plan]}
    seen = []
    with new_daemons_killed(8, 0.15) as victims, stoker.Loader(path, **keys) as loader:
        batches = endless(loader)
        while len(victims) < 8:
            seen.append(digest(next(batches)))
        seen += [digest(next(batches)) for _ in range(70)]
        assert daemon_of(loader) not in victims
    assert seen == calm_digests(path, len(seen), **keys)
    assert not children() & set(victims)
    sockets = Path(os.environ["XDG_RUNTIME_DIR"], "stoker")
    assert not any((sockets / f"private-{pid}.sock").exists() for pid in victims)


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2])
def test_a_schedulers_warning_to_every_process_ends_none(path, number):
    with stoker.Loader(path, ["plain"], workers=1) as loader:
        batches = endless(loader)
        next(batches)
        processes = processes_of(loader)
        for pid in processes:
            os.kill(pid, number)
        for _ in range(100):
            next(batches)
        assert processes_of(loader) == processes


@pytest.mark.parametrize("longest_life", [0.005, 0.03, 0.1])
def test_daemons_killed_while_opening_change_no_batch(path, longest_life):
    keys = {"fields": {"x": {"dataset": "zipped", "normalize": "standard"}}, "workers": 2}
    with new_daemons_killed(5, longest_life) as victims, stoker.Loader(path, **keys) as loader:
        wait_until(lambda: victims)
        seen = digests(loader, 20)
    assert seen == calm_digests(path, 20, **keys)


def test_streams_that_share_a_daemon_share_the_next(path):
    def read_both(train, validation):
        return digests(train, 100), digests(validation, 100)

    with stoker.Loader(path, ["plain"]) as train, train.derive(shuffle=False) as validation:
        expected = read_both(train, validation)
    with stoker.Loader(path, ["plain"]) as train, train.derive(shuffle=False) as validation:
        first = daemon_of(train)
        os.kill(first, signal.SIGKILL)
        assert train.stats()["state"] == "no daemon"
        assert read_both(train, validation) == expected
        assert daemon_of(train) == daemon_of(validation) != first


@pytest.mark.parametrize("is_restarted", [True, False])
def test_a_named_daemon_is_found_again_or_done_without(path, tmp_path, is_restarted):
    socket = tmp_path / "d.sock"
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(daemon_at(socket))
        loader = stack.enter_context(stoker.Loader(path, ["plain"], socket=socket))
        first.kill()
        first.wait()
        second = stack.enter_context(daemon_at(socket)).pid if is_restarted else None
        assert digests(loader, 100) == calm_digests(path, 100, fields=["plain"])
        assert daemon_of(loader) == second if is_restarted else daemon_of(loader) in children()


@pytest.mark.parametrize("is_named", [True, False])
def test_a_stopped_daemon_and_its_stopped_workers_are_left_behind(path, tmp_path, is_named):
    keys = {"workers": 2, **PLANS["pooled"]}
    expected = calm_digests(path, 300, **keys)
    socket = tmp_path / "d.sock"
    with (
        daemon_at(socket) as named,
        stoker.Loader(path, socket=socket if is_named else None, **keys) as loader,
    ):
        wait_until(lambda: all(worker["state"] == "idle" for worker in loader.stats()["workers"]))
        *workers, daemon = processes_of(loader)
        os.kill(daemon, signal.SIGSTOP)
        for worker in workers:
            os.kill(worker, signal.SIGSTOP)
        batches = endless(loader)
        seen = [digest(next(batches)) for _ in range(150)]
        wait_until(lambda: not any(map(is_alive, workers)))
        wait_until(lambda: is_alive(daemon) == is_named)
        named.send_signal(signal.SIGCONT)  # it must not meddle now
        seen += [digest(next(batches)) for _ in range(150)]
    assert seen == expected


def test_ctrl_c_ends_the_wait_for_a_silent_daemon(path, tmp_path):
    """The socket here accepts and never answers, so the Loader waits until it is interrupted."""
    script = """
        import os, signal, socket, sys, threading, stoker
        listener = socket.create_server(sys.argv[2], family=socket.AF_UNIX)
        def interrupt():
            global connection
            connection = listener.accept()[0]
            connection.recv(1)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt).start()
        try:
            stoker.Loader(sys.argv[1], socket=sys.argv[2])
        except KeyboardInterrupt:
            print("interrupted")
    """
    command = python_command(script, path, tmp_path / "d.sock")
    result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (result.stdout, result.stderr) == ("interrupted\n", "")


def test_a_daemon_that_never_starts_is_an_error(path, tmp_path):
    (tmp_path / "stoker").write_bytes((BIN / "stoker").read_bytes())
    (tmp_path / "stokerd").write_text("#!/bin/sh\nexit 1\n")
    for program in ("stoker", "stokerd"):
        (tmp_path / program).chmod(0o700)
    result = subprocess.run([tmp_path / "stoker", "inspect", path], capture_output=True, text=True)
    assert result.returncode == 1
    assert "10 daemons in a row died" in result.stderr


def test_a_forked_child_keeps_nothing_of_a_killed_consumer_but_its_own_batch(path):
    script = """
        import os, sys, stoker
        from tests.support.processes import processes_of
        loader = stoker.Loader(sys.argv[1], ["zipped"])
        batch = next(iter(loader))
        total, processes = batch["zipped"].sum(), processes_of(loader)
        if os.fork() == 0:
            print(os.getpid(), *processes, flush=True)
            sys.stdin.readline()
            print(batch["zipped"].sum() == total, flush=True)
            os._exit(0)
        os.wait()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with started(python_command(script, path), **pipes) as consumer:
        child, *processes = map(int, consumer.stdout.readline().split())
        assert len(segments_of(consumer.pid)) == 10
        consumer.kill()
        wait_until(lambda: not any(map(is_alive, processes)))
        assert segments_of(child) == set()
        print(file=consumer.stdin, flush=True)
        assert consumer.stdout.readline() == "True\n"
