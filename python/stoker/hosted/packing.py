"""Pickles the user's objects as a fork would have seen them."""

from __future__ import annotations

import functools
import io
import linecache
import marshal
import mmap
import pickle
import random
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from stoker import _native
from stoker.hosted import arrays, instances, seeds
from stoker.hosted.handles import reduce_handle
from stoker.hosted.hashes import calls_hash, consumers_hash, plain_hash
from stoker.hosted.mappings import Mappings
from stoker.hosted.module_state import GlobalsOf, Reach, is_found_by_name
from stoker.hosted.own_modules import marshalled

_LEAST_BYTES_SHARED = 256  # an array object itself takes half of that
_CODE = (type, FunctionType, ModuleType)


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Its dumps share their objects, so one Unpickler must load them all, in order."""

    def __init__(self, by_value: set[str]) -> None:
        self.file = io.BytesIO()
        self.buffers: list[memoryview] = []
        self.reach = Reach(by_value)
        self.generators: list[Any] = []
        self.copied_code: list[Any] = []  # classes and functions that no import would find
        self.sources: dict[str, Any] = {}  # of a notebook's cells, for tracebacks
        self._by_value = by_value
        self._traits_of: Any = functools.cache(instances.traits_of)
        self._mappings = Mappings()  # only a hint, as they may change meanwhile
        # No reference to this object: the user's arrays must not wait for the garbage collector.
        is_kept_inside = functools.partial(_is_kept_inside, self.buffers, self._mappings)
        super().__init__(self.file, protocol=5, buffer_callback=is_kept_inside)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            return self._reduce_array(value)
        if issubclass(type(value), _CODE):
            self._note_code(value)
            return self._reduce_code(value)
        if value is plain_hash:
            return _consumers_hash, ()
        if type(value) is CodeType:  # cloudpickle would drop the file's name, which stacks need
            return marshal.loads, (marshalled(value),)
        if (weak := instances.reduce_weak(value)) is not None:
            return weak
        if type(value) is instances.CACHED_FUNCTION:
            self.reach.meet(value)
            is_imported = value.__module__ not in self._by_value and is_found_by_name(value)
            return instances.reduce_cached(value, is_imported) or NotImplemented
        if type(value) is memoryview:  # cloudpickle would make bytes of it
            return _cast, (pickle.PickleBuffer(value.cast("B")), value.format, value.shape)
        self.reach.meet(type(value))
        if _pickles_as_ndarray(type(value)):
            return self._reduce_array(value)
        if seeds.is_generator(value) or type(value) is np.random.SeedSequence:
            for place, shared in enumerate(seeds.global_generators()):
                if value is shared:
                    return _global_generator, (place,)
            self.generators.append(value)
        if type(value) is random.SystemRandom:
            return random.SystemRandom, ()
        reduction = arrays.reduce_tensor(value) or reduce_handle(value)
        if reduction is None and type(value) not in self.dispatch_table:
            reduction = instances.reduce_instance(value, self._traits_of(type(value)))
        return reduction or NotImplemented

    def _reduce_code(self, value: Any) -> Any:
        reduction = super().reducer_override(value)
        is_copied = isinstance(value, FunctionType) and reduction is not NotImplemented
        is_users = is_copied and value.__globals__.get("__name__") in self._by_value
        if is_users and calls_hash(value.__code__):
            _, slots = reduction[2]
            slots["__globals__"].setdefault("hash", consumers_hash)
        return reduction

    def _note_code(self, value: Any) -> None:
        self.reach.meet(value)
        if isinstance(value, ModuleType):
            return
        if value.__module__ in self._by_value or "<locals>" in value.__qualname__:
            self.copied_code.append(value)
        if not isinstance(value, FunctionType):
            return
        home, file = value.__globals__.get("__name__"), value.__code__.co_filename
        if self.reach.is_imported_own(home) and not is_found_by_name(value):
            self.globals_ref.setdefault(id(value.__globals__), GlobalsOf(str(home)))
        entry: Any = linecache.cache.get(file, ())
        if len(entry) == 4 and entry[1] is None:  # it has no time of change, so no file
            self.sources[file] = entry

    def _reduce_array(self, array: Any) -> Any:
        if type(array) is not np.ndarray:
            attributes = {**getattr(array, "__dict__", {})}
            if isinstance(array, np.memmap):
                attributes["_mmap"] = None
            return _array_of_kind, (np.ndarray.view(array, np.ndarray), type(array), attributes)
        is_small = array.base is None and array.nbytes < _LEAST_BYTES_SHARED
        if is_small or not arrays.is_plain_array(array):
            return NotImplemented
        if _is_over_mmap(array) and self._mappings.is_shared_beyond_reach(arrays.address_of(array)):
            raise TypeError("its shared memory has no file; multiprocessing.RawArray's has")
        return arrays.reduce_as_it_lies(array, self._mappings.is_of_file)


def _pickles_as_ndarray(kind: Any) -> bool:
    ways = ("__reduce_ex__", "__reduce__", "__setstate__")
    is_array = issubclass(kind, np.ndarray)
    return is_array and all(getattr(kind, way) is getattr(np.ndarray, way) for way in ways)


def _is_over_mmap(array: Any) -> bool:
    while isinstance(array, np.ndarray | memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    return isinstance(array, mmap.mmap)


def _is_kept_inside(beside: list[memoryview], hint: Mappings, buffer: pickle.PickleBuffer) -> bool:
    memory = buffer.raw()
    is_small = memory.nbytes < _LEAST_BYTES_SHARED
    if is_small and not (memory.nbytes and hint.is_of_file(_native.address_of(memory))):
        return True
    beside.append(memory)
    return False


def _consumers_hash() -> Any:
    return consumers_hash


def _cast(memory: Any, element: Any, shape: list[int]) -> Any:
    return memoryview(memory).cast("B").cast(element, shape)


def _global_generator(place: int) -> Any:
    if place == 2:
        import torch  # noqa: F401
    return seeds.global_generators()[place]


def _array_of_kind(plain: Any, kind: type, attributes: dict[str, Any]) -> Any:
    array = plain.view(kind)
    getattr(array, "__dict__", {}).update(attributes)
    return array
