"""Keeps a worker's import of the user's module from undoing what the run has written since.

A module may save a first checkpoint, or empty its output folder. The consumer's import has done
that.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import marshal
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any

from stoker.hosted.file_writers import OPENERS, Opener
from stoker.hosted.hashes import calls_hash, consumers_hash
from stoker.hosted.spared_files import SparedFiles, path_in

# It may change the arguments and the keywords, and returns False if the call is to be left out.
_Guard = Callable[[SparedFiles, list[Any], dict[str, Any]], bool]

_importing: list[SparedFiles] = []
_thread = threading.local()


def _guard_opening(
    opener: Opener, files: SparedFiles, arguments: list[Any], keywords: dict[str, Any]
) -> bool:
    given = dict(enumerate(arguments))
    path = path_in(given.get(opener.place, keywords.get(opener.keyword)))
    mode = given.get(opener.place + 1, keywords.get(opener.mode_keyword, opener.default_mode))
    if path and (
        scratch := files.scratch_for(path, opener.use_of(mode) if opener.use_of else "replace")
    ):
        if opener.place in given:
            arguments[opener.place] = scratch
        else:
            keywords[opener.keyword] = scratch
    return True


def _guard_making(files: SparedFiles, arguments: list[Any], keywords: dict[str, Any]) -> bool:
    path = path_in(arguments[0] if arguments else keywords.get("path"))
    return path is None or files.may_make_folder(path)


def _guard_removing(files: SparedFiles, arguments: list[Any], keywords: dict[str, Any]) -> bool:
    path = path_in(arguments[0] if arguments else keywords.get("path"))
    return path is None or files.may_remove(path)


def _guard_moving(files: SparedFiles, arguments: list[Any], keywords: dict[str, Any]) -> bool:
    given = dict(zip(("src", "dst"), arguments, strict=False)) | keywords
    source, target = path_in(given.get("src")), path_in(given.get("dst"))
    return not (source and target and files.move(source, target))


def _guard_running(
    place: int, files: SparedFiles, arguments: list[Any], keywords: dict[str, Any]
) -> bool:
    command = (
        arguments[place] if arguments[place:] else keywords.get("args", keywords.get("command"))
    )
    words: Any = command if isinstance(command, list | tuple) else [command]
    directory = path_in(keywords.get("cwd")) or os.getcwd()
    files.check_command([os.fsdecode(word) for word in words if path_in(word)], directory)
    return True


_GUARDS: dict[str, _Guard] = {
    **{opener.name: functools.partial(_guard_opening, opener) for opener in OPENERS},
    **{
        f"{home}{name}": guard
        for home in ("os:", "pathlib:_normal_accessor.")
        for name, guard in [
            ("mkdir", _guard_making),
            ("remove", _guard_removing),
            ("unlink", _guard_removing),
            ("rmdir", _guard_removing),
            ("rename", _guard_moving),
            ("replace", _guard_moving),
        ]
    },
    "shutil:rmtree": _guard_removing,
    "os:system": functools.partial(_guard_running, 0),
    "subprocess:Popen.__init__": functools.partial(_guard_running, 1),
}


def _is_users_import() -> bool:
    """A library that is imported meanwhile may keep its own caches."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        spec: Any = frame.f_globals.get("__spec__")
        if frame.f_code.co_name == "<module>" and getattr(spec, "_initializing", False):
            return isinstance(spec.loader, CodeLoader)
        frame = frame.f_back
    return True  # a thread that the import has started


def _allows(guard: _Guard, arguments: list[Any], keywords: dict[str, Any]) -> bool:
    """It looks at `_importing`, since a module may keep a stand-in by `from ... import`."""
    if not _importing or vars(_thread).get("is_guarding") or not _is_users_import():
        return True
    if any(name.endswith("dir_fd") and value is not None for name, value in keywords.items()):
        return True  # as within an rmtree that was allowed
    _thread.is_guarding = True
    try:
        return guard(_importing[0], arguments, keywords)
    finally:
        _thread.is_guarding = False


def _stand_in(plain: Any, guard: _Guard) -> Any:
    @functools.wraps(plain, updated=())
    def guarded(*arguments: Any, **keywords: Any) -> Any:
        changed = list(arguments)
        return plain(*changed, **keywords) if _allows(guard, changed, keywords) else None

    def initialize(instance: Any, *arguments: Any, **keywords: Any) -> None:
        _allows(guard, changed := list(arguments), keywords)
        plain.__init__(instance, *changed, **keywords)

    if isinstance(plain, type):  # an extension's, which can't be changed
        return type(plain.__name__, (plain,), {"__init__": initialize, "__slots__": ()})
    return guarded


def _replace(undo: contextlib.ExitStack, home: Any, name: str, stand_in: Any) -> None:
    undo.callback(setattr, home, name, getattr(home, name))
    setattr(home, name, stand_in)


@contextlib.contextmanager
def _sparing_files(module: str) -> Iterator[None]:
    waiting = dict(_GUARDS)
    machinery: Any = sys.modules["_frozen_importlib"]
    find_and_load = machinery._find_and_load

    def guard_what_is_imported() -> None:
        for name in list(waiting):
            library, _, way = name.partition(":")
            home, (*steps, last) = sys.modules.get(library), way.split(".")
            for step in steps:
                home = getattr(home, "__dict__", {}).get(step)
            if home is not None and hasattr(home, last) and (guard := waiting.pop(name, None)):
                _replace(undo, home, last, _stand_in(getattr(home, last), guard))

    def import_and_guard(*arguments: Any) -> Any:
        imported = find_and_load(*arguments)
        if _importing:
            guard_what_is_imported()
        return imported

    with contextlib.ExitStack() as undo:
        files = undo.enter_context(contextlib.closing(SparedFiles(module)))
        if not _importing:
            guard_what_is_imported()
            _replace(undo, machinery, "_find_and_load", import_and_guard)
        _importing.append(files)
        undo.callback(_importing.pop)
        yield


class CodeLoader(importlib.machinery.SourceFileLoader):
    """Runs the code that the consumer has read, whatever the file now says."""

    def __init__(self, name: str, origin: str, marshalled: bytes) -> None:
        super().__init__(name, origin)
        self._marshalled = marshalled

    def get_code(self, fullname: str) -> Any:
        return marshal.loads(self._marshalled)

    def exec_module(self, module: ModuleType) -> None:
        if calls_hash(self.get_code(self.name)):
            vars(module)["hash"] = consumers_hash
        with _sparing_files(self.name):
            super().exec_module(module)
