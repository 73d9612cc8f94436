"""A disk that hangs, fails or crawls when told to (see faulty_disk/main.cpp), and a distant one."""

import contextlib
import queue
import subprocess
import threading
from pathlib import Path

import pytest

from bench.distant_mount import MountError, distant_mount
from tests.support.processes import BIN, PATIENCE, started

ALWAYS = -1


class FaultyDisk:
    def __init__(self, process, directory):
        # The way into its mount namespace from ours.
        self.path = Path(f"/proc/{process.pid}/root{directory}/data.h5")
        self.inside = ["nsenter", f"--mount=/proc/{process.pid}/ns/mnt"]  # starts a command
        self.struck = []  # the process of each request that met a fault
        self._process = process
        self._answers = queue.Queue()
        self.listener = threading.Thread(target=self._listen)
        self.listener.start()

    def _listen(self):
        for line in self._process.stdout:
            if line.startswith("struck"):
                self.struck.append(int(line.split()[1]))
            else:
                self._answers.put(line)

    def set(self, fault, first=0, end=1 << 40, times=ALWAYS):
        print(fault, first, end, times, file=self._process.stdin, flush=True)
        assert self._answers.get(timeout=PATIENCE) == "ready\n"

    def unplug(self):
        """Ends every request that hangs."""
        self._process.kill()


@contextlib.contextmanager
def faulty_disk(file, directory):
    program = BIN / "faulty-disk"
    if not program.exists():
        pytest.skip("faulty-disk is not built: it needs libfuse3-dev")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with started([program, file, directory], **pipes) as process:
        if not process.stdout.readline():
            pytest.skip(f"FUSE can't be mounted here: {process.stderr.read().strip()}")
        disk = FaultyDisk(process, directory.resolve())
        try:
            yield disk
        finally:
            disk.unplug()
            disk.listener.join()


@contextlib.contextmanager
def far_away(folder, latency=0.002, **settings):
    with contextlib.ExitStack() as stack:
        try:
            mount = stack.enter_context(distant_mount(folder, latency, **settings))
        except MountError as error:
            pytest.skip(str(error))
        yield mount
