"""Finds a cursor: a place that `__getitem__` keeps for itself, which each worker would repeat."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import itertools
import numbers
import operator
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import GeneratorType
from typing import Any, NamedTuple

import numpy as np

_MOST_DEPTH = 3
_LONGEST_DICT_SEARCHED = 100
_TRIALS = 5  # so that what is drawn at random doesn't pass for a cursor's work


class _Holder(NamedTuple):
    """An object's attributes, or a dict."""

    way: str  # to a member, with {} for its key
    now: dict[Any, Any]
    before: dict[Any, Any]


def make_watching(source: Any, name: str, make: Callable[[], Any]) -> tuple[Any, list[str]]:
    """A batch, and the names of the cursors that it depends on.

    A counter of calls moves too. So if anything has moved, `make` is tried from both places.
    """
    for _ in range(2):  # what moves only once has been set up late, and must not be put back
        holders = list(_holders_in(source, name, type(source).__module__, _MOST_DEPTH))
        batch = make()
        moved = [
            (holder, key)
            for holder in holders
            for key, value in holder.now.items()
            if _has_moved(holder.before.get(key), value)
        ]
        if not moved:
            return batch, []
    moved = [(holder, key) for holder, key in moved if key in holder.before]
    first, second = _digests(batch), _digests(batch := make())
    suspects = {way for way in first if first[way] != second.get(way)}
    for expected in (first, second) * _TRIALS:
        if not suspects:
            return batch, []
        for holder, key in moved if expected is first else ():
            holder.now[key] = _kept(holder.before[key])
        found = _digests(batch := make())
        suspects = {way for way in suspects if found.get(way) == expected.get(way)}
    return batch, [holder.way.format(key) for holder, key in moved if suspects]


def _holders_in(value: Any, way: str, module: str, depth: int) -> Iterator[_Holder]:
    """What a library's objects count is their own affair."""
    way = way.replace("{", "{{").replace("}", "}}")
    if type(value) is dict and len(value) <= _LONGEST_DICT_SEARCHED:
        way, members = way + "[{!r}]", value
    elif type(value).__module__ in (module, "__main__") and hasattr(value, "__dict__"):
        way, members = way + ".{}", vars(value)
    else:
        return
    for key, member in members.items():
        if isinstance(member, GeneratorType):
            (members[key],) = itertools.tee(member, 1)  # which can be copied
    yield _Holder(way, members, {key: _kept(member) for key, member in members.items()})
    for key, member in members.items() if depth > 1 else ():
        yield from _holders_in(member, way.format(key), module, depth - 1)


def _kept(value: Any) -> Any:
    if isinstance(value, list | deque | set | Iterator):
        with contextlib.suppress(Exception):
            return copy.copy(value)
    return value


def _has_moved(before: Any, now: Any) -> bool:
    """Files that have been opened, and caches that have grown, have not."""
    if isinstance(now, Iterator) and not hasattr(now, "fileno"):
        return operator.length_hint(now, -1) != operator.length_hint(before, -2)
    if isinstance(now, list | deque | set | np.ndarray) and type(before) is type(now):
        return operator.length_hint(now) < operator.length_hint(before)
    is_count = isinstance(now, numbers.Integral) and not isinstance(now, bool)
    return is_count and not (isinstance(before, numbers.Integral) and before == now)


def _digests(batch: Any, way: tuple[Any, ...] = ()) -> dict[tuple[Any, ...], bytes]:
    """One for each array: the labels may show a cursor where the inputs have noise."""
    if isinstance(batch, Mapping | list | tuple):
        members = batch.items() if isinstance(batch, Mapping) else enumerate(batch)
        parts = [_digests(member, (*way, key)) for key, member in members]
        return {way: digest for part in parts for way, digest in part.items()}
    try:
        return {way: hashlib.blake2b(np.asarray(batch).tobytes()).digest()}
    except Exception:  # a kind of tensor that NumPy can't hold
        return {}
