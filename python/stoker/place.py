"""Where a Loader is in its stream, and so which batches its next loop has."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

from stoker.callers import Line
from stoker.errors import SpecError


class Source(enum.IntEnum):
    """What put the Loader there. Pickles hold these numbers."""

    LOOP = 0  # which ends its epoch if it is left early
    STATE = 1
    SET_EPOCH = 2
    SPENT_EPOCH = 3  # set_epoch named the one whose last batch a loaded state had delivered


class FitEnd(NamedTuple):
    """Where Keras's last epoch ended."""

    epochs: int  # as that `fit` counted them
    next_batch: int


class Place(NamedTuple):
    """`steps` is always the number of batches in an epoch."""

    next_batch: int = 0
    source: Source = Source.LOOP
    peeked_from: int | None = None  # where the peeks began, if nothing else has happened since
    open_fit_epoch: int | None = None  # Keras's, if it has had its last batch but has not ended
    is_read_by_index: bool = False  # by Keras, which has got to somewhere in the next epoch

    @classmethod
    def in_state(cls, state: Mapping[str, Any], next_batch: int) -> Place:
        marks = [state.get(key) for key in ("peeked_from", "open_fit_epoch", "named_epoch")]
        marks.append(state.get("peeks", 0))
        if any(mark is not None and not (type(mark) is int and mark >= 0) for mark in marks):
            raise SpecError("this is not a stream's state. Pass what state_dict() returned.")
        return cls(next_batch, Source.STATE, marks[0], marks[1])

    def state_keys(self) -> dict[str, int]:
        keys = {key: getattr(self, key) for key in ("next_batch", "peeked_from", "open_fit_epoch")}
        return {key: value for key, value in keys.items() if value is not None}

    @property
    def was_chosen(self) -> bool:
        return self.source != Source.LOOP

    def loop_numbers(self, steps: int) -> range:
        first = self.next_batch
        # Without padding, a rank may have no sample.
        if steps == 0 or self.source == Source.SPENT_EPOCH:
            return range(first, first)
        if not self.was_chosen or self.peeked_from is not None:
            first += -first % steps
        return range(first, first - first % steps + steps)

    def at_epoch(self, epoch: int, steps: int) -> Place:
        """What a loaded state has delivered of that epoch doesn't come again."""
        if self.source in (Source.STATE, Source.SPENT_EPOCH) and self.peeked_from is None:
            if self.next_batch == (epoch + 1) * steps:
                return self._replace(source=Source.SPENT_EPOCH)
            if self.next_batch // steps == epoch:
                return self._replace(source=Source.STATE)
        return Place(epoch * steps, Source.SET_EPOCH)

    def after_peek_at(self, number: int) -> Place:
        first = number if self.peeked_from is None else self.peeked_from
        return Place(number + 1, peeked_from=first)

    def before_peeks(self) -> Place:
        return self if self.peeked_from is None else Place(self.peeked_from)

    def among_other_ranks(self, steps_before: int, steps: int) -> Place:
        """The same epoch, once the rows are shared among another number of ranks."""
        place = self.before_peeks()
        epoch, within = divmod(place.loop_numbers(steps_before).start, max(steps_before, 1))
        if within:
            raise SpecError(
                "the Loader was given a state from mid-epoch, and the number of ranks has changed "
                "since. Load the state once the ranks have started, with the same total batch."
            )
        return place._replace(next_batch=epoch * steps)


class LoneNext(NamedTuple):
    """An iterator has had one `next`. If that is all, it was a peek, and `before` comes back."""

    lines: tuple[Line, ...]
    before: Place
    after: Place
