"""What all of a process's Python workers have in common: a daemon, a host and an arena."""

from __future__ import annotations

import os
import subprocess
import sys
import weakref
from typing import Any

from stoker import _native
from stoker.hosted.settings import import_path, worker_environment
from stoker.keys import PathLike
from stoker.programs import program_path

_START_HOST = (
    "import sys; sys.path[:] = sys.argv[1:]; from stoker.hosted.host import serve; serve()"
)

_sites: weakref.WeakValueDictionary[tuple[Any, ...], Site] = weakref.WeakValueDictionary()


class Site:
    """It starts nothing until it is used, and ends with the last loader that refers to it."""

    def __init__(self, socket: PathLike | None) -> None:
        self._socket = socket
        self._native: _native.Site | None = None
        self._arena: _native.Arena | None = None
        # By the addresses of what they are copies of.
        self.deposits: weakref.WeakValueDictionary[Any, _native.Deposit] = (
            weakref.WeakValueDictionary()
        )

    @property
    def arena(self) -> _native.Arena:
        if self._arena is None:
            self._arena = _native.Arena()
        return self._arena

    @property
    def native(self) -> _native.Site:
        if self._native is None:
            flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
            package_home = str(program_path("stokerd").parents[2])
            words = [sys.executable, *flags, "-u", "-c", _START_HOST, *import_path(), package_home]
            self._native = _native.Site(
                self._socket,
                program_path("stokerd"),
                [os.fsencode(word) for word in words],
                worker_environment(),
            )
        return self._native


def current_site(socket: PathLike | None) -> Site:
    socket = socket or os.environ.get("STOKER_SOCKET") or None
    # A private daemon logs to where stderr led as it started.
    try:
        log = os.readlink("/proc/self/fd/2")  # realpath would ask the log's disk
    except OSError:
        log = ""
    return _sites.setdefault((os.getpid(), socket, log), Site(socket))
