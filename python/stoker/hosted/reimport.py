"""Keeps a worker's import of the user's module from undoing what the run has written since.

A module may start a log with "w", or empty its output folder. The consumer's import has done that.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.machinery
import io
import marshal
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

_importing: list[str] = []
_plain_open = builtins.open


@contextlib.contextmanager
def _sparing_files(module: str) -> Iterator[None]:
    """The stand-ins look at `_importing`, since the module may keep one by `from ... import`."""
    changes: list[tuple[Any, str, Any]] = [(builtins, "open", _open), (io, "open", _open)]
    removers = ((os, "remove"), (os, "unlink"), (shutil, "rmtree"))
    changes += [(home, name, _sparing(getattr(home, name))) for home, name in removers]
    if (h5py := sys.modules.get("h5py")) is not None:  # libhdf5 opens files by itself
        changes.append((h5py.File, "__init__", _sparing_hdf5(h5py.File.__init__)))
    with contextlib.ExitStack() as undo:
        for home, name, stand_in in changes if not _importing else ():
            undo.callback(setattr, home, name, getattr(home, name))
            setattr(home, name, stand_in)
        _importing.append(module)
        undo.callback(_importing.pop)
        yield


def _open(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
    file = os.devnull if "w" in mode and _is_spared(file) else file
    return _plain_open(file, mode, *arguments, **keywords)


def _is_spared(file: Any) -> bool:
    is_path = isinstance(file, str | bytes | os.PathLike)
    return bool(_importing and is_path and os.path.isfile(file) and os.path.getsize(file))


def _sparing_hdf5(initialize: Callable[..., None]) -> Callable[..., None]:
    def open_file(file: Any, name: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> None:
        name = io.BytesIO() if mode == "w" and _is_spared(name) else name
        initialize(file, name, mode, *arguments, **keywords)

    return open_file


def _sparing(remove: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(remove)
    def remove_unless_imported(*arguments: Any, **keywords: Any) -> None:
        caller = sys._getframe(1)
        while caller.f_back and str(caller.f_globals.get("__name__")).startswith("pathlib"):
            caller = caller.f_back
        # A library that is imported meanwhile may clear up after itself.
        if not (_importing and isinstance(caller.f_globals.get("__loader__"), CodeLoader)):
            remove(*arguments, **keywords)

    return remove_unless_imported


class CodeLoader(importlib.machinery.SourceFileLoader):
    """Runs the code that the consumer has read, whatever the file now says."""

    def __init__(self, name: str, origin: str, marshalled: bytes) -> None:
        super().__init__(name, origin)
        self._marshalled = marshalled

    def get_code(self, fullname: str) -> Any:
        return marshal.loads(self._marshalled)

    def exec_module(self, module: ModuleType) -> None:
        with _sparing_files(self.name):
            super().exec_module(module)
