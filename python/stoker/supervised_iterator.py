"""A function that returns an iterator, run in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from stoker.errors import SpecError
from stoker.hosted import seeds
from stoker.hosted.crew import Crew
from stoker.hosted.iterators import InTurn, IteratorTask
from stoker.hosted.task import Context, Made, name_of, samples_in

_BATCHES_AHEAD = 4


class _FunctionTask(IteratorTask):
    def __init__(self, function: Callable[[], Iterable[Any]]) -> None:
        self.function = function
        self.name = self.place = name_of(function)

    def users_objects(self) -> dict[str, Any]:
        return {self.name: self.function}

    def open(self, context: Context) -> Iterator[Made]:
        seed, loop = context.start
        context.seed_globals(seeds.mix(seed, loop))
        if loop > 0 and context.is_first_of_copy:  # or they would repeat the first loop
            context.generators.reseed(seeds.mix(loop))
        batches = self.function()
        if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
            raise SpecError(f"{self.name} must return an iterator, not {type(batches).__name__}.")
        return map(lambda batch: Made(batch, samples_in(batch)), batches)


class SupervisedIterator(Iterable[Any]):
    """Each loop calls the function once, in one worker: more would repeat its batches."""

    def __init__(self, function: Callable[[], Iterable[Any]], keys: Mapping[str, Any]) -> None:
        self._function = function
        self._keys = {**keys, "workers": 1, "prefetch": _BATCHES_AHEAD}
        self._crew = Crew()
        # A draw, or two that are made side by side would give the same random batches.
        self._seed = int(np.random.randint(2**63))
        self._loops = 0

    def __iter__(self) -> Iterator[Any]:
        """A generator, which is what Keras's `fit` takes."""
        loop = self._crew.begin(_FunctionTask(self._function), self._keys, keeps_copies=True)
        loop.start_with((self._seed, self._loops))
        self._loops += 1
        return (batch for batch in InTurn(loop, 1, _BATCHES_AHEAD))

    def stats(self) -> dict[str, Any]:
        """Its entry in `stoker status`: `workers`, `restarts`, `bottleneck` and more."""
        return self._crew.stats()

    def close(self) -> None:
        """Ends the worker, as dropping the last reference does."""
        self._crew.close()
