"""A DataLoader's loops, and its place among them."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset
from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import _BaseDataLoaderIter

from stoker.errors import SpecError
from stoker.hosted import seeds
from stoker.hosted.crew import Crew
from stoker.torch_moves import moved_to
from stoker.torch_order import Deciders, Moment, checksum_of
from stoker.torch_passes import IndexedHere, IndexedInWorkers, Iterated, Pass
from stoker.torch_tasks import IndexedDataset, IteratedDataset, Start

_STATE_VERSION = 1
_STATE_KEYS = {"batches", "checksum", "rank", "seed", "round"}
_MOST_PREFETCH = 256


class AutoWorkers(int):
    """`num_workers="auto"`. Libraries that read the attribute want a number."""

    def __new__(cls, count: int | None = None) -> AutoWorkers:
        return super().__new__(cls, count or len(os.sched_getaffinity(0)))


class _Progress:
    """Of one loop, for its state."""

    def __init__(self, moment: Moment, start: Start, batches: Pass) -> None:
        self.moment = moment
        self.start = start
        self.taken = batches.taken
        self.is_over = False
        self.latest = batches.latest


class _Begun(NamedTuple):
    batches: Pass
    progress: _Progress
    pins: bool


class Epochs:
    """All that Stoker adds to a DataLoader. It refers to none, so that dropping one ends it."""

    def __init__(self, keys: Mapping[str, Any], device: torch.device | None) -> None:
        self.keys = keys
        self.device = device
        self.crew = Crew()
        self.progress: _Progress | None = None  # of the loop that began or delivered last
        self._loaded: dict[str, Any] | None = None
        self._has_program_restored = False  # the global generators, to that state
        self._lasting: Any = None  # PyTorch's own iterator, under `persistent_workers`
        self._round = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Epochs, (self.keys, self.device), {"_loaded": self._loaded}

    def state(self, loader: Any) -> dict[str, Any]:
        if self._loaded is not None:
            return copy.deepcopy(self._loaded)
        progress = self.progress
        if progress is None or progress.is_over:
            moment, batches, checksum = Moment(Deciders(loader)), None, 0
            seed, round_ = getattr(self._lasting, "_base_seed", 0), self._round
        else:
            moment, batches, checksum = (
                progress.moment,
                progress.taken,
                checksum_of(progress.latest),
            )
            seed, round_ = progress.start.base_seed, progress.start.round
        place = {"batches": batches, "checksum": checksum, "rank": _rank(), "round": round_}
        state = {"dataloader_version": _STATE_VERSION, "seed": str(seed), **place}
        return state | copy.deepcopy(moment.saved)

    def load(self, loader: Any, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or "dataloader_version" not in state:
            raise SpecError("this is not a DataLoader's state. Pass what state_dict() returned.")
        if state["dataloader_version"] > _STATE_VERSION:
            raise SpecError("the state is from a newer version of Stoker. Upgrade to load it.")
        if missing := {*_STATE_KEYS, "shared", "generators", "samplers", "epochs"} - state.keys():
            raise SpecError(f'the state has no "{min(missing)}". Pass all that state_dict() gave.')
        deciders = Deciders(loader)
        deciders.require_same_kind(state)
        self._loaded = copy.deepcopy(dict(state))
        self._has_program_restored = deciders.are_shared_as_in(state)

    def begin(self, loader: Any) -> _Begun:
        state, deciders = self._loaded, Deciders(loader)
        if state is None:
            return self._begin(loader, deciders)
        named_epochs = deciders.epochs()
        begun = self._resume(loader, deciders, state)
        self._loaded = None
        is_passed = any(now > then for now, then in zip(named_epochs, state["epochs"], strict=True))
        if not state["batches"] or (not is_passed and begun.batches.has_more()):
            return begun
        del begun
        deciders.set_epochs(named_epochs)
        return self._begin(loader, deciders)

    def _resume(self, loader: Any, deciders: Deciders, state: Mapping[str, Any]) -> _Begun:
        self._round, self._lasting = state["round"], None
        if self._round > 0:
            with seeds.kept(deciders.shared):
                self._lasting = _BaseDataLoaderIter(loader)
            self._lasting._base_seed = int(state["seed"])
        deciders.restore_own(state)
        is_between_loops = state["batches"] is None
        if is_between_loops and (self._has_program_restored or deciders.are_shared_as_in(state)):
            return self._begin(loader, deciders)
        if state["batches"]:
            deciders.set_epochs(state["epochs"])
        with seeds.kept(deciders.shared):
            deciders.restore_shared(state)
            begun = self._begin(loader, deciders, state["batches"] or 0)
            if not is_between_loops and not loader.num_workers:
                begun.batches.has_more()  # a sampler draws its order at its first step
        batches = begun.batches
        is_same = (
            batches.taken == state["batches"] and checksum_of(batches.latest) == state["checksum"]
        )
        if not is_between_loops and state["rank"] == _rank() and not is_same:
            raise SpecError(
                "this DataLoader does not repeat the batches that the state has delivered. Make it "
                "with the same arguments. A sampler with a state of its own needs state_dict and "
                "load_state_dict, and one that draws during the loop a generator of its own."
            )
        return begun

    def _begin(self, loader: Any, deciders: Deciders, skipped: int = 0) -> _Begun:
        moment = Moment(deciders)
        # PyTorch's own iterator draws the seeds, so that the order is PyTorch's.
        drawn: Any = _BaseDataLoaderIter(loader) if self._lasting is None else self._lasting
        if loader.num_workers:
            drawn._reset(loader)
        start = Start(drawn._base_seed, self._round, _rank(), 0, drawn._shared_seed)
        if loader.persistent_workers:
            self._lasting, self._round = drawn, self._round + 1
        batches = self._pass_of(loader, drawn._sampler_iter, start)
        batches.begin(skipped)
        self.progress = _Progress(moment, start, batches)
        return _Begun(batches, self.progress, drawn._pin_memory)

    def _pass_of(self, loader: Any, sampler: Iterator[Any], start: Start) -> Pass:
        is_iterated = isinstance(loader.dataset, IterableDataset)
        if not loader.num_workers:
            if is_iterated:
                return Iterated.here(loader, sampler)
            return IndexedHere(loader, sampler, start)
        is_auto = isinstance(loader.num_workers, AutoWorkers)
        # More of them would repeat a dataset that does not share itself out.
        workers = 1 if is_auto and is_iterated else int(loader.num_workers)
        depth, timeout = max(loader.prefetch_factor or 2, 1), loader.timeout or None
        keys = dict(self.keys)
        if is_iterated or not is_auto:
            keys |= {"workers": workers, "prefetch": min(workers * depth, _MOST_PREFETCH)}
        task = IteratedDataset(loader) if is_iterated else IndexedDataset(loader)
        loop = self.crew.begin(task, keys, keeps_copies=loader.persistent_workers)
        loop.start_with(start._replace(workers=loop.most_workers))
        if is_iterated:
            return Iterated.in_workers(loop, workers, depth, timeout)
        is_dealt = not is_auto and (loader.worker_init_fn or loop.mentions("get_worker_info"))
        lookahead = loop.most_workers * depth
        return IndexedInWorkers(loop, sampler, lookahead, workers if is_dealt else None, timeout)


def _rank() -> int:
    group = sys.modules["torch.distributed"]
    return int(group.get_rank()) if group.is_available() and group.is_initialized() else 0


class Epoch(Iterator[Any]):
    """Unlike a generator, it can go on after Ctrl-C or an error."""

    def __init__(self, loader: Any, epochs: Epochs) -> None:
        self._loader = loader
        self._epochs = epochs
        self._batches: Pass | None
        self._batches, self._progress, self._pins = epochs.begin(loader)

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if (batches := self._batches) is None:
            raise StopIteration
        progress = self._epochs.progress = self._progress
        try:
            batch = batches.next()
        except StopIteration:
            batches.is_over, self._batches = True, None
            raise
        finally:
            progress.taken, progress.is_over = batches.taken, batches.is_over
        if self._pins:
            batch = pin_memory(batch)  # type: ignore[no-untyped-call]
        device = self._epochs.device
        return batch if device is None else moved_to(batch, device, self._pins)
