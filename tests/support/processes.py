"""Stoker's real programs, and what /proc says of them."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

BIN = Path(os.environ["STOKER_BIN"]).resolve()
PATIENCE = 60  # only a failing test waits this long


def conda_prefix():
    """The environment whose compiler built the programs, if that was conda's."""
    cache = (BIN.parent / "CMakeCache.txt").read_text()
    prefix = Path(re.search(r"^CMAKE_CXX_COMPILER:\w+=(.*)", cache, re.M)[1]).parents[1]
    return prefix if (prefix / "conda-meta").exists() else None


def run_stoker(*arguments, **options):
    command = [BIN / "stoker", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


def report_of(*arguments):
    result = run_stoker(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def python_command(script, *arguments):
    return [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]


def adopting(command):
    """Under a parent that adopts orphans, as a container's init does. The kernel wakes none."""
    script = """
        import ctypes, signal, subprocess, sys
        ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
        subprocess.run(sys.argv[1:])
        signal.pause()
    """
    return python_command(script, *command)


def with_newest_h5py():
    """An environment whose h5py has a libhdf5 as new as ours."""
    return os.environ | {"PYTHONPATH": str(Path(sys.prefix, "newest-h5py"))}


def run_python(script, *arguments, **options):
    result = subprocess.run(
        python_command(script, *arguments), capture_output=True, text=True, timeout=240, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextlib.contextmanager
def started(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def daemon_at(path, *arguments, program=BIN / "stokerd", **options):
    command = [program, "--socket", path, *arguments]
    with started(command, stderr=subprocess.PIPE, **options) as daemon:
        assert "listening" in daemon.stderr.readline()
        yield daemon


def exchange(path, line):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE)
        connection.connect(str(path))
        connection.sendall(line.encode() + b"\n")
        return json.loads(connection.makefile().readline())


def ask(path, method, /, **params):
    """The whole answer, with its "result" or its "error"."""
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return exchange(path, json.dumps(request))


def signal_child(pid, parent, number):
    """Through a pidfd, so that a number that has been reused is never hit. True if it was sent."""
    with contextlib.suppress(ProcessLookupError):
        process = os.pidfd_open(pid)
        try:
            if status_field(pid, "PPid") == str(parent):
                signal.pidfd_send_signal(process, number)
                return True
        finally:
            os.close(process)
    return False


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return result


def status_field(pid, name):
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return next((line.split()[1] for line in lines if line.startswith(name + ":")), None)


def is_alive(pid):
    return status_field(pid, "State") not in (None, "Z")


def worker_pids(loader):
    return [worker["pid"] for worker in loader.stats()["workers"] if worker["pid"]]


def processes_of(loader):
    """The workers, then their daemon."""
    workers = worker_pids(loader)
    return [*workers, int(status_field(workers[0], "PPid"))]


def segments_of(pid):
    """The inodes of Stoker's shared memory that a process has open or mapped."""
    names = ("/dev/shm/stoker-", "/memfd:stoker")
    maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
    inodes = {int(line.split()[4]) for line in maps if any(name in line for name in names)}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(link).startswith(names):
                inodes.add(link.stat().st_ino)
    return inodes


def children_of(parent):
    pids = [int(entry) for entry in os.listdir("/proc") if entry.isdigit()]
    return [pid for pid in pids if status_field(pid, "PPid") == str(parent)]
