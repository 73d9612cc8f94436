"""Gives the user's code in a worker the `hash` of the consumer, as a fork would.

Splits and labels are made of such hashes. A running interpreter can't change its own, on which its
dicts rest, so only the user's calls of `hash` are answered differently.
"""

from __future__ import annotations

import builtins
import datetime
import sys
import threading
from pathlib import PurePath
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from stoker import _native
from stoker.errors import SpecError

plain_hash = builtins.hash
_HASHED_AS_TEXT = (PurePath, datetime.date, datetime.time)


class Hashing(NamedTuple):
    """What differs between interpreters."""

    secret: bytes  # empty if it can't be had
    of_none: int
    of_word: int


_own = _consumers = Hashing(_native.hash_secret(), hash(None), hash("word"))
_watched = threading.local()


def current_hashing() -> Hashing:
    return _consumers


def adopt_hashing(hashing: Hashing) -> None:
    global _consumers
    _consumers = hashing


def calls_hash(code: CodeType) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return code.co_name != "__hash__" and ("hash" in code.co_names or any(map(calls_hash, inner)))


def consumers_hash(value: Any, /) -> int:
    if type(value) is int:
        return plain_hash(value)
    # What a `__hash__` returns must fit this interpreter's dicts.
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "__hash__":
        frame = frame.f_back
    return _translated(value) if frame is None else _watching_hash(value)


class _Hashed:
    def __init__(self, value: Any) -> None:
        self._hash = _translated(value)

    def __hash__(self) -> int:
        return self._hash


def _translated(value: Any) -> int:
    if value is None:
        return _consumers.of_none
    has_own_way = isinstance(type(value).__hash__, FunctionType)
    if isinstance(value, tuple | frozenset) and not has_own_way:
        return plain_hash((tuple if isinstance(value, tuple) else frozenset)(map(_Hashed, value)))
    if _consumers.of_word == _own.of_word:
        return plain_hash(value)
    if isinstance(value, str | bytes) and not has_own_way and _consumers.secret:
        return _native.hash_under(_consumers.secret, _as_stored(value))
    _watched.met_text = False
    builtins.hash = _watching_hash  # a library's `__hash__` may hash text too
    try:
        result = _watching_hash(value)
    finally:
        builtins.hash = plain_hash
    if _watched.met_text:
        raise SpecError(
            f"the hash of this {type(value).__qualname__} would differ between the workers and "
            "your process. Hash a string instead, or set PYTHONHASHSEED=0 before Python starts."
        )
    return result


def _as_stored(text: str | bytes) -> bytes:
    if isinstance(text, bytes):
        return bytes(text)
    widest = 0 if text.isascii() else ord(max(text))
    encoding = "latin-1" if widest < 1 << 8 else "utf-16-le" if widest < 1 << 16 else "utf-32-le"
    return text.encode(encoding, "surrogatepass")


def _watching_hash(value: Any, /) -> int:
    result = plain_hash(value)
    if _has_text(value):
        _watched.met_text = True
    return result


def _has_text(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return any(map(_has_text, value))
    return isinstance(value, (str, bytes, memoryview, *_HASHED_AS_TEXT))
