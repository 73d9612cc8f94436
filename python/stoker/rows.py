"""`rows` as a list or an array, which may be long. It is handed over a block at a time."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from stoker import _native
from stoker.errors import SpecError
from stoker.keys import keys_json, plain

_BLOCK_ROWS = 1 << 16
_LONGEST_SHOWN = 60


class Request(NamedTuple):
    """A stream's keys, as the native module takes them."""

    json: str
    rows: _native.Rows | None

    @property
    def has_unsorted_rows(self) -> bool:
        """Whether they were listed in an order of their own, which the stream won't keep."""
        return self.rows is not None and not self.rows.was_sorted


def request_for(keys: Mapping[str, Any]) -> Request:
    rows = keys.get("rows")
    if not isinstance(rows, _native.Rows):
        items = _items_of(rows)
        if items is None:
            return Request(keys_json(keys), None)
        rows = _list_rows(items, keys.get("memory"))
    return Request(keys_json({**keys, "rows": []}), rows)


def indices_in(indices: Any) -> NDArray[np.uint64]:
    """Those for `take`, in their order."""
    items = _items_of(indices)
    if items is None:
        raise SpecError("take needs a list of indices, such as batch.indices.")
    try:
        return _as_numbers(items) if len(items) else np.zeros(0, np.uint64)
    except SpecError as error:
        raise SpecError(str(error).replace('"rows"', "the indices")) from None


def _items_of(rows: Any) -> Any:
    """Something to slice, or None if `rows` is no list."""
    if rows is None or isinstance(rows, str | bytes | os.PathLike | Mapping):
        return None
    if isinstance(rows, list | tuple | range):
        return rows
    if hasattr(rows, "tolist") and hasattr(rows, "__getitem__") and getattr(rows, "ndim", 1) > 0:
        return rows
    try:
        items = plain(rows)
    except TypeError as error:
        raise SpecError(f'"rows" can\'t be used: {error}.') from None
    return items if isinstance(items, list) else None


def _list_rows(items: Any, memory: object) -> _native.Rows:
    count = len(items)
    by_place = getattr(items, "iloc", items)  # pandas would slice by label
    is_mask = count > 0 and isinstance(_values_of(by_place[:1])[0], bool)

    def block_at(index: int) -> NDArray[np.uint64]:
        first = index * _BLOCK_ROWS
        block = by_place[first : first + _BLOCK_ROWS]
        if is_mask:
            return (np.flatnonzero(_as_mask(block)) + first).astype(np.uint64)
        return _as_numbers(block)

    blocks = -(-count // _BLOCK_ROWS)
    return _native.Rows(blocks, block_at, count if is_mask else None, keys_json({"memory": memory}))


def _is_plain_array(block: object, kinds: str) -> bool:
    """Not a masked array, whose gaps must be refused."""
    array: Any = block
    return type(block) in (np.ndarray, np.memmap) and array.ndim == 1 and array.dtype.kind in kinds


def _values_of(block: Any) -> list[Any]:
    values: list[Any] = block.tolist() if hasattr(block, "tolist") else list(block)
    if set(map(type, values)) <= {int, bool}:
        return values
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]


def _as_mask(block: Any) -> Any:
    if _is_plain_array(block, "b"):
        return block
    values = _values_of(block)
    for value in values:
        if not isinstance(value, bool):
            _refuse(value, "true or false")
    return values


def _as_numbers(block: Any) -> NDArray[np.uint64]:
    if _is_plain_array(block, "iu") and block.min() >= 0:
        return np.ascontiguousarray(block, np.uint64)
    values = _values_of(block)
    if set(map(type, values)) != {int} or min(values) < 0 or max(values) >= 2**64:
        values = [_as_number(value) for value in values]
    return np.array(values, np.uint64)


def _as_number(value: Any) -> int:
    is_whole = value.is_integer() if isinstance(value, float) else hasattr(value, "__index__")
    if isinstance(value, bool) or not is_whole or not 0 <= int(value) < 2**64:
        _refuse(value, "a whole number, 0 or more")
    return int(value)


def _refuse(value: object, expected: str) -> NoReturn:
    shown = "a list" if isinstance(value, list | tuple) else repr(value)[:_LONGEST_SHOWN]
    raise SpecError(f'each of "rows" must be {expected}, not {shown}.')
