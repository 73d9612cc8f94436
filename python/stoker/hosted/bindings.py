"""A value, and the place in a worker's imported module where it belongs."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from stoker.hosted.instances import CACHED_FUNCTION

_MOST_MEMBERS = 1000  # each that fails costs another pickling


class Item(NamedTuple):
    """A step by subscript. Any other is an attribute's name."""

    key: Any


class Binding(NamedTuple):
    owner: Any  # a module, a class or a function
    steps: tuple[str | Item, ...]
    value: Any

    @property
    def place(self) -> tuple[int, tuple[str | Item, ...]]:
        return id(self.owner), self.steps

    @property
    def way(self) -> str:
        steps = (f"[{step.key!r}]" if isinstance(step, Item) else f".{step}" for step in self.steps)
        return str(getattr(self.owner, "__name__", self.owner)) + "".join(steps)

    def members(self, is_users: Callable[[str], bool]) -> Iterator[Binding]:
        """Of a dict or a configuration, which must not all be lost for one that doesn't pickle."""
        kind = type(self.value)
        steps: list[tuple[str | Item, Any]] = []
        if issubclass(kind, dict):
            steps = [(Item(key), item) for key, item in self.value.items()]
        elif kind in (argparse.Namespace, SimpleNamespace) or is_users(kind.__module__):
            steps = list(getattr(self.value, "__dict__", {}).items())
        for step, value in steps[:_MOST_MEMBERS]:
            yield Binding(self.owner, (*self.steps, step), value)

    def restore(self) -> None:
        # A class may guard its attributes, and the import may have made nothing to hold a member.
        with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
            holder, last = self.owner, self.steps[-1]
            for step in self.steps[:-1]:
                holder = holder[step.key] if isinstance(step, Item) else getattr(holder, step)
            if isinstance(last, Item):
                holder[last.key] = self.value
                return
            if last == "__code__" and holder.__code__.co_name != self.value.co_name:
                return  # it has been wrapped here
            imported = getattr(holder, "__dict__", {}).get(last)
            if imported is not self.value and isinstance(imported, _CODE):
                _replaced_code.setdefault((id(holder), last), (holder, imported))
            setattr(holder, last, self.value)
        is_method = type(self.value) in (staticmethod, classmethod)
        if type(cached := self.value.__func__ if is_method else self.value) is CACHED_FUNCTION:
            cached.cache_clear()  # it has answers from an earlier epoch


class AllNames(Binding):
    """Of a class. What a worker has added in an earlier loop goes."""

    __slots__ = ()

    def restore(self) -> None:
        for name in vars(self.owner).keys() - self.value:
            if not name.endswith("__"):
                with contextlib.suppress(AttributeError, TypeError):
                    delattr(self.owner, name)


_CODE = (type, FunctionType, CACHED_FUNCTION, staticmethod, classmethod, property)
_replaced_code: dict[tuple[int, str], tuple[Any, Any]] = {}


def put_back_imported_code() -> None:
    """The next snapshot may name it again."""
    while _replaced_code:
        (_, name), (holder, imported) = _replaced_code.popitem()
        with contextlib.suppress(AttributeError, TypeError):
            setattr(holder, name, imported)
