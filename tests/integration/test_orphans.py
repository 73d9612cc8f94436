"""What a daemon starts goes with it, however early it is stopped."""

import contextlib
import json
import os
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.support.files import values, write
from tests.support.processes import (
    BIN,
    adopting,
    daemon_at,
    is_alive,
    python_command,
    started,
    wait_until,
)

# The kernel's SIGHUP to orphans doesn't come under every init, so these don't heed it.
STOPPED_PROGRAM = "#!/bin/sh\ntrap '' HUP\nwhile kill -STOP $$; do :; done\n"
STOPPED_AT_FORK = """
import os, signal
first = os.getpid()
def stop_grandchild():
    while first not in (os.getpid(), parent):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        os.kill(os.getpid(), signal.SIGSTOP)
def note_parent():
    global parent
    parent = os.getpid()
os.register_at_fork(before=note_parent, after_in_child=stop_grandchild)
"""
SUPERVISING = """
    import os, stoker, subprocess, sys
    sys.executable = os.environ.get("WORKERS_PYTHON", sys.executable)
    def batches():
        subprocess.run(os.environ["STOPPED_PROGRAM"])
        yield
    list(stoker.supervise(batches))
"""


def family_of(parent):
    return psutil.Process(parent.pid).children(recursive=True)


def stopped_among(processes):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [each for each in processes if each.status() == psutil.STATUS_STOPPED]
    return []


def assert_end_with(parent, processes):
    parent.kill()
    try:
        wait_until(lambda: not any(is_alive(each.pid) for each in processes))
    finally:
        for each in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()


@pytest.fixture
def programs(tmp_path):
    """A real daemon, beside programs that are stopped as they start."""
    shutil.copy(BIN / "stokerd", tmp_path)
    for name in ("stoker-worker", "stoker-trainer", "python"):
        (tmp_path / name).write_text(STOPPED_PROGRAM)
        (tmp_path / name).chmod(0o700)
    return tmp_path


@pytest.mark.parametrize("which", ["worker", "trainer", "host", "forked worker", "worker's child"])
def test_a_process_that_is_stopped_as_it_starts_goes_with_its_daemon(programs, which):
    socket = programs / "d.sock"
    environment = os.environ | {"STOKER_SOCKET": socket, "STOPPED_PROGRAM": programs / "python"}
    command = python_command(SUPERVISING)
    if which == "worker":
        command = [BIN / "stoker", "inspect", programs / "job.json"]
        (programs / "job.json").write_text(json.dumps({"files": "x.h5", "hang_timeout": 100}))
    elif which == "trainer":
        command = [BIN / "stoker", "submit", programs / "job.json"]
        (programs / "job.json").write_text("{}")
    elif which == "host":
        environment["WORKERS_PYTHON"] = programs / "python"
    elif which == "forked worker":
        (programs / "sitecustomize.py").write_text(STOPPED_AT_FORK)
        environment["PYTHONPATH"] += f"{os.pathsep}{programs}"
    with (
        daemon_at(socket, "--state-dir", programs / "jobs", program=programs / "stokerd") as daemon,
        started(command, env=environment) as client,
    ):
        wait_until(lambda: stopped_among(family_of(daemon)))
        for each in (daemon, client):  # neither gets to tidy up
            each.send_signal(signal.SIGSTOP)
        assert_end_with(daemon, family_of(daemon))


def test_a_stopped_private_daemon_goes_with_its_consumer(tmp_path):
    script = """
        import signal, stoker, sys
        loader = stoker.Loader(sys.argv[1], workers=1)
        print(flush=True)
        signal.pause()
    """
    path = write(tmp_path / "data.h5", {"x": values((10, 2))})
    command = adopting(python_command(script, path))
    with started(command, stdout=subprocess.PIPE) as init:
        init.stdout.readline()
        (consumer,) = psutil.Process(init.pid).children()
        (daemon,) = consumer.children()
        daemon.suspend()
        wait_until(lambda: stopped_among([daemon]))
        assert_end_with(consumer, family_of(consumer))
