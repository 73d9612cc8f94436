"""Pickles objects whose authors never meant them to be: a fork asks nothing of a class."""

from __future__ import annotations

import copyreg
import functools
import inspect
import weakref
from types import FunctionType
from typing import Any, NamedTuple

from stoker.hosted.arrays import Reduction

CACHED_FUNCTION = type(functools.cache(len))

weakly_held: list[Any] = []  # in a worker, by the snapshot that is being loaded
_spared: set[int] = set()


class _Traits(NamedTuple):
    has_finalizer: bool
    is_filled_by_us: bool  # pickle would go through its __getattr__, or leave its attributes out
    native_new: Any  # if its own __new__ may want arguments


def _in_python(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name, None), FunctionType)


def traits_of(kind: Any) -> _Traits:
    own_ways = ("__reduce_ex__", "__reduce__", "__setstate__")
    is_default = not any(_in_python(kind, name) for name in own_ways)
    is_default = is_default and kind not in copyreg.dispatch_table
    has_hooks = any(_in_python(kind, name) for name in ("__getattr__", "__setattr__", "__new__"))
    has_native_base = kind.__reduce__ is not object.__reduce__ and kind.__dictoffset__ != 0
    is_told = hasattr(kind, "__getnewargs__") or hasattr(kind, "__getnewargs_ex__")
    native = next(base for base in kind.__mro__ if not _in_python(base, "__new__"))
    return _Traits(
        _in_python(kind, "__del__"),
        is_default and (has_hooks or has_native_base) and not hasattr(kind, "__setstate__"),
        native if is_default and native is not kind and not is_told else None,
    )


def reduce_instance(value: Any, traits: _Traits) -> Reduction | None:
    if not any(traits):
        return None
    kind: Any = type(value)
    reduction = kind.__reduce_ex__(value, 5)
    if isinstance(reduction, str):
        return None
    make, arguments, state, items, pairs, setter = (*reduction, *[None] * 4)[:6]
    if traits.native_new is not None and make is copyreg.__newobj__:  # type: ignore[attr-defined]
        make, arguments = _blank, (traits.native_new, kind)
    if traits.is_filled_by_us:
        attributes = getattr(value, "__dict__", None) if kind.__dictoffset__ else None
        if attributes is value:  # a dict whose keys are its attributes
            state, setter = (), _become_own_attributes
        else:
            is_chosen = _in_python(kind, "__getstate__")
            state, setter = state if state or is_chosen else attributes or None, _fill
    if traits.has_finalizer:
        make, arguments = _made_without_finalizer, (make, arguments)
    return make, arguments, state, items, pairs, setter


def _blank(native: Any, kind: type) -> Any:
    return native.__new__(kind)


def _fill(instance: Any, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes:
        object.__getattribute__(instance, "__dict__").update(attributes)
    for name, value in (slots or {}).items():
        object.__setattr__(instance, name, value)


def _become_own_attributes(instance: Any, _: object) -> None:
    object.__setattr__(instance, "__dict__", instance)


def _made_without_finalizer(make: Any, arguments: tuple[Any, ...]) -> Any:
    """That is for the original to run: it may well delete files."""
    instance = make(*arguments)
    kind, finalize = type(instance), type(instance).__del__
    _spared.add(id(instance))
    if finalize.__globals__ is globals():
        return instance

    @functools.wraps(finalize)
    def finalize_unless_spared(self: Any) -> None:
        if id(self) in _spared:
            _spared.remove(id(self))
        else:
            finalize(self)

    kind.__del__ = finalize_unless_spared
    return instance


def reduce_weak(value: Any) -> Reduction | None:
    if type(value) is weakref.ref:
        return _weak, (weakref.ref, value())
    if type(value) in weakref.ProxyTypes:
        return _weak, (weakref.proxy, value.__repr__.__self__)
    return None


def _weak(make: Any, target: Any) -> Any:
    weakly_held.append(target)
    return make(set() if target is None else target)


def reduce_cached(function: Any, is_imported: bool) -> Reduction | None:
    """Without its answers, but for the one of a function that makes an object once."""
    code = getattr(function.__wrapped__, "__code__", None)
    if code is not None and not any(inspect.getargs(code)) and function.cache_info().currsize == 1:
        return _answering, (function(),)
    return None if is_imported else (_cached, (function.__wrapped__, function.cache_parameters()))


def _answering(answer: Any) -> Any:
    return functools.cache(lambda: answer)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
