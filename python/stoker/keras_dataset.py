"""A Loader as Keras's PyDataset."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np

from stoker.callers import callers, is_for_prediction, keras_call, module_of
from stoker.errors import SpecError
from stoker.keras_fit import (
    begin_fit_epoch,
    is_training,
    require_whole_fit_epoch,
    skip_spent_epoch,
)
from stoker.place import Place, Source
from stoker.reader import Reader

Names: TypeAlias = str | Sequence[str] | Mapping[str, str]

# Keras looks at this many batches, at most, before it starts in earnest.
_PROBED_BATCHES = 2
_MOST_PASSES_AT_ONCE = 4


class _Pass(NamedTuple):
    numbers: range
    is_counted: bool  # as it is read; `fit` counts what it has trained on instead


class KerasDataset(keras.utils.PyDataset):  # type: ignore[misc]
    """Gives Keras every batch of an epoch once, and a new epoch on each pass.

    Keras asks for batches by index, in shuffled order, and its epoch hooks fire for probes too.
    Obeying the indices would defeat reading ahead, and counting calls would lose the probed
    batches. But each pass of Keras's is one generator, so the calling frame tells passes apart, and
    each gets an epoch's batches in their own order. Any other caller gets batch `index`.
    """

    def __init__(
        self, loader: Reader, x: Names, y: Names | None, sample_weight: Names | None
    ) -> None:
        super().__init__()
        if y is None and sample_weight is not None:
            raise SpecError("sample_weight weighs targets, so it needs y. Give y too.")
        self.loader = loader
        self._parts = [names for names in (x, y, sample_weight) if names is not None]
        self._coming: _Pass | None = None  # from `on_epoch_begin` to its first batch
        self._passes: dict[FrameType, tuple[_Pass, int]] = {}  # with how many batches have gone
        self._indexed_reads = 0
        self._indexed_place = loader._place  # those reads count only while the Loader stays there
        self._lock = threading.Lock()  # TensorFlow calls from threads of its own
        if loader.transform is None and loader._mapper is None:
            self._select(dict.fromkeys(loader._description["spec"]["fields"]))

    def __len__(self) -> int:
        return len(self.loader)

    @property
    def num_batches(self) -> int:
        return len(self) if self._coming is None else len(self._coming.numbers)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return map(self._select, self.loader)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        here = inspect.currentframe()
        caller = here.f_back if here else None
        del here
        with self._lock:
            if caller is not None and _is_pass_of_keras(caller):
                return self._select(self._next_of_pass(caller))
            return self._select(self._read_by_index(range(len(self))[index]))

    def on_epoch_begin(self) -> None:
        call, epochs = keras_call(), self._epoch_iterator()
        self._coming = None
        if call is None or epochs is None:
            return
        self.loader._prepare_for_loop()
        if is_training(call):
            self._coming = _Pass(begin_fit_epoch(call, epochs, self.loader), is_counted=False)
        else:
            is_counted = call.f_code.co_name != "fit" and not self._is_place_kept()
            self._coming = _Pass(self._whole_epoch(), is_counted)
            epochs._num_batches = len(self)

    def on_epoch_end(self) -> None:
        call, epochs = keras_call(), self._epoch_iterator()
        with self._lock:
            reads = self._indexed_reads_here()
            if epochs is None and (reads > _PROBED_BATCHES or reads >= len(self)):
                self.loader._count_as_delivered(self._whole_epoch().stop - 1)
            self._indexed_reads = 0
            self._coming = None
        if call is not None and epochs is not None:
            skip_spent_epoch(call, epochs, self.loader)

    def _epoch_iterator(self) -> Any:
        """Keras's, if it calls the hooks and reads this very dataset in passes."""
        epochs = _calling_object("trainers.epoch_iterator")
        return epochs if epochs is not None and self._is_read_by(epochs.data_adapter) else None

    def _is_read_by(self, adapter: Any) -> bool:
        is_direct = getattr(adapter, "py_dataset", None) is self and not adapter.enqueuer
        return is_direct and not _deals_out_indices()

    def _is_place_kept(self) -> bool:
        """Scoring the training data doesn't disturb its training."""
        return self.loader._place.source == Source.STATE or self.loader._open_loop() is not None

    def _whole_epoch(self) -> range:
        loader, steps = self.loader, len(self)
        end = loader._place.loop_numbers(steps).stop
        numbers = range(end - steps, end)
        if is_for_prediction():
            loader._require_asked_order(numbers.start)
        return numbers

    def _next_of_pass(self, caller: FrameType) -> Any:
        if caller in self._passes:
            current, gone = self._passes.pop(caller)
        else:
            current, gone = self._coming or _Pass(self._whole_epoch(), is_counted=True), 0
            self._coming = None
        batch = self.loader._read(current.numbers[gone])
        is_last = gone + 1 == len(current.numbers)
        if current.is_counted and (gone >= _PROBED_BATCHES or is_last):
            self._count_as_scored(current.numbers[gone])
        if not is_last:
            self._passes[caller] = (current, gone + 1)
        if len(self._passes) > _MOST_PASSES_AT_ONCE:
            del self._passes[next(iter(self._passes))]
        return batch

    def _count_as_scored(self, number: int) -> None:
        """Before any training it is a peek, so that `fit`'s epochs are the stream's."""
        place = self.loader._place
        self.loader._count_as_delivered(number)
        if not place.was_chosen and place.before_peeks().next_batch == 0:
            self.loader._place = Place(number + 1, peeked_from=0)

    def _read_by_index(self, index: int) -> Any:
        loader = self.loader
        loader._prepare_for_loop()
        distribution = keras.distribution.distribution()
        if (
            _deals_out_indices()
            and distribution.auto_shard_dataset
            and loader._share.world_size > 1
        ):
            raise SpecError(
                "Keras's distribution would share out this rank's batches again, and rows would be "
                'lost. Set "world_size" to 1, or its auto_shard_dataset to False.'
            )
        self._indexed_reads = self._indexed_reads_here() + 1
        call, adapter = keras_call(), _calling_object("py_dataset_adapter")
        is_for_fit = call and adapter and call.f_locals.get("x") is adapter.py_dataset
        if call and is_for_fit and call.f_code.co_name == "fit" and not self._is_read_by(adapter):
            require_whole_fit_epoch(call, loader)
        if adapter and not self._is_read_by(adapter) and self._indexed_reads > _PROBED_BATCHES:
            loader._place = loader._place._replace(is_read_by_index=True)
        self._indexed_place = loader._place
        batch = loader._read(self._whole_epoch()[index])
        if index == 1 and loader.transform is None and _is_probe_for_shapes():
            # TensorFlow would fix every extent that its first two batches share.
            for name, least in loader._description["least_shapes"].items():
                if name in batch:
                    batch[name] = _cut_to(least, np.asarray(batch[name]))
        return batch

    def _indexed_reads_here(self) -> int:
        return self._indexed_reads if self.loader._place is self._indexed_place else 0

    def _select(self, batch: Mapping[str, Any]) -> tuple[Any, ...]:
        if not isinstance(batch, Mapping):
            raise SpecError("for keras(), transform must return a mapping of fields, or None.")
        return tuple(_pick(batch, names) for names in self._parts)


