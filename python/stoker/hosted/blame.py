"""Finds the attribute for whose sake an object can't be pickled."""

from __future__ import annotations

import contextlib
import functools
import reprlib
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

from stoker.hosted.module_state import is_found_by_name, names_in

Member: TypeAlias = tuple[str, Any]  # the way to it, and itself

_MOST_DEPTH = 50


def find_culprit(roots: list[Member], pickles: Callable[[object], bool]) -> Member | None:
    """The innermost member that fails. `pickles` may be slow, so members are tried in halves."""
    culprit, members, entered = None, roots, set[int]()
    for _ in range(_MOST_DEPTH):
        members = [member for member in members if id(member[1]) not in entered]
        while len(members) > 1:
            half = members[: len(members) // 2]
            members = members[len(half) :] if pickles([value for _, value in half]) else half
        if not members or pickles(members[0][1]):
            break
        culprit = members[0]
        entered.add(id(culprit[1]))
        members = list(_members_of(*culprit))
    return culprit


def _members_of(way: str, value: Any) -> Iterator[Member]:
    if isinstance(value, ModuleType):
        return
    if isinstance(value, FunctionType):
        yield from _members_of_function(way, value)
    elif isinstance(value, MethodType):
        yield from ((f"{way}.__self__", value.__self__), (way, value.__func__))
    elif isinstance(value, staticmethod | classmethod):
        yield way, value.__func__
    elif isinstance(value, property):
        yield way, value.fget
    elif isinstance(value, functools.partial):
        yield from ((f"{way}.{key}", getattr(value, key)) for key in ("func", "args", "keywords"))
    elif isinstance(value, dict):
        yield from ((f"{way}[{reprlib.repr(key)}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        yield from ((f"{way}[{place}]", item) for place, item in enumerate(value))
    elif isinstance(value, type):
        if value.__module__ == "__main__" or not is_found_by_name(value):
            yield from _attributes(way, vars(value))
            yield from ((base.__name__, base) for base in value.__bases__)
    else:
        yield type(value).__name__, type(value)
        if str(type(value).__module__).partition(".")[0] in ("multiprocessing", "threading"):
            return  # their insides are nothing that the user could mend
        with contextlib.suppress(Exception):
            reduction = value.__reduce_ex__(5)
            for state in reduction[2] if isinstance(reduction[2], tuple) else [reduction[2]]:
                yield from _attributes(way, state if isinstance(state, Mapping) else {})


def _attributes(way: str, values: Mapping[str, Any]) -> Iterator[Member]:
    left_out = ("__dict__", "__weakref__", "_abc_impl")
    return ((f"{way}.{name}", value) for name, value in values.items() if name not in left_out)


def _members_of_function(way: str, function: FunctionType) -> Iterator[Member]:
    for name in sorted(names_in(function.__code__).of_globals & function.__globals__.keys()):
        yield f"{way}'s global {name}", function.__globals__[name]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is empty
            yield f"{way}'s variable {name}", cell.cell_contents
    yield f"{way}.__defaults__", function.__defaults__
    yield f"{way}.__kwdefaults__", function.__kwdefaults__
