"""Pickles the user's objects as a fork would have seen them."""

from __future__ import annotations

import functools
import io
import linecache
import marshal
import pickle
import random
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from stoker.hosted import arrays, seeds
from stoker.hosted.handles import reduce_handle
from stoker.hosted.mappings import Mappings
from stoker.hosted.module_state import GlobalsOf, Reach, is_found_by_name

_MARSHAL_WITHOUT_REFERENCES = 2  # equal code then gives equal bytes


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
        self._mappings = Mappings()  # only a hint, as they may change meanwhile
        # No reference to this object: the user's arrays must not wait for the garbage collector.
        is_kept_inside = functools.partial(_is_kept_inside, self.buffers, self._mappings)
        super().__init__(self.file, protocol=5, buffer_callback=is_kept_inside)

    def reducer_override(self, value: Any) -> Any:
        if issubclass(type(value), type | FunctionType | ModuleType):
            self._note_code(value)
            return super().reducer_override(value)
        if type(value) is CodeType:  # cloudpickle would drop the file's name, which stacks need
            return marshal.loads, (marshal.dumps(value, _MARSHAL_WITHOUT_REFERENCES),)
        if arrays.is_plain_array(value):
            return self._reduce_array(value)
        if seeds.is_generator(value):
            for place, shared in enumerate(seeds.global_generators()):
                if value is shared:
                    return _global_generator, (place,)
            self.generators.append(value)
        if type(value) is random.SystemRandom:
            return random.SystemRandom, ()
        self.reach.meet(type(value))
        return arrays.reduce_tensor(value) or reduce_handle(value) or NotImplemented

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
        if array.base is None and array.nbytes < arrays.LEAST_BYTES_BESIDE:
            return NotImplemented
        reduction = arrays.reduce_as_it_lies(array, self._mappings.is_of_file)
        if type(array) is np.ndarray:
            return reduction
        facts = {name: getattr(array, name) for name in ("filename", "offset", "mode")}
        return _memmap_from, (*reduction, facts)


def _is_kept_inside(beside: list[memoryview], hint: Mappings, buffer: pickle.PickleBuffer) -> bool:
    memory = buffer.raw()
    if memory.nbytes < arrays.LEAST_BYTES_BESIDE:
        address = arrays.address_of(np.frombuffer(memory, np.uint8))
        if memory.nbytes == 0 or not hint.is_of_file(address):
            return True
    beside.append(memory)
    return False


def _global_generator(place: int) -> Any:
    if place == 2:
        import torch  # noqa: F401
    return seeds.global_generators()[place]


def _memmap_from(make: Any, arguments: tuple[Any, ...], facts: dict[str, Any]) -> Any:
    mapped = make(*arguments).view(np.memmap)
    vars(mapped).update(facts)
    return mapped
