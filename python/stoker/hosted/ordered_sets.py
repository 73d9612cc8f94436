"""Sends sets of text in their order, which another interpreter's hashes would change.

Labels are often a name's place in such a set.
"""

from __future__ import annotations

import pickle
import re
from collections.abc import Iterator
from typing import Any

from stoker.hosted.packing import Packer

# The opcodes that begin a set's members, and that end a frozenset. Data may look the same.
_SIGNS_OF_SETS = re.compile(rb"\x8f\x94\(|\x91\x94")


def may_have_sets(packer: Packer) -> bool:
    return _SIGNS_OF_SETS.search(packer.file.getbuffer()) is not None


class SetOrderPacker(Packer):
    """It is slower: only `persistent_id` is asked about a set, and it is asked about everything."""

    def __init__(self, by_value: set[str]) -> None:
        self._stand_ins: dict[int, _StandIn] = {}
        super().__init__(by_value)

    def persistent_id(self, value: Any) -> _StandIn | None:
        if type(value) is not set and type(value) is not frozenset:
            return None
        if len(value) < 2 or not all(isinstance(member, str | bytes) for member in value):
            return None
        return self._stand_ins.setdefault(id(value), _StandIn(value))


class SetOrderUnpickler(pickle.Unpickler):
    def persistent_load(self, ordered: Any) -> Any:
        return ordered


class _StandIn:
    def __init__(self, members: set[Any] | frozenset[Any]) -> None:
        self._members = members

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_order, (type(self._members), list(self._members))


def _in_order(plain: type, members: list[Any]) -> Any:
    ordered = (_Set if plain is set else _FrozenSet)(members)
    ordered.order = dict.fromkeys(members)
    return ordered


class _InOrder:
    plain: Any
    order: dict[Any, None] | None = None

    def __iter__(self: Any) -> Iterator[Any]:
        is_unchanged = self.order is not None and self.order.keys() == self.plain(self)
        return iter(self.order) if is_unchanged else self.plain.__iter__(self)  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.plain, (list(self),)


class _Set(_InOrder, set[Any]):
    plain = set


class _FrozenSet(_InOrder, frozenset[Any]):
    plain = frozenset
