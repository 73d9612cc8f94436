"""What the user's modules and classes hold now, as far as the code that is sent can reach it.

A worker imports them afresh, and would not see that a script has set `config.ROOT` since.
"""

from __future__ import annotations

import contextlib
import dis
import enum
import functools
import importlib
import sys
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from stoker.hosted.own_modules import is_own, namespace_of

_WRAPPED = ("__func__", "__wrapped__", "func", "fget", "fset")
_LRU_CACHE = type(functools.cache(len))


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
        frozenset(step.argval for step in steps if step.opname == "IMPORT_NAME"),
        frozenset({*code.co_names, *texts}),
    )
    return Names(*(frozenset().union(*parts) for parts in zip(own, *inner, strict=True)))


class Binding(NamedTuple):
    owner: Any  # a module, a class or a function
    name: str
    value: Any

    @property
    def key(self) -> tuple[int, str]:
        return id(self.owner), self.name

    def restore(self) -> None:
        with contextlib.suppress(AttributeError, TypeError):  # a class may guard its attributes
            setattr(self.owner, self.name, self.value)
        if isinstance(self.value, _LRU_CACHE):
            self.value.cache_clear()  # it has answers from an earlier epoch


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
        self._by_value = by_value
        self._seen: dict[int, object] = {}
        self._modules: list[ModuleType] = []  # own ones, whose attributes the code may read
        self._bound: set[tuple[int, str]] = set()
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
                for name in sorted(self.names & vars(module).keys()):
                    self._bind(module, name)
            if not self._waiting:
                return

    def _bind(self, owner: Any, name: str) -> None:
        value = vars(owner)[name]
        is_special = name.startswith("__") and not isinstance(value, FunctionType)
        if is_special or name == "_abc_impl" or (id(owner), name) in self._bound:
            return
        self._add(Binding(owner, name, value))

    def _add(self, binding: Binding) -> None:
        self._bound.add(binding.key)
        self._waiting.append(binding)
        self.meet(binding.value)  # even if it turns out not to pickle

    def _meet_class(self, kind: type) -> None:
        self.modules_met.add(str(kind.__module__))
        for base in kind.__bases__:
            self.meet(base)
        if not self.is_imported_own(kind.__module__):
            return
        for name, value in list(vars(kind).items()):
            is_descriptor = hasattr(type(value), "__get__")
            is_rebound = isinstance(value, FunctionType | _LRU_CACHE) or not is_descriptor
            if is_rebound and not issubclass(kind, enum.Enum):
                self._bind(kind, name)
            elif is_descriptor:
                self.meet(value)

    def _meet_function(self, function: FunctionType) -> None:
        home = function.__globals__.get("__name__")
        self.modules_met.add(str(function.__module__))
        self.meet(vars(function).get("__wrapped__"))
        if not is_own(home) and home not in self._by_value:
            return
        names = names_in(function.__code__)
        self.names |= names.all
        for imported in names.of_imports:
            self.meet(sys.modules.get(imported))
            self.meet(sys.modules.get(imported.partition(".")[0]))
        module = sys.modules.get(str(home))
        if not self.is_imported_own(home) or namespace_of(module) is not function.__globals__:
            return
        for name in sorted(names.of_globals & function.__globals__.keys()):
            self._bind(module, name)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                self.meet(cell.cell_contents)
        # A default may be the very object that a global is compared with.
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name) and is_found_by_name(function):
                self._add(Binding(function, name, getattr(function, name)))


def is_found_by_name(value: Any) -> bool:
    found: Any = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value
