"""Makes Lightning resume where its checkpoint's state is.

It counts an epoch as over when `max_steps` or a callback stops it midway, and would skip the rest.
Under `max_steps` it also resumes a finished epoch as if it were the next, and would skip that one.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from stoker.callers import callers, module_of

_FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")

ENDS_EPOCH = "ends_epoch"  # in a state that knows it better than Lightning's counts do


class Trained(NamedTuple):
    batches: int | None  # of this epoch, if a step is known to take one
    ends_epoch: bool


def align_resumed_fit() -> None:
    """For a call from Lightning's first look at its training data, before it loads the state."""
    loop = _fit_loop_in("setup_data")
    if loop is not None and loop._data_fetcher is None:
        _align(loop)


def align_loading_fit() -> None:
    """For a call from `load_state_dict`, if that is the first that the loader hears of the fit."""
    if (loop := _fit_loop_in("_load_combined_loader_states")) is not None:
        _align(loop)


def prepare_first_loop(loader: Any, kind: type) -> bool:
    """Lightning begins a loop before it names the epoch, and loads no state at an epoch's end.

    So the resumed epoch would repeat the first. Loaders of that `kind` get their states anyway.
    True if Lightning will drop this loop, having only an epoch's end to finish.
    """
    if (loop := _fit_loop_in("setup_data")) is None:
        return False
    _align(loop)
    loop._load_combined_loader_states()
    if states := loop._combined_loader_states_to_load:
        loaders = [each for each in loop._combined_loader.flattened if _is_stateful(each)]
        for each, state in zip(loaders, states, strict=False):
            if isinstance(each, kind) and "dataloader_version" in state:
                each.load_state_dict(state)  # type: ignore[attr-defined]
        loop._combined_loader_states_to_load = []
    epochs = loop.epoch_progress.current
    if epoch := epochs.started if _is_all_trained(loop) else epochs.processed:
        for sampler in (loader.sampler, getattr(loader.batch_sampler, "sampler", None)):
            if callable(getattr(sampler, "set_epoch", None)):
                sampler.set_epoch(epoch)  # type: ignore[union-attr]
    batches = loop.epoch_loop.batch_progress.current
    is_closing = epochs.processed < epochs.started and batches.completed == batches.processed
    return bool(is_closing and _is_all_trained(loop))


def trained_at_checkpoint() -> Trained | None:
    """Lightning may have read ahead, or have ended the epoch before the loader did."""
    if (loop := _fit_loop_in("on_save_checkpoint")) is None:
        return None
    epochs, trainer = loop.epoch_progress.current, loop.trainer
    is_stopped = trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step
    has_ended = epochs.processed >= epochs.started > 0 and not is_stopped
    step = inspect.signature(trainer.lightning_module.training_step)
    batches = loop.epoch_loop.batch_progress.current.processed
    return Trained(
        None if "dataloader_iter" in step.parameters else batches,
        has_ended or _is_all_trained(loop),
    )


def repeat_on_rebuilt(loader: Any, change: Callable[..., None], *arguments: Any) -> None:
    """Lightning makes a loader again to give it a sampler, with the arguments that it can see."""
    record = vars(loader).get("__pl_attrs_record", [])
    vars(loader)["__pl_attrs_record"] = [*record, (arguments, change)]


def _fit_loop_in(method: str) -> Any:
    for frame in callers():
        if module_of(frame) in _FIT_LOOPS:
            loop = frame.f_locals.get("self") if frame.f_code.co_name == method else None
            # Before 2.2 it saves no loader's state.
            return loop if hasattr(loop, "_combined_loader_states_to_load") else None
    return None


def _is_stateful(loader: Any) -> bool:
    return hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")


def _is_all_trained(loop: Any) -> bool:
    batches = loop.epoch_loop.batch_progress
    return bool(batches.is_last_batch and batches.current.processed >= batches.current.ready)


def _align(loop: Any) -> None:
    epochs, batches = loop.epoch_progress, loop.epoch_loop.batch_progress
    if not (states := loop._combined_loader_states_to_load):
        return
    if epochs.current.started == 0 or epochs.current.processed < epochs.current.started:
        return
    has_ended = any(isinstance(state, dict) and ENDS_EPOCH in state for state in states)
    is_unfinished = not (batches.is_last_batch or has_ended)
    if is_unfinished:
        for counts in (epochs.current, epochs.total):
            counts.processed = counts.completed = counts.started - 1
    # The fit loop's own setter overrules False under `max_steps`.
    kind: Any = type(loop)
    super(kind, kind).restarting.fset(loop, is_unfinished)
