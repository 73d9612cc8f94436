"""Fields whose `values` are arrays, or pandas's series."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from stoker.errors import SpecError

_MOST_VALUES = 10_000_000  # as in common/spec/values.cpp, but before any is listed
_KEYS_THAT_SET_A_TYPE = ("dtype", "scale", "offset", "normalize", "one_hot")


def with_values_listed(keys: Mapping[str, Any]) -> dict[str, Any]:
    """A stream's keys, in which every such array has become a list that JSON can hold."""
    listed = dict(keys)
    for key in ("fields", "sample_by"):
        if isinstance(keys.get(key), Mapping):
            listed[key] = {name: _field(field) for name, field in keys[key].items()}
    if "group" in keys:
        listed["group"] = _field(keys["group"])
    if isinstance(keys.get("rows"), Mapping):
        listed["rows"] = _field(keys["rows"])
    return listed


def _is_array(value: object) -> bool:
    return getattr(value, "ndim", 0) > 0 and hasattr(value, "__array__")


def _field(field: Any) -> Any:
    if _is_array(field):
        field = {"values": field}
    if not isinstance(field, Mapping):
        return field
    keys = dict(field)
    for key in ("where", "offsets"):
        if key in keys:
            keys[key] = _field(keys[key])
    fill = keys.get("fill")
    if isinstance(fill, float | np.floating) and not math.isfinite(fill):
        keys["fill"] = {"number": str(float(fill))}
    values = keys.get("values")
    if values is None:
        return keys
    if math.prod(getattr(values, "shape", ())) > _MOST_VALUES:
        raise SpecError(
            f'"values" has over {_MOST_VALUES:,} values. Save them with np.save, and give '
            '{"files": PATH}.'
        )
    if _is_array(values) and not hasattr(values, "tolist"):  # as a data frame
        values = np.asarray(values)
    stored = getattr(values, "dtype", "")
    dtype = getattr(stored, "name", str(stored)).removeprefix("torch.")
    is_real = dtype in np.sctypeDict and np.dtype(dtype).kind in "biuf"
    if is_real and all(keys.get(key) is None for key in _KEYS_THAT_SET_A_TYPE):
        keys["dtype"] = dtype
    keys["values"] = _for_json(values)
    return keys


def _for_json(values: Any) -> Any:
    if isinstance(values, np.ndarray) and (
        values.dtype.kind in "biuU" or (values.dtype.kind == "f" and np.isfinite(values).all())
    ):
        return values.tolist()
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, Mapping):
        return {_name(name): _for_json(value) for name, value in values.items()}
    if isinstance(values, list | tuple):
        return [_for_json(value) for value in values]
    if isinstance(values, float) and math.isinf(values):
        return {"number": str(values)}
    is_gap = type(values).__name__ == "NAType" or (isinstance(values, float) and math.isnan(values))
    return None if is_gap else values


def _name(name: object) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)
