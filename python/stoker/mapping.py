"""A Loader's `map` and `map_batch`: its batches pass through Python workers on their way."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stoker import _native
from stoker.batch import Batch
from stoker.errors import Error, SpecError
from stoker.hosted import seeds
from stoker.hosted.crew import Crew, Loop
from stoker.hosted.task import Context, Made, Task, name_of
from stoker.keys import Map, PathLike
from stoker.ragged_samples import SampleShapes, names_to_show

_WORKER_KEYS = ("workers", "prefetch", "cpus", "hang_timeout", "give_up_after")

# A batch as it was read, its pass, and its first sample's place there.
Read: TypeAlias = Callable[[int], tuple[Batch, int, int]]


class _Errand(NamedTuple):
    batch: Batch
    pass_: int
    first: int | None  # None for samples that were taken, which have no place


class _MapTask(Task):
    def __init__(
        self, map_sample: Map | None, map_batch: Map | None, shapes: SampleShapes, seed: int
    ) -> None:
        self.map_sample, self.map_batch = map_sample, map_batch
        self.shapes, self.seed = shapes, seed
        said = self.users_objects().items()
        self.name = self.place = " and ".join(f'"{key}" ({name_of(code)})' for key, code in said)

    def users_objects(self) -> dict[str, Any]:
        both = {"map": self.map_sample, "map_batch": self.map_batch}
        return {key: code for key, code in both.items() if code is not None}

    def make(self, argument: _Errand, context: Context) -> Made:
        batch, pass_, first = argument
        indices = batch.indices.tolist()
        places: Any = [f"taken {index}" for index in indices]
        if first is not None:
            places = range(first, first + len(indices))
        context.seed(seeds.mix(self.seed, pass_, places[0], "globals"))
        fields: Mapping[str, Any] = batch
        if self.map_sample is not None:
            results = []
            samples = self.shapes.split(batch, len(indices))
            for sample, index, place in zip(samples, indices, places, strict=True):
                context.worker.step(index)
                context.doing = f'in "map", for sample {index}'
                rng = np.random.default_rng(seeds.mix(self.seed, pass_, place))
                returned = _returned_by("map", self.map_sample(dict(sample), rng))
                results.append(self.shapes.sample_from(returned, sample))
            context.worker.step(None)
            context.doing = f"as the samples of batch {batch.number:,} were joined"
            fields = self.shapes.join(results)
        if self.map_batch is not None:
            context.doing = f'in "map_batch", for samples {np.array2string(batch.indices)}'
            rng = np.random.default_rng(seeds.mix(self.seed, pass_, places[0], "batch"))
            fields = _returned_by("map_batch", self.map_batch(batch.with_fields(fields), rng))
        return Made(batch.with_fields(fields), len(indices))


def _returned_by(key: str, result: Any) -> Mapping[str, Any]:
    if not isinstance(result, Mapping):
        raise SpecError(f'"{key}" must return a dict of arrays, not {type(result).__name__}.')
    return result


class Mapper:
    """It asks ahead only within an epoch, so that the next sees the functions as they then are."""

    def __init__(
        self, map_sample: Map | None, map_batch: Map | None, socket: PathLike | None
    ) -> None:
        self._functions = (map_sample, map_batch)
        self.crew = Crew(socket)
        self._lock = threading.RLock()
        self._loop: Loop | None = None
        self._next = 0  # the number of the first errand
        self._errands: deque[_native.Errand | Error] = deque()

    def adopt(self, description: Mapping[str, Any]) -> None:
        given = description["given"]
        self._keys = {key: given[key] for key in _WORKER_KEYS if key in given}
        self._reads_ahead = given["workers"] != 0
        self._task = _MapTask(*self._functions, SampleShapes(description), given["seed"])
        self.forget()

    def forget(self) -> None:
        self._loop, self._errands = None, deque()

    def read(self, number: int, end: int, read: Read) -> Batch:
        """`end` is the number after the epoch's last."""
        with self._lock:
            if self._loop is None or number != self._next:
                self.forget()
                self._loop, self._next = self.crew.begin(self._task, self._keys, True), number
            loop, errands = self._loop, self._errands
            last = min(number + 1 + loop.depth * self._reads_ahead, end)
            for ahead in range(number + len(errands), last):
                if errands and isinstance(errands[-1], Error):
                    break
                try:
                    errands.append(loop.post(_Errand(*read(ahead)), ahead))
                except Error as error:  # the batches before it are sound
                    errands.append(error)
            if isinstance(first := errands[0], Error):
                self.forget()
                raise first
            reply = loop.await_reply(first)
            errands.popleft()
            self._next += 1
            if self._next == end:
                self.forget()
            batch: Batch = loop.batch_in(reply)
            return batch

    def take(self, batch: Batch, pass_: int) -> Batch:
        if not len(batch.indices):  # nothing would show what `map` returns
            return batch.with_fields({name: batch[name] for name in names_to_show(batch)})
        with self._lock:
            loop = self.crew.begin(self._task, self._keys, True)
            errand = loop.post(_Errand(batch, pass_, None), batch.number)
            mapped: Batch = loop.batch_in(loop.await_reply(errand))
            return mapped

    def stats(self, readers: dict[str, Any]) -> dict[str, Any]:
        """The two crews as one. Its `workers` are those that run Python."""
        stats = self.crew.stats()
        if not stats["workers"] and stats["state"] != "failed":
            return readers | {"readers": readers["workers"]}
        waits = [crew["recent_seconds"]["consumer_waiting"] for crew in (readers, stats)]
        if readers["bottleneck"] != "consumer" and waits[0] > waits[1]:
            stats |= {key: readers[key] for key in ("bottleneck", "verdict")}
        for account in ("seconds", "recent_seconds"):
            for part in ("consumer_waiting", "reading", "decoding", "copying"):
                stats[account][part] += readers[account][part]
            stats[account]["elapsed"] = readers[account]["elapsed"]
        for count in ("restarts", "consumer_wait_seconds"):
            stats[count] += readers[count]
        if "error" in readers:
            stats |= {key: readers[key] for key in ("state", "error")}
        cpus = sorted({*stats["cpus"], *readers["cpus"]})
        stats |= {key: readers[key] for key in ("name", "shared")}
        return stats | {"cpus": cpus, "readers": readers["workers"]}
