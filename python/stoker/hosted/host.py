"""The process that imports the libraries once, and forks the workers.

It runs none of the user's code. common/protocol/python_host.hpp has what it tells the daemon.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import importlib
import os
import pickle
import resource
import socket
import sys
import traceback
from typing import NamedTuple, NoReturn

from stoker import _native
from stoker.hosted.worker import Worker

_DAEMON = 3  # the descriptor


class Setup(NamedTuple):
    path: list[str]
    libraries: list[str]
    descriptors: int  # above all that the consumer has open


def serve() -> None:
    _native.belong_to_daemon("stoker-host")
    daemon = socket.socket(fileno=_DAEMON)
    while True:
        slot, descriptors, _, _ = socket.recv_fds(daemon, 16, _native.descriptor_count)
        if not slot:
            return
        setup = pickle.loads(_native.host_setup_in(descriptors[_native.descriptor_roles["setup"]]))
        _import_libraries(setup)
        pid = _fork_orphan(daemon, int(slot), descriptors, setup)
        for descriptor in descriptors:
            os.close(descriptor)
        daemon.send(b"%d\n" % pid)


def _import_libraries(setup: Setup) -> None:
    sys.path[:] = setup.path
    for library in setup.libraries:
        with contextlib.suppress(Exception):  # the worker that needs it will say why
            importlib.import_module(library)
    gc.freeze()  # or each worker's collections would copy their pages


def _fork_orphan(daemon: socket.socket, slot: int, descriptors: list[int], setup: Setup) -> int:
    """Once this returns, the worker is the daemon's child."""
    reading, writing = os.pipe()
    if (between := os.fork()) == 0:
        try:
            if (pid := os.fork()) == 0:
                daemon.close()
                os.close(reading)
                os.close(writing)
                _become_worker(slot, descriptors, setup)
            os.write(writing, b"%d" % pid)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(writing)
    os.waitpid(between, 0)
    with open(reading, "rb", buffering=0) as told:
        return int(told.read(16))


def _become_worker(slot: int, descriptors: list[int], setup: Setup) -> NoReturn:
    os.dup2(descriptors[_native.descriptor_roles["output"]], 1)
    os.dup2(descriptors[_native.descriptor_roles["errors"]], 2)
    worker = Worker(slot, _moved_above(descriptors, setup.descriptors))
    # Only now that it is admitted would the daemon's death end a group of its own.
    os.setpgid(0, 0)
    worker.run()


def _moved_above(descriptors: list[int], first: int) -> list[int]:
    """A number that the user's object has kept must fail here, and not name some other file."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # files are opened again besides
    first = min(first, most // 2)
    moved = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, first) for each in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    while (useless := os.open("/", os.O_PATH)) < first:
        pass
    os.close(useless)
    return moved
