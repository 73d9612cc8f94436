"""One loop over a Loader."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from typing import Any

from stoker.accelerate_loop import AccelerateLoop, join_accelerate, refuse_prepared_dataloader
from stoker.batch import register_with_jax
from stoker.callers import calling_lines, is_for_prediction, names_on
from stoker.errors import Error
from stoker.lightning_loop import align_resumed_fit
from stoker.place import LoneNext, Place, Source
from stoker.reader import Reader

OWN_WORKERS = (
    "a Loader has workers of its own, and DataLoader's would each repeat all the data. "
    'Iterate over loader.torch() in place of the DataLoader, and set "workers" on the Loader.'
)


class Epoch(Iterator[Any]):
    """Unlike a generator, it can go on after Ctrl-C or an error."""

    def __init__(self, loader: Reader) -> None:
        get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
        if get_worker_info is not None and get_worker_info() is not None:
            raise Error(OWN_WORKERS)
        refuse_prepared_dataloader()
        align_resumed_fit()
        if "jax" in sys.modules:
            register_with_jax()
        loader._follow_ranks()
        self._loader = loader
        self._numbers: range | None = None  # frameworks make iterators that they never use
        self._is_peek = False
        self._lone_next: LoneNext | None = None
        self._taken = 0
        self._reference = weakref.ref(self)
        self._accelerate: AccelerateLoop | None = None

    def __next__(self) -> Any:
        if self._numbers is None:
            self._numbers = self._begin()
        if not self._numbers:
            self._end()
            raise StopIteration
        if self._loader._stream is not self._stream:
            raise Error("the ranks changed during this loop. Start it once they have all started.")
        batch = self._fetch(self._numbers)
        self._count(self._numbers[0])
        self._numbers = self._numbers[1:]
        if self._accelerate is not None:
            self._accelerate.note_batch(self._numbers.start - 1, is_last=not self._numbers)
        return batch

    def _fetch(self, numbers: range) -> Any:
        """The first of the batches that are left."""
        return self._loader._read(numbers[0])

    def _begin(self) -> range:
        loader = self._loader
        lines = calling_lines()
        self._is_peek = {"next", "iter"} <= names_on(lines[:1])
        # A line that takes one batch each time may be all the training that there is.
        earlier = loader._pending_lone_next()
        if earlier is not None and earlier.lines == lines:
            self._lone_next, loader._lone_next = earlier, None
        loader._prepare_for_loop()
        loader._forget_mapped()
        self._stream = loader._stream
        numbers = loader._place.loop_numbers(loader._steps)
        if is_for_prediction():
            loader._require_asked_order(numbers.start)
        if self._is_peek:
            # Like loops that are left early, peeks differ.
            later = loader._peeks - 1 if numbers else loader._peeks
            first = numbers.stop + later * loader._steps
            return numbers if later < 0 else range(first, first + loader._steps)
        self._accelerate = join_accelerate(loader)
        if self._lone_next is None and "next" in names_on(lines) and loader._is_place_held():
            self._lone_next = LoneNext(lines, loader._place, loader._place)
        if loader._place.source == Source.SPENT_EPOCH:
            loader._place = Place(numbers.start, Source.SET_EPOCH)
        return numbers

    def _count(self, number: int) -> None:
        loader = self._loader
        self._taken += 1
        if self._is_peek and self._taken == 1:
            if loader._is_place_held():
                loader._peeks += 1
            else:
                loader._place, loader._peeks = loader._place.after_peek_at(number), 0
            return
        loader._count_as_delivered(number)
        loader._open_loop = self._reference
        if self._lone_next is not None and self._taken == 1:
            loader._lone_next = self._lone_next._replace(after=loader._place)

    def _end(self) -> None:
        if self._accelerate is not None:
            self._accelerate.leave()
        self._accelerate = None
        if self._loader._open_loop() is self:
            self._loader._open_loop = lambda: None
            self._loader._lone_next = None
