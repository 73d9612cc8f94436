"""What the user's modules and classes hold now, as far as the code that is sent can reach it.

A worker imports them afresh, and would not see that a script has set `config.ROOT` since.
"""

from __future__ import annotations

import contextlib
import dis
import enum
import functools
import importlib
import importlib.util
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from stoker.hosted.bindings import AllNames, Binding, Item
from stoker.hosted.instances import CACHED_FUNCTION
from stoker.hosted.own_modules import is_own, namespace_of

_WRAPPED = ("__func__", "__wrapped__", "func", "fget", "fset")
_METHODS = (FunctionType, CACHED_FUNCTION, staticmethod, classmethod, property)
_SCALARS = (type(None), int, float, str, PurePath)
_SETTINGS = (*_SCALARS, bytes, tuple, list, dict, set)
_RUN_AS_LOADED = ("__setstate__", "__reduce__", "__reduce_ex__")


class Names(NamedTuple):
    """That a function's code mentions."""

    of_globals: frozenset[str]
    of_imports: frozenset[str]
    all: frozenset[str]


@functools.lru_cache(maxsize=1 << 14)
def names_in(code: CodeType) -> Names:
    inner = [names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    steps = list(dis.get_instructions(code))
    texts = {constant for constant in code.co_consts if isinstance(constant, str)}  # for getattr
    own = Names(
        frozenset(step.argval for step in steps if step.opname.endswith(("_GLOBAL", "LOAD_NAME"))),
        frozenset(_imports_in(steps)),
        frozenset({*code.co_names, *texts}),
    )
    return Names(*(frozenset().union(*parts) for parts in zip(own, *inner, strict=True)))


def _imports_in(steps: list[dis.Instruction]) -> Iterator[str]:
    """With their leading dots. What is imported from a module may be one too."""
    steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, members = (earlier.argval for earlier in steps[place - 2 : place])
            yield "." * level + step.argval
            for member in members or ():
                yield "." * level + f"{step.argval}.{member}".lstrip(".")


class GlobalsOf(NamedTuple):
    """Unpickles as the namespace of a module."""

    module: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _namespace_named, (self.module,)


def _namespace_named(module: str) -> dict[str, Any]:
    return vars(importlib.import_module(module))


class Reach:
    """Is told each function, class and module that is pickled, and finds the bindings behind."""

    def __init__(self, by_value: set[str]) -> None:
        self.modules_met: set[str] = set()
        self.names: set[str] = set()
        self.runs_code_as_loaded = False  # which may read what the bindings set
        self._by_value = by_value
        self._seen: dict[int, object] = {}
        self._modules: list[ModuleType] = []  # own ones, whose attributes the code may read
        self._bound: set[object] = set()
        self._waiting: deque[Binding] = deque()

    def is_imported_own(self, module: object) -> bool:
        return is_own(module) and module not in self._by_value

    def meet(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, ModuleType):
            self.modules_met.add(name := namespace_of(value).get("__name__", ""))
            if self.is_imported_own(name):
                self._modules.append(value)
        elif isinstance(value, type):
            self._meet_class(value)
        elif isinstance(value, FunctionType):
            self._meet_function(value)
        elif hasattr(type(value), "__get__"):
            for name in _WRAPPED:
                self.meet(getattr(value, name, None))

    def bindings(self) -> Iterator[Binding]:
        """Pickling one may lead to more."""
        while True:
            while self._waiting:
                yield self._waiting.popleft()
            for module in self._modules.copy():
                # The name of a setting may be computed.
                for name, value in list(vars(module).items()):
                    if name in self.names or issubclass(type(value), _SETTINGS):
                        self._bind(module, name)
            if not self._waiting:
                return

    def split(self, binding: Binding) -> None:
        """It doesn't pickle as a whole."""
        for member in binding.members(lambda home: is_own(home) or home in self._by_value):
            self._add(member)

    def _bind(self, owner: Any, name: str) -> None:
        value = vars(owner)[name]
        is_special = name.startswith("__") and name.endswith("__")
        if not (is_special and type(value) is not FunctionType) and name != "_abc_impl":
            self._add(Binding(owner, (name,), value))

    def _add(self, binding: Binding) -> None:
        if binding.place not in self._bound:
            self._bound.add(binding.place)
            self._waiting.append(binding)
            self.meet(binding.value)  # even if it turns out not to pickle

    def _meet_class(self, kind: type) -> None:
        self.modules_met.add(str(kind.__module__))
        for base in (*kind.__bases__, type(kind)):
            self.meet(base)
        if issubclass(kind, enum.Enum) and kind.__module__ in self._by_value:
            for member in kind:  # cloudpickle sends only their values
                for name in [name for name in vars(member) if not name.startswith("_")]:
                    self._bind(member, name)
        if is_own(kind.__module__) or kind.__module__ in self._by_value:
            self._add(AllNames(kind, (), sorted(vars(kind))))
            self.runs_code_as_loaded |= not vars(kind).keys().isdisjoint(_RUN_AS_LOADED)
        if not self.is_imported_own(kind.__module__):
            return
        for name, value in list(vars(kind).items()):
            is_descriptor = hasattr(type(value), "__get__")
            if is_descriptor:
                self.meet(value)
            if (type(value) in _METHODS or not is_descriptor) and not issubclass(kind, enum.Enum):
                self._bind(kind, name)

    def _meet_function(self, function: FunctionType) -> None:
        home = function.__globals__.get("__name__")
        self.modules_met.add(str(function.__module__))
        self.meet(vars(function).get("__wrapped__"))
        if not is_own(home) and home not in self._by_value:
            return
        names = names_in(function.__code__)
        self.names |= names.all
        for imported in sorted(names.of_imports):
            with contextlib.suppress(ImportError):
                name = importlib.util.resolve_name(
                    imported, function.__globals__.get("__package__")
                )
                self.meet(sys.modules.get(name))
                self.meet(sys.modules.get(name.partition(".")[0]))
        module, computes_names = sys.modules.get(str(home)), names.of_globals & {"eval", "globals"}
        if computes_names and home in self._by_value:
            for name, value in list(function.__globals__.items()):
                if not name.startswith("_") and (name in names.all or type(value) in _SCALARS):
                    self._add(Binding(function, ("__globals__", Item(name)), value))
        if not self.is_imported_own(home) or namespace_of(module) is not function.__globals__:
            return
        for name in sorted(names.of_globals & function.__globals__.keys()):
            self._bind(module, name)
        if computes_names:
            self.meet(module)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                self.meet(cell.cell_contents)
        if is_found_by_name(function):
            self._bind_within(function)

    def _bind_within(self, function: FunctionType) -> None:
        for name in list(vars(function)):
            self._bind(function, name)
        # The file may have been edited since its import, and a default may be the very object that
        # a global is compared with.
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._add(Binding(function, (name,), getattr(function, name)))
        for place, cell in enumerate(function.__closure__ or ()):
            with contextlib.suppress(ValueError):
                if not callable(value := cell.cell_contents):
                    self._add(
                        Binding(function, ("__closure__", Item(place), "cell_contents"), value)
                    )


def is_found_by_name(value: Any) -> bool:
    found: Any = sys.modules.get(value.__module__)
    for name in getattr(value, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is value
