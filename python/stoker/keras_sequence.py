"""The user's own Keras PyDataset, with its batches made in workers."""

from __future__ import annotations

import inspect
import itertools
import operator
import threading
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import keras

from stoker import _native
from stoker.callers import module_of
from stoker.cursors import make_watching
from stoker.errors import SpecError
from stoker.hosted import seeds
from stoker.hosted.crew import Crew, Loop
from stoker.hosted.task import Context, Made, Task, name_of, samples_in


class _SequenceTask(Task):
    def __init__(self, source: Any) -> None:
        self.source = source
        self.name = name_of(type(source))
        self.place = f"{self.name}.__getitem__"
        self._cursors: list[str] | None = None  # until this copy has made a batch

    def users_objects(self) -> dict[str, Any]:
        return {self.name: self.source}

    def make(self, argument: int, context: Context) -> Made:
        context.doing = f"in {self.place}, for index {argument}"

        def make_batch() -> Any:
            context.worker.step(None)
            context.seed(seeds.mix(context.start, argument))
            return self.source[argument]

        if self._cursors is None:
            batch, self._cursors = make_watching(self.source, self.name, make_batch)
        elif not self._cursors:
            batch = make_batch()
        if self._cursors:
            raise SpecError(
                f"{self.place} changes {' and '.join(self._cursors)}, and its next batch depends "
                "on that, so the workers would repeat each other's data. Make each batch from its "
                "index, or supervise a function that loops over this one."
            )
        return Made(batch, samples_in(batch))


class SupervisedSequence(keras.utils.PyDataset):  # type: ignore[misc]
    """Gives the batch that is asked for, and has those that will probably follow made meanwhile.

    The hooks run in this process, and the workers then get the source as it has become. Other
    attributes are the source's.
    """

    def __init__(self, source: Any, keys: Mapping[str, Any]) -> None:
        super().__init__()
        self._keys = keys
        self._crew = Crew()
        self._seed = seeds.seed_from_globals()
        self._epochs = 0
        self._loop: Loop | None = None
        self._errands: dict[int, _native.Errand] = {}
        self._last_index = -1
        self._order: tuple[Sequence[int], dict[int, int]] = ((), {})  # with each index's place
        self._lock = threading.RLock()  # TensorFlow calls from threads of its own
        self.source = source

    def __getattr__(self, name: str) -> Any:
        if name == "source" or name.startswith("__"):
            raise AttributeError(name)
        value = getattr(self.source, name)
        if inspect.ismethod(value):  # it may be about to change the source
            self._end_loop()
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or "source" not in vars(self) or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            setattr(self.source, name, value)
            self._end_loop()

    def __reduce__(self) -> tuple[Any, ...]:
        return SupervisedSequence, (self.source, self._keys)

    def __len__(self) -> int:
        return len(self.source) if hasattr(self.source, "__len__") else self.source.num_batches

    def __bool__(self) -> bool:
        return True  # an endless one has no length

    @property
    def num_batches(self) -> int | None:
        count: int | None = self.source.num_batches
        return count

    def on_epoch_begin(self) -> None:
        with self._lock:
            self.source.on_epoch_begin()
            self._end_loop()

    def on_epoch_end(self) -> None:
        with self._lock:
            self.source.on_epoch_end()
            self._end_loop()
            self._epochs += 1

    def __iter__(self) -> Iterator[Any]:
        self._end_loop()
        try:
            count = self.num_batches
            yield from map(self.__getitem__, itertools.count() if count is None else range(count))
        finally:
            self._epochs += 1

    def __getitem__(self, index: int) -> Any:
        index = operator.index(index)
        here = inspect.currentframe()
        caller = here.f_back if here else None
        del here
        with self._lock:
            if self._loop is None:
                task, keeps_copies = _SequenceTask(self.source), not _has_hooks(self.source)
                self._loop = self._crew.begin(task, self._keys, keeps_copies)
                self._loop.start_with(seeds.mix(self._seed, self._epochs))
            loop, earlier = self._loop, self._errands
            wanted = [index, *itertools.islice(self._guess_after(index, caller), loop.depth)]
            self._errands = {
                each: earlier.get(each) or loop.post(each, max(each, 0)) for each in wanted
            }
            del earlier
            self._last_index = index
            try:
                reply = loop.await_reply(self._errands[index])
            except Exception:
                self._end_loop()
                raise
            del self._errands[index]
            return loop.batch_in(reply)

    def stats(self) -> dict[str, Any]:
        """Its entry in `stoker status`: `workers`, `restarts`, `bottleneck` and more."""
        return self._crew.stats()

    def close(self) -> None:
        """Ends the workers, as dropping the last reference does."""
        self._crew.close()
        self._end_loop()

    def _end_loop(self) -> None:
        with self._lock:
            self._loop, self._errands, self._last_index = None, {}, -1

    def _guess_after(self, index: int, caller: FrameType | None) -> Iterator[int]:
        """A wrong guess costs only time. Keras tells its shuffled order to nobody."""
        is_keras = caller is not None and module_of(caller).startswith("keras.")
        known = caller.f_locals if caller and is_keras else {}
        order, stride = known.get("indices"), getattr(known.get("self"), "_num_data_shards", 1)
        if isinstance(order, list):
            if order is not self._order[0]:
                self._order = (order, {each: place for place, each in enumerate(order)})
            first = self._order[1].get(index, len(order)) + stride
            return (order[place] for place in range(first, len(order), stride))
        if not is_keras and index != self._last_index + 1:
            return iter(())
        count = self.num_batches
        following = itertools.count(index + stride, stride)
        return itertools.takewhile(lambda each: count is None or each < count, following)


def _has_hooks(source: Any) -> bool:
    """One may clear what only the workers' copies have filled, and so seem to change nothing."""
    return any(
        getattr(getattr(source, hook), "__func__", None) is not getattr(keras.utils.PyDataset, hook)
        for hook in ("on_epoch_begin", "on_epoch_end")
    )