def _pick(batch: Mapping[str, Any], names: Names) -> Any:
    if isinstance(names, Mapping):
        return {key: _pick(batch, name) for key, name in names.items()}
    if not isinstance(names, str):
        return tuple(_pick(batch, name) for name in names)
    if names not in batch:
        known = ", ".join(f'"{name}"' for name in batch)
        raise SpecError(f'the Loader has no field "{names}". Choose among {known}.')
    return batch[names]


def _cut_to(least: list[int], values: Any) -> Any:
    """Empties the axes that vary. If a `map` has decoded the field, all but its channels may."""
    if values.ndim != 1 + len(least):
        least = [0] * (values.ndim - 1 - (values.ndim > 2))
    return values[(slice(None), *(slice(None if size else 0) for size in least))]


def _calling_object(module: str) -> Any:
    """The one whose method, in that module of Keras's, is the nearest caller."""
    for frame in callers():
        if module_of(frame).endswith(module) and "self" in frame.f_locals:
            return frame.f_locals["self"]
    return None


def _is_probe_for_shapes() -> bool:
    return any(frame.f_code.co_name == "get_tf_dataset" for frame in callers())


def _deals_out_indices() -> bool:
    """Among processes, each of which must then get the batch that it names."""
    return bool(getattr(keras.distribution.distribution(), "_is_multi_process", False))


def _is_pass_of_keras(frame: FrameType) -> bool:
    is_generator = bool(frame.f_code.co_flags & inspect.CO_GENERATOR)
    return is_generator and module_of(frame).startswith("keras.") and not _deals_out_indices()
