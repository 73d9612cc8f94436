"""A worker's life: it takes requests, keeps copies of their tasks, and replies."""

from __future__ import annotations

import faulthandler
import gc
import multiprocessing.resource_tracker
import os
import pickle
import sys
from typing import Any, NamedTuple, NoReturn

from stoker import _native
from stoker.errors import printable
from stoker.hosted.memory import ArenaPlace, Views
from stoker.hosted.messages import Codec, Failure, Request
from stoker.hosted.own_modules import Importer
from stoker.hosted.snapshot import Copy, Index
from stoker.hosted.task import Context


class _Loop(NamedTuple):
    copy: int
    context: Context


class Worker:
    def __init__(self, slot: int, descriptors: list[int]) -> None:
        stacks = descriptors[_native.descriptor_roles["stacks"]]
        faulthandler.enable(stacks)
        faulthandler.register(_native.stack_signal, stacks)
        arena = descriptors[_native.descriptor_roles["arena"]]
        # It would remove the consumer's SharedMemory when this process ends.
        multiprocessing.resource_tracker.register = lambda name, rtype: None
        self._slot = slot
        self._pid = os.getpid()
        self._native = _native.Worker(slot, descriptors)
        self._views = Views(arena)
        self._importer = Importer(self._native.beat)
        sys.meta_path.insert(0, self._importer)
        self._copies: dict[int, Copy] = {}
        self._loops: dict[int, _Loop] = {}
        self._running: int | None = None

    def run(self) -> NoReturn:
        while True:
            if parts := self._native.next_request():
                self._answer(Request(*pickle.loads(parts[0])), parts[1:])
            else:
                self._forget_earlier_loops()

    def _answer(self, request: Request, beside: list[Any]) -> None:
        if request.loop < self._native.oldest_live_loop():  # it is about to be cancelled
            return self._native.reply([b""])
        codec, place, context = Codec(), "as your objects were loaded", None
        try:
            if request.loop != self._running:
                self._native.enter("the loading of your objects", True)
                self._running = None
                self._load(request)
            copy = self._copies[request.copy]
            codec, context = copy.codec, self._loops[request.loop].context
            place = f"in {copy.task.place}"
            if self._running is None:
                self._native.enter(printable(f"the preparation of {copy.task.name}"), True)
                copy.task.begin(context)
                context.has_begun, copy.is_used, self._running = True, True, request.loop
            self._native.enter(printable(copy.task.place), False)
            made = copy.task.make(codec.decode(request.argument, beside), context)
            self._exit_if_forked(0)
            context.doing = "as the batch was sent back"
            self._native.reply(codec.encode(None if made is None else tuple(made)))
        except BaseException as error:
            self._exit_if_forked(error.code or 0 if isinstance(error, SystemExit) else 1)
            failure = Failure.of(error, context.doing if context and context.doing else place)
            try:
                parts = codec.encode(failure)
            except Exception:  # its class doesn't pickle
                parts = codec.encode(failure._replace(kind=RuntimeError))
            self._native.reply(parts)
        finally:
            if context is not None:
                context.doing = ""

    def _exit_if_forked(self, status: object) -> None:
        """A child that the user's code has forked must not go on as this worker."""
        if os.getpid() != self._pid:
            os._exit(status if isinstance(status, int) else 1)

    def _load(self, request: Request) -> None:
        if request.loop in self._loops:
            return
        self._forget_ended_loops(request)
        if request.copy not in self._copies:
            self._copies[request.copy] = self._copy_of(request)
            self._resign_if_memory_is_gone()
        copy = self._copies[request.copy]
        start = pickle.loads(request.start)
        context = Context(self._native, self._slot, copy.generators, start, not copy.is_used)
        self._loops[request.loop] = _Loop(request.copy, context)

    def _forget_earlier_loops(self) -> None:
        oldest = self._native.oldest_live_loop()
        self._loops = {number: loop for number, loop in self._loops.items() if number >= oldest}
        self._drop_copies_but({number for number in self._copies if number >= 0})
        self._native.note_oldest_kept_loop(oldest)

    def _forget_ended_loops(self, request: Request) -> None:
        self._loops = {
            number: loop
            for number, loop in self._loops.items()
            if number in request.live_loops or number > request.newest_loop
        }
        self._drop_copies_but({request.copy})

    def _drop_copies_but(self, wanted: set[int]) -> None:
        wanted |= {loop.copy for loop in self._loops.values()}
        if unwanted := self._copies.keys() - wanted:
            for number in unwanted:
                self._copies[number].task.end()
                self._views.give_back(self._copies[number].large_mappings)
                self._copies.pop(number).close()
            gc.collect()  # some libraries open a file only once at a time

    def _copy_of(self, request: Request) -> Copy:
        offset, size = request.snapshot
        index: Index = pickle.loads(self._views.read(ArenaPlace(offset, 0, size)))
        if not self._importer.adopt(self._views.read(index.codes)):
            self._native.resign()
        return Copy(index, self._views)

    def _resign_if_memory_is_gone(self) -> None:
        """The user's code may have cached a view of an earlier epoch's array, which is freed."""
        kept = set().union(*(copy.deposits for copy in self._copies.values()))
        if self._views.deposits_in_use() <= kept:
            return
        gc.collect()
        if not self._views.deposits_in_use() <= kept:
            self._native.resign()
