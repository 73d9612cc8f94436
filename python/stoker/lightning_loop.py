"""Makes Lightning resume where its checkpoint's state is.

It counts an epoch as over when `max_steps` or a callback stops it midway, and would skip the rest.
Under `max_steps` it also resumes a finished epoch as if it were the next, and would skip that one.
"""

from __future__ import annotations

from typing import Any

from stoker.callers import callers, module_of

_FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")


def align_resumed_fit() -> None:
    """For a call from Lightning's first look at its training data, before it loads the state."""
    for frame in callers():
        if module_of(frame) in _FIT_LOOPS:
            if frame.f_code.co_name == "setup_data":
                _align(frame.f_locals["self"])
            return


def _align(loop: Any) -> None:
    epochs, batches = loop.epoch_progress, loop.epoch_loop.batch_progress
    if not loop._combined_loader_states_to_load or loop._data_fetcher is not None:
        return
    if epochs.current.started == 0 or epochs.current.processed < epochs.current.started:
        return
    is_unfinished = not batches.is_last_batch
    if is_unfinished:
        for counts in (epochs.current, epochs.total):
            counts.processed = counts.completed = counts.started - 1
    # The fit loop's own setter overrules False under `max_steps`.
    kind: Any = type(loop)
    super(kind, kind).restarting.fset(loop, is_unfinished)
