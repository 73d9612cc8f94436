"""Iterators that live in workers, one in each, and are read in turn."""

from __future__ import annotations

import abc
from collections import deque
from collections.abc import Iterator
from typing import Any

from stoker import _native
from stoker.errors import Error
from stoker.hosted.crew import Loop
from stoker.hosted.task import Context, Made, Task


class IteratorTask(Task):
    @abc.abstractmethod
    def open(self, context: Context) -> Iterator[Made]:
        """Unlike a generator, it may go on after an exception."""

    def make(self, argument: int, context: Context) -> Made | None:
        context.doing = f"in {self.place}, for its batch {argument:,}"
        if argument != context.steps:
            raise Error(
                f"the worker that ran {self.place} was lost, and an iterator can't be replayed. "
                "Start the loop again. A dataset that is indexed would have gone on."
            )
        context.steps += 1
        if context.iterator is None:
            context.iterator = iter(())  # if it can't be opened
            context.iterator = self.open(context)
        made: Made | None = next(context.iterator, None)
        if made is None:
            context.iterator = iter(())
        return made


class InTurn(Iterator[Any]):
    """A batch from each worker that still has any, round and round."""

    def __init__(self, loop: Loop, workers: int, depth: int, timeout: float | None = None) -> None:
        self._loop: Loop | None = loop
        self._timeout = timeout
        self._asked = [0] * workers
        self._errands: deque[tuple[int, _native.Errand]] = deque()
        for turn in range(workers * depth):
            self._ask(loop, turn % workers)

    def _ask(self, loop: Loop, worker: int) -> None:
        number = self._asked[worker]
        self._errands.append((worker, loop.post(number, number, worker, is_unrepeatable=True)))
        self._asked[worker] += 1

    def __next__(self) -> Any:
        while (loop := self._loop) is not None and self._errands:
            worker, errand = self._errands[0]
            reply = loop.await_reply(errand, self._timeout)
            self._errands.popleft()
            self._ask(loop, worker)
            if (made := loop.open_reply(reply)) is not None:
                return made.batch
            self._errands = deque(other for other in self._errands if other[0] != worker)
        self._loop = None
        raise StopIteration
