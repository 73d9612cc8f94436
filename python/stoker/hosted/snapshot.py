"""A task and all that it refers to, as they were when a loop began."""

from __future__ import annotations

import contextlib
import gc
import io
import linecache
import pickle
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from stoker import _native
from stoker.errors import SpecError
from stoker.hosted import handles, instances, own_modules
from stoker.hosted.bindings import Binding, put_back_imported_code
from stoker.hosted.blame import find_culprit
from stoker.hosted.keras_seeds import GeneratorsOfCopy
from stoker.hosted.memory import ArenaPlace, Depositor, Place, Views
from stoker.hosted.messages import Codec
from stoker.hosted.ordered_sets import SetOrderPacker, SetOrderUnpickler, may_have_sets
from stoker.hosted.packing import Packer
from stoker.hosted.settings import Settings, plug_ins
from stoker.hosted.site import Site
from stoker.hosted.task import Task


class Index(NamedTuple):
    settings: Settings
    scripts: list[str]
    codes: ArenaPlace
    pickles: ArenaPlace
    buffers: list[Place]


class Snapshot(NamedTuple):
    root: _native.Deposit  # has the Index, and is the same as before, if nothing has changed
    deposits: list[_native.Deposit]
    codec: Codec
    modules: set[str]
    names: set[str]  # that the user's code mentions


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """It would go through every object again and again, as many small ones are made."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Photographer:
    """Takes one loader's snapshots."""

    def __init__(self) -> None:
        self._identity = object()
        self._left_to_import: set[object] = set()  # bindings that don't pickle

    @_collector_paused()
    def take(self, task: Task, site: Site) -> Snapshot:
        own_modules.read_own_modules()
        with own_modules.scripts_by_value() as by_value:
            while (packer := self._pack(task, by_value)) is None:
                pass
        depositor = Depositor(site, self._identity)
        index = Index(
            Settings(),
            sorted(own_modules.scripts()),
            depositor.add("codes", own_modules.packed_codes()),
            depositor.add("pickles", packer.file.getbuffer()),
            depositor.places_of(packer.buffers),
        )
        return Snapshot(
            depositor.finish(pickle.dumps(index)),
            depositor.deposits,
            Codec(packer.copied_code),
            packer.reach.modules_met | set(plug_ins()),
            packer.reach.names,
        )

    def _pack(self, task: Task, by_value: set[str]) -> Packer | None:
        """None if it must start again, without one more binding."""
        packer = Packer(by_value)
        try:
            packer.dump(task)
        except Exception as error:
            raise _refusal(task.users_objects(), by_value, error) from error
        bindings = []
        for binding in packer.reach.bindings():
            if _key_of(binding) in self._left_to_import:
                packer.reach.split(binding)
                continue
            try:
                packer.dump(binding)
                bindings.append(binding)
            except Exception as error:
                # The import would make another, which is shared with nobody.
                if str(type(binding.value).__module__).startswith("multiprocessing."):
                    raise _refusal({binding.way: binding.value}, by_value, error) from error
                self._left_to_import.add(_key_of(binding))
                return None
        # Only now is it known what must come first, and whether the slower way is needed.
        if (has_sets := may_have_sets(packer)) or packer.reach.runs_code_as_loaded:
            packer = (SetOrderPacker if has_sets else Packer)(by_value)
            for item in (*bindings, task):
                packer.dump(item)
        packer.dump(None)
        packer.dump((packer.generators.copy(), packer.copied_code.copy(), packer.sources))
        return packer


def _key_of(binding: Binding) -> object:
    return binding.place, type(binding.value)


def _refusal(roots: dict[str, Any], by_value: set[str], error: Exception) -> SpecError:
    causes = [error]

    def pickles(value: object) -> bool:
        try:
            Packer(by_value).dump(value)
        except Exception as cause:
            causes.append(cause)
            return False
        return True

    way, value = find_culprit(list(roots.items()), pickles) or next(iter(roots.items()))
    return SpecError(
        f"{way}, a {type(value).__qualname__}, can't be sent to the workers: "
        f"{str(causes[-1]).rstrip('.')}. Make it where it is first used, or in worker_init_fn, or "
        "leave it out in __getstate__."
    )


class Copy:
    """A worker's own, of a snapshot."""

    @_collector_paused()
    def __init__(self, index: Index, views: Views) -> None:
        self.deposits = {place.deposit for place in index.buffers if isinstance(place, ArenaPlace)}
        self.is_used = False
        self._files: list[Any] = []
        self._weakly_held: list[Any] = []
        index.settings.apply_to_process()
        index.settings.apply_to_libraries()
        put_back_imported_code()
        for script in index.scripts:
            sys.modules.setdefault(script, ModuleType(script))
        handles.reopened = self._files
        instances.weakly_held = self._weakly_held
        file = io.BytesIO(views.read(index.pickles))
        buffers, self.large_mappings = views.of(index.buffers)
        unpickler = SetOrderUnpickler(file, buffers=buffers)
        while (item := unpickler.load()) is not None:
            if isinstance(item, Binding):
                item.restore()
            else:
                self.task: Task = item
        generators, copied_code, sources = unpickler.load()
        index.settings.apply_to_libraries()
        self.generators = GeneratorsOfCopy(generators)
        self.codec = Codec(copied_code)
        linecache.cache.update(sources)
        for code in copied_code:  # for pickles that the user's code loads
            if code.__module__ in index.scripts and code.__qualname__.isidentifier():
                setattr(sys.modules[code.__module__], code.__qualname__, code)

    def close(self) -> None:
        """libhdf5 would go on from what it has cached of a file that stays open."""
        while self._files:
            self._files.pop().close()
        self._weakly_held.clear()
