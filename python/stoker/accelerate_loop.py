"""A Loader's loop under Hugging Face's accelerate, whose `prepare` passes it through untouched."""

from __future__ import annotations

import functools
import gc
import sys
import weakref
from typing import Any

from stoker.callers import is_called_from
from stoker.errors import SpecError
from stoker.reader import Reader

_with_checked_schedulers: weakref.WeakSet[Reader] = weakref.WeakSet()


def refuse_prepared_dataloader() -> None:
    if "accelerate" in sys.modules and is_called_from("accelerate.data_loader"):
        raise SpecError(
            "accelerate's DataLoader would share these batches out again and read ahead of their "
            'state. Iterate over loader.torch(accelerator.device) itself, with "rank" and '
            '"world_size" set to "auto", and give it to accelerator.register_for_checkpointing.'
        )


def join_accelerate(loader: Reader) -> AccelerateLoop | None:
    """None unless there is an Accelerator."""
    state = sys.modules.get("accelerate.state")
    if state is None or not state.AcceleratorState._shared_state:
        return None
    processes = state.AcceleratorState().num_processes
    is_shared = loader._share.world_size == processes > 1
    if is_shared and loader not in _with_checked_schedulers:
        _refuse_hurried_scheduler(bool(loader._description["spec"]["shuffle"]), processes)
        _with_checked_schedulers.add(loader)
    return AccelerateLoop(loader, state.GradientState(), is_shared)


class AccelerateLoop:
    """What `accumulate` and `gather_for_metrics` ask of the DataLoader that is being read."""

    remainder = 0  # it would cut repeats off the last ranks, and here any rank may have one

    def __init__(self, loader: Reader, gradient_state: Any, is_shared: bool) -> None:
        self.end_of_dataloader = False
        self.has_repeats = False  # on some rank, in this step
        spec, samples = loader._description["spec"], loader._description["plan"]["samples"]
        world_size = loader._share.world_size
        # Only the step that ends a pass has any. The ranks divide it as they would the whole pass.
        is_uneven = is_shared and spec["pad"] and not spec["drop_last"] and samples % world_size > 0
        self._steps_between_repeats = loader._steps_per_pass() if is_uneven else None
        last_step = samples % (spec["batch_size"] * world_size)
        size = -(-last_step // world_size)
        starts = [last_step * rank // world_size for rank in range(world_size + 1)]
        self.padded_samples = size * world_size
        self.real_samples = [
            rank * size + sample
            for rank in range(world_size)
            for sample in range(starts[rank + 1] - starts[rank])
        ]
        if is_uneven:
            _teach_gathering_to_drop_repeats()
        gradient_state._add_dataloader(self)
        # Its references are weak, and a dead one would hide an outer loop.
        self.leave = weakref.finalize(self, _remove, gradient_state, weakref.ref(self))
        self.leave.atexit = False

    def note_batch(self, number: int, is_last: bool) -> None:
        self.end_of_dataloader = is_last
        period = self._steps_between_repeats
        self.has_repeats = period is not None and (number + 1) % period == 0


def _remove(gradient_state: Any, loop: weakref.ref[AccelerateLoop]) -> None:
    others = [
        other for other in gradient_state.dataloader_references if other not in (None, loop())
    ]
    gradient_state.dataloader_references = [None, *others]


@functools.cache
def _teach_gathering_to_drop_repeats() -> None:
    """It can only cut off a tail. For any batch but a Loader's with repeats, it stays as it is."""
    import torch
    from accelerate import Accelerator
    from accelerate.utils import recursively_apply

    plain = Accelerator.gather_for_metrics

    @functools.wraps(plain)
    def gather_for_metrics(accelerator: Any, *arguments: Any, **keywords: Any) -> Any:
        gathered = plain(accelerator, *arguments, **keywords)
        loop = accelerator.gradient_state.active_dataloader
        if not isinstance(loop, AccelerateLoop) or not loop.has_repeats:
            return gathered
        kept = loop.real_samples

        def drop(samples: Any) -> Any:
            if len(samples) != loop.padded_samples:  # not one for each sample
                return samples
            return samples[kept] if torch.is_tensor(samples) else [samples[i] for i in kept]

        given = arguments[0] if arguments else keywords["input_data"]
        are_objects = isinstance(gathered, list) and len(gathered) != len(given)
        return drop(gathered) if are_objects else recursively_apply(drop, gathered)

    Accelerator.gather_for_metrics = gather_for_metrics


def _refuse_hurried_scheduler(is_shuffled: bool, processes: int) -> None:
    if not _has_hurried_scheduler(is_shuffled):
        return
    gc.collect()  # it may be one that the program has let go
    if _has_hurried_scheduler(is_shuffled):
        raise SpecError(
            f"accelerate would step its scheduler {processes} times a batch, but len(loader) "
            "already counts one rank's batches, so the schedule would end early. Make the "
            "Accelerator with dataloader_config=DataLoaderConfiguration(split_batches=True), and "
            "count the schedule in the optimizer's steps."
        )


def _has_hurried_scheduler(is_shuffled: bool) -> bool:
    kind = sys.modules["accelerate.accelerator"].Accelerator
    # accelerate keeps no list of its Accelerators.
    found = gc.get_referrers(kind, *kind.__subclasses__())
    return any(
        getattr(scheduler, "step_with_optimizer", False) and not scheduler.split_batches
        for accelerator in found
        # A DataLoader may be what it trains on, with this Loader only for scoring.
        if isinstance(accelerator, kind) and (is_shuffled or not accelerator._dataloaders)
        for scheduler in accelerator._schedulers
    )
