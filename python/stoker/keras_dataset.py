"""A Loader as Keras's PyDataset."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeAlias

import keras

from stoker.errors import SpecError

if TYPE_CHECKING:
    from stoker.loader import Loader

Names: TypeAlias = str | Sequence[str] | Mapping[str, str]

# Keras looks at this many batches, at most, before it starts in earnest.
_PROBED_BATCHES = 2
_MOST_PASSES_AT_ONCE = 4


class KerasDataset(keras.utils.PyDataset):  # type: ignore[misc]
    """Gives Keras every batch of an epoch once, and a new epoch on each pass.

    Keras asks for batches by index, in shuffled order, and its epoch hooks fire for probes and in
    mid-pass too. Obeying the indices would defeat reading ahead, and counting calls would lose the
    probed batches. But each pass of Keras's is one generator, so the calling frame tells passes
    apart, and each gets an epoch's batches in their own order. Any other caller gets batch `index`.
    """

    def __init__(
        self, loader: Loader, x: Names, y: Names | None, sample_weight: Names | None
    ) -> None:
        super().__init__()
        if y is None and sample_weight is not None:
            raise SpecError("sample_weight weighs targets, so it needs y. Give y too.")
        self.loader = loader
        self._parts = [names for names in (x, y, sample_weight) if names is not None]
        self._passes: dict[FrameType, tuple[int, int]] = {}  # first batch, and how many have gone
        self._indexed_reads = 0
        self._lock = threading.Lock()  # TensorFlow calls from threads of its own
        if loader.transform is None:
            self._select(dict.fromkeys(loader.spec["fields"]))

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return map(self._select, self.loader)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        index = range(len(self))[index]
        here = inspect.currentframe()
        caller = here.f_back if here else None
        del here
        with self._lock:
            if caller is not None and _is_pass_of_keras(caller):
                return self._next_of_pass(caller)
            self._indexed_reads += 1
            return self._select(self.loader._read(self._epoch_start() + index))

    def on_epoch_end(self) -> None:
        with self._lock:
            if self._indexed_reads > _PROBED_BATCHES or self._indexed_reads >= len(self):
                self.loader._count_as_delivered(self._epoch_start() + len(self) - 1)
            self._indexed_reads = 0

    def _epoch_start(self) -> int:
        return self.loader._loop_numbers().stop - len(self)

    def _next_of_pass(self, caller: FrameType) -> tuple[Any, ...]:
        first, gone = self._passes.pop(caller, (self._epoch_start(), 0))
        batch = self.loader._read(first + gone)
        if gone >= _PROBED_BATCHES or gone + 1 == len(self):
            self.loader._count_as_delivered(first + gone)
        if gone + 1 < len(self):
            self._passes[caller] = (first, gone + 1)
        if len(self._passes) > _MOST_PASSES_AT_ONCE:
            del self._passes[next(iter(self._passes))]
        return self._select(batch)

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


def _is_pass_of_keras(frame: FrameType) -> bool:
    # Where Keras deals the indices out among processes, each must get the batch that it names.
    distribution = keras.distribution.distribution()
    if getattr(distribution, "_is_multi_process", False):
        return False
    is_generator = bool(frame.f_code.co_flags & inspect.CO_GENERATOR)
    return is_generator and frame.f_globals.get("__name__", "").startswith("keras.")
