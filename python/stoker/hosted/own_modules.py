"""The user's own modules, as opposed to libraries.

Workers import them from the code that this process has read, so that editing a file during a run
changes no batch.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.abc
import importlib.machinery
import marshal
import os
import pickle
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from stoker.hosted.reimport import CodeLoader


class _Code(NamedTuple):
    origin: str | None
    folders: list[str] | None  # of a package
    marshalled: bytes


_specs: dict[str, object] = {}  # of every module that has been looked at
_codes: dict[str, _Code] = {}
_by_value_turn = threading.RLock()


def namespace_of(module: object) -> dict[str, Any]:
    """Without waking a lazy module."""
    return object.__getattribute__(module, "__dict__") if isinstance(module, ModuleType) else {}


def is_own(name: object) -> bool:
    return name in _codes and name in sys.modules


def read_own_modules() -> None:
    """Those that have been imported, or reloaded, since the last call."""
    # A notebook's autoreload patches modules where they are.
    may_be_patched = _codes if "IPython.extensions.autoreload" in sys.modules else ()
    for name, module in list(sys.modules.items()):
        spec = namespace_of(module).get("__spec__")
        if spec is None or (_specs.get(name) is spec and name not in may_be_patched):
            continue
        _specs[name] = spec
        if name != "__main__" and _is_of_user(name, spec):
            with contextlib.suppress(OSError, SyntaxError, ImportError):
                if (code := _read(name, spec)) != _codes.get(name):
                    _codes[name] = code
                    packed_codes.cache_clear()


def _is_of_user(name: str, spec: Any) -> bool:
    if name.partition(".")[0] in ("stoker", *sys.stdlib_module_names) or name != spec.name:
        return False
    origin = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    is_source = origin.endswith(".py") or (spec.origin is None and os.path.isdir(origin))
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(origin.split(os.sep))
    return is_source and not is_installed and not origin.startswith(_standard_library())


@functools.cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib") + os.sep


def marshalled(code: CodeType) -> bytes:
    """In the version without references, which gives equal bytes for equal code."""
    return marshal.dumps(code, 2)


def _read(name: str, spec: Any) -> _Code:
    folders = spec.submodule_search_locations
    code: Any = compile("", name, "exec")
    if spec.origin is not None:
        code = importlib.machinery.SourceFileLoader(name, spec.origin).get_code(name)
    return _Code(spec.origin, None if folders is None else list(folders), marshalled(code))


@functools.cache
def packed_codes() -> bytes:
    return pickle.dumps(_codes)


def scripts() -> set[str]:
    """A module that is still being imported is one too: importing it would run it again."""
    running = {name for name in _codes if getattr(_specs[name], "_initializing", False)}
    return {"__main__", *(running & sys.modules.keys())}


@contextlib.contextmanager
def scripts_by_value() -> Iterator[set[str]]:
    """Gives all the modules whose code is copied."""
    with _by_value_turn:
        added = scripts() - {"__main__"} - cloudpickle.list_registry_pickle_by_value()
        for name in added:
            cloudpickle.register_pickle_by_value(sys.modules[name])
        try:
            yield {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        finally:
            for name in added:
                cloudpickle.unregister_pickle_by_value(sys.modules[name])


def libraries_behind(names: Iterable[str]) -> list[str]:
    """The libraries among those modules, and those that importing the others would import."""
    left, seen = list(names), {"__main__", "builtins"}
    while left:
        if (name := left.pop()) in seen or name not in sys.modules:
            continue
        seen.add(name)
        left.append(name.rpartition(".")[0])
        if is_own(name):
            left += _modules_used_by(name)
    return sorted(name for name in seen - {"__main__"} if not is_own(name))


def _modules_used_by(name: str) -> Iterator[str]:
    named = marshal.loads(_codes[name].marshalled).co_names
    words = {word for each in named for word in each.split(".")}
    for key, value in list(namespace_of(sys.modules[name]).items()):
        home = value if issubclass(type(value), type | FunctionType) else type(value)
        used = namespace_of(value).get("__name__") or str(home.__module__)
        # A package also holds each of its modules that anything else has imported.
        if used != f"{name}.{key}" or key in words:
            yield used


class Importer(importlib.abc.MetaPathFinder):
    """A worker's first finder. It also reports each new import, which may take long."""

    def __init__(self, on_import: Callable[[], None]) -> None:
        self._on_import = on_import
        self._tried: set[str] = set()
        self._codes: dict[str, _Code] = {}

    def adopt(self, packed: memoryview) -> bool:
        """False if a module that this process has imported has changed."""
        earlier, self._codes = self._codes, pickle.loads(packed)
        return all(self._codes[name] == earlier[name] for name in earlier.keys() & sys.modules)

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in self._tried:
            self._tried.add(name)
            self._on_import()
        if (code := self._codes.get(name)) is None:
            return None
        loader = CodeLoader(name, code.origin or "", code.marshalled)
        spec = importlib.machinery.ModuleSpec(name, loader, origin=code.origin)
        spec.submodule_search_locations = code.folders
        spec.has_location = code.origin is not None
        return spec
