"""What a worker is asked to do."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

from stoker import _native
from stoker.hosted.keras_seeds import seed_keras_globals
from stoker.hosted.seeds import HeldGenerators, seed_globals


class Made(NamedTuple):
    batch: Any
    samples: int


class Context:
    """What a task has in a worker, for one loop."""

    def __init__(
        self,
        worker: _native.Worker,
        index: int,
        generators: HeldGenerators,
        start: Any,
        is_first_of_copy: bool,
    ) -> None:
        self.worker = worker
        self.index = index  # of the worker
        self.generators = generators
        self.start = start  # what the consumer said of the loop
        self.is_first_of_copy = is_first_of_copy  # no earlier loop has used this copy of the task
        self.has_begun = False
        self.doing = ""  # for an exception's message, such as "for sample 7"
        self.iterator: Any = None
        self.steps = 0  # that the iterator has made

    def seed_globals(self, seed: int) -> None:
        seed_globals(seed)
        seed_keras_globals(seed)

    def seed(self, seed: int) -> None:
        """Every generator, for one batch."""
        self.seed_globals(seed)
        self.generators.reseed(seed)


class Task(abc.ABC):
    """It is pickled as each loop starts, with all the user's objects that it refers to."""

    name: str  # in `stoker status`
    place: str  # the user's code, for messages

    @abc.abstractmethod
    def users_objects(self) -> dict[str, Any]:
        """By the names that the user knows them by."""

    def begin(self, context: Context) -> None:  # noqa: B027
        """Before this worker's first batch of a loop, and again after a batch of another."""

    def end(self) -> None:  # noqa: B027
        """Before this copy is dropped."""

    @abc.abstractmethod
    def make(self, argument: Any, context: Context) -> Made | None:
        """None says that an iterator has ended."""


def name_of(code: Any) -> str:
    return str(getattr(code, "__qualname__", type(code).__qualname__)).rpartition("<locals>.")[2]


def samples_in(batch: Any) -> int:
    """A guess, for `stats` alone."""
    while isinstance(batch, Mapping | list | tuple) and batch:
        batch = next(iter(batch.values())) if isinstance(batch, Mapping) else batch[0]
    shape = getattr(batch, "shape", None)
    return shape[0] if isinstance(shape, tuple) and shape and isinstance(shape[0], int) else 1
