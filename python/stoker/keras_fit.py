"""Keeps a Loader's place in step with Keras's `fit`.

Keras tells a dataset neither its epoch nor how far it has trained, and TensorFlow reads ahead. So
these functions take `call`, the frame of `fit`, and `epochs`, its EpochIterator.
"""

from __future__ import annotations

import threading
import weakref
from types import FrameType
from typing import Any

import keras

from stoker.errors import SpecError
from stoker.place import FitEnd, Place, Source
from stoker.reader import Reader

_followers: weakref.WeakKeyDictionary[Any, _Follower] = weakref.WeakKeyDictionary()
_skips: weakref.WeakKeyDictionary[Any, weakref.finalize[Any, Any]] = weakref.WeakKeyDictionary()


class _Follower(keras.callbacks.Callback):  # type: ignore[misc]
    """The first of one `fit`'s callbacks, so that the others see a state that is up to date."""

    def __init__(self, loader: Reader, steps: int, is_cut: bool) -> None:
        super().__init__()
        self.loader = loader
        self.steps = steps  # in one of Keras's epochs
        self.is_cut = is_cut  # by `steps_per_epoch`
        self.epoch = 0
        self.numbers = range(0)
        self._trained = 0
        self._lock = threading.Lock()  # Keras may call from a pool of threads, in any order

    def begin(self, epoch: int, numbers: range) -> None:
        self.epoch, self.numbers, self._trained = epoch, numbers, 0
        self.loader._open_loop = weakref.ref(self)

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        if not self.numbers:  # the user's CallbackList has outlived the fit
            return
        with self._lock:
            self._trained = min(max(self._trained, batch + 1), len(self.numbers))
            is_last = self._trained == len(self.numbers)
            self.loader._place = Place(
                self.numbers.start + self._trained, open_fit_epoch=self.epoch if is_last else None
            )

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        self.loader._place = self.loader._place._replace(open_fit_epoch=None)
        self.loader._fit_end = FitEnd(epoch + 1, self.numbers.start + self._trained)

    def on_train_end(self, logs: object = None) -> None:
        self.numbers = range(0)
        self.loader._open_loop = lambda: None
        self.loader._peeks = 0


def is_training(call: FrameType) -> bool:
    """Before its first epoch, `fit` only probes."""
    return call.f_code.co_name == "fit" and "epoch" in call.f_locals


def begin_fit_epoch(call: FrameType, epochs: Any, loader: Reader) -> range:
    """Makes Keras's epoch a pass of its own over the batches that this returns."""
    epoch = call.f_locals["epoch"]
    if (follower := _followers.get(epochs)) is None:
        steps = epochs.steps_per_epoch
        follower = _followers[epochs] = _Follower(loader, steps or len(loader), bool(steps))
        callbacks = call.f_locals["callbacks"]
        others = [other for other in callbacks.callbacks if not isinstance(other, _Follower)]
        callbacks.callbacks = [follower, *others]
        if epochs in _skips:
            _skips[epochs]()
        loader._place = _first_place(loader, epoch, follower.steps)
    place = loader._place
    if place.source == Source.SPENT_EPOCH:  # Keras can't have an epoch without a batch
        place = place._replace(source=Source.STATE)
    numbers = place.loop_numbers(follower.steps)
    if follower.is_cut and loader._fit_end and place == Place(loader._fit_end.next_batch):
        numbers = range(place.next_batch, place.next_batch + follower.steps)
    follower.begin(epoch, numbers)
    epochs.steps_per_epoch = None
    epochs._num_batches = len(numbers)
    return numbers


def require_whole_fit_epoch(call: FrameType, loader: Reader) -> None:
    """For a `fit` that takes batches by their index, through a wrapper or a distribution."""
    steps, arguments = len(loader), call.f_locals
    first = arguments["initial_epoch"]
    if arguments.get("epoch", first) == first and not arguments["steps_per_epoch"]:
        loader._place = _first_place(loader, first, steps)
    if len(loader._place.loop_numbers(steps)) not in (0, steps):
        raise SpecError(
            "the state is from mid-epoch, but Keras asks for a whole epoch by index, so batches "
            "would come twice. Give loader.keras() to fit itself, or save at the ends of epochs."
        )


def skip_spent_epoch(call: FrameType, epochs: Any, loader: Reader) -> None:
    """Before `fit` starts, moves it past an `initial_epoch` that a loaded state has no batch of."""
    place, arguments = loader._place, call.f_locals
    if call.f_code.co_name != "fit" or is_training(call) or not place.was_chosen:
        return
    epoch = arguments["initial_epoch"]
    # Only the wrapper that filters Keras's tracebacks can tell an `initial_epoch` of 0 from none.
    keywords = call.f_back.f_locals.get("kwargs", ()) if call.f_back else ()
    if place.open_fit_epoch == epoch and (epoch > 0 or "initial_epoch" in keywords):
        model = arguments["self"]
        model._initial_epoch = epoch + 1  # as BackupAndRestore does
        _skips[epochs] = weakref.finalize(epochs, setattr, model, "_initial_epoch", None)


def _first_place(loader: Reader, initial_epoch: int, steps: int) -> Place:
    """A state or `set_epoch` knows better than `initial_epoch`, which each `fit` counts anew."""
    place = loader._place.before_peeks()
    if place.was_chosen or initial_epoch == 0:
        return place
    if loader._fit_end and loader._fit_end.epochs == initial_epoch:
        return Place(loader._fit_end.next_batch)
    return Place(initial_epoch * steps, Source.SET_EPOCH)
