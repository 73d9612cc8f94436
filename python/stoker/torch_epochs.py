"""A DataLoader's loops, and its place among them."""

from __future__ import annotations

import contextlib
import copy
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset
from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import _BaseDataLoaderIter

from stoker.errors import SpecError
from stoker.hosted import seeds
from stoker.hosted.crew import Crew
from stoker.lightning_loop import ENDS_EPOCH, trained_at_checkpoint
from stoker.torch_moves import moved_to
from stoker.torch_order import Deciders, Moment, checksum_of
from stoker.torch_passes import IndexedHere, IndexedInWorkers, Iterated, Pass
from stoker.torch_tasks import IndexedDataset, IteratedDataset, Start

_STATE_VERSION = 1
_STATE_KEYS = {"batches", "checksum", "rank", "seed", "round", "workers", "mark", "first_step"}
_CHECKED_BATCHES = 8
_MOST_PREFETCH = 256


class AutoWorkers(int):
    """`num_workers="auto"`. Libraries that read the attribute want a number."""

    def __new__(cls, count: int | None = None) -> AutoWorkers:
        return super().__new__(cls, count or len(os.sched_getaffinity(0)))


class _Progress:
    """Of one loop, for its state."""

    def __init__(self, moment: Moment, start: Start, batches: Pass, workers: int) -> None:
        self.moment = moment
        self.start = start
        self.workers = workers  # that it was drawn for
        self.taken = batches.taken
        self.is_over = False
        self.latest = batches.latest
        # Without workers a sampler draws only at the first step, perhaps after other loaders have.
        self.first_step: Mapping[str, Any] | Moment | None = None

    def checksum(self, batches: int) -> int:
        latest = list(self.latest)
        return checksum_of(latest[: len(latest) - (self.taken - batches)][-_CHECKED_BATCHES:])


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
        self.loaded: dict[str, Any] | None = None  # until a loop is asked for a batch
        self._has_program_restored = False  # the global generators, to that state
        self._lasting: Any = None  # PyTorch's own iterator, under `persistent_workers`
        self._round = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Epochs, (self.keys, self.device), {"loaded": self.loaded}

    def state(self, loader: Any) -> dict[str, Any]:
        if self.loaded is not None:
            return copy.deepcopy(self.loaded)
        progress, trained, deciders = self.progress, trained_at_checkpoint(), Deciders(loader)
        state = {"dataloader_version": _STATE_VERSION, "rank": _rank(), "mark": deciders.mark()}
        batches = progress.taken if progress else 0
        if trained is not None and trained.ends_epoch:
            state[ENDS_EPOCH], progress = True, None
        elif trained is not None and trained.batches is not None:
            batches = min(batches, trained.batches)
        place: dict[str, Any]
        if progress is None or (progress.is_over and batches == progress.taken):
            moment, seed = Moment(deciders), getattr(self._lasting, "_base_seed", 0)
            place = {"batches": None, "checksum": 0, "round": self._round}
            place |= {"workers": _workers_of(loader), "first_step": None}
        else:
            moment, seed, first = progress.moment, progress.start.base_seed, progress.first_step
            place = {"batches": batches, "checksum": progress.checksum(batches)}
            place |= {"round": progress.start.round, "workers": progress.workers}
            place["first_step"] = first.saved if isinstance(first, Moment) else first
        return copy.deepcopy({**state, "seed": str(seed), **place, **moment.saved})

    def load(self, loader: Any, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or "dataloader_version" not in state:
            raise SpecError("this is not a DataLoader's state. Pass what state_dict() returned.")
        if state["dataloader_version"] > _STATE_VERSION:
            raise SpecError("the state is from a newer version of Stoker. Upgrade to load it.")
        if (
            missing := {*_STATE_KEYS, "shared", "generators", "made", "samplers", "epochs"}
            - state.keys()
        ):
            raise SpecError(f'the state has no "{min(missing)}". Pass all that state_dict() gave.')
        deciders = Deciders(loader)
        deciders.require_same_kind(state)
        if state["batches"] and isinstance(loader.dataset, IterableDataset):
            _require_replayable(loader, state)
        self.loaded = copy.deepcopy(dict(state))
        self._has_program_restored = deciders.mark() == state["mark"]

    def begin(self, loader: Any) -> _Begun:
        state, deciders = self.loaded, Deciders(loader)
        if state is None:
            return self._begin(loader, deciders)
        self._round, self._lasting = state["round"], None
        if self._round > 0:
            with seeds.kept(deciders.shared):
                self._lasting = _BaseDataLoaderIter(loader)
            self._lasting._base_seed = int(state["seed"])
        deciders.restore_own(state)
        if not state["batches"]:
            deciders.set_epochs(map(max, deciders.epochs(), state["epochs"]))
        is_restored = self._has_program_restored or deciders.mark() == state["mark"]
        with contextlib.ExitStack() as borrowed:
            borrowed.enter_context(seeds.kept(deciders.shared))
            deciders.restore_shared(state)
            if state["batches"] is not None and (begun := self._rest(loader, deciders, state)):
                return begun
            if is_restored:
                borrowed.close()
            begun = self._begin(loader, deciders)
            if not is_restored:
                self._draw_order(loader, deciders, begun)
            return begun

    def _rest(self, loader: Any, deciders: Deciders, state: Mapping[str, Any]) -> _Begun | None:
        """Of the state's loop. None if nothing is left, or the program has gone on from it."""
        named_epochs = deciders.epochs()
        if state["batches"]:
            deciders.set_epochs(state["epochs"])
        begun = self._begin(loader, deciders, state)
        self._draw_order(loader, deciders, begun)
        taken = begun.batches.taken
        is_same = taken == state["batches"] and begun.progress.checksum(taken) == state["checksum"]
        if state["rank"] == _rank() and not is_same:
            raise SpecError(
                "this DataLoader does not repeat the batches that the state has delivered. Make it "
                "with the same arguments. A sampler with a state of its own needs state_dict and "
                "load_state_dict, and one that draws during the loop a generator of its own."
            )
        is_passed = any(now > then for now, then in zip(named_epochs, state["epochs"], strict=True))
        if not state["batches"] or (not is_passed and begun.batches.has_more()):
            return begun
        # A sampler that counts its own epochs has gone on to the next.
        deciders.set_epochs(map(max, named_epochs, deciders.epochs()))
        return None

    def _draw_order(self, loader: Any, deciders: Deciders, begun: _Begun) -> None:
        """While the global generators are the state's. Workers have drawn it already."""
        if not loader.num_workers:
            if begun.progress.first_step is None and not begun.batches.taken:
                begun.progress.first_step = Moment(deciders)
            begun.batches.has_more()

    def _begin(
        self, loader: Any, deciders: Deciders, state: Mapping[str, Any] | None = None
    ) -> _Begun:
        moment = Moment(deciders)
        workers = _workers_of(loader) if state is None else state["workers"]
        # PyTorch's own iterator draws the seeds, so that the order is PyTorch's.
        drawn: Any = _BaseDataLoaderIter(loader) if self._lasting is None else self._lasting
        shared_seed = drawn._shared_seed  # PyTorch's new workers start before it draws another
        if workers or drawn is self._lasting:
            drawn._reset(loader)
        if drawn is self._lasting:
            shared_seed = drawn._shared_seed
        start = Start(drawn._base_seed, self._round, _rank(), drawn._world_size, 0, shared_seed)
        lasts = loader.persistent_workers and loader.num_workers
        self._lasting, self._round = (drawn, self._round + 1) if lasts else (None, 0)
        batches = self._pass_of(loader, drawn._sampler_iter, start)
        first_step = None if state is None else state["first_step"]
        if first_step is not None:
            deciders.restore_shared(first_step)
            deciders.restore_generators(first_step)
        batches.begin(0 if state is None else state["batches"])
        self.progress = _Progress(moment, start, batches, workers)
        self.progress.first_step = first_step
        return _Begun(batches, self.progress, drawn._pin_memory)

    def _pass_of(self, loader: Any, sampler: Iterator[Any], start: Start) -> Pass:
        is_iterated = isinstance(loader.dataset, IterableDataset)
        if not loader.num_workers:
            if is_iterated:
                return Iterated.here(loader, sampler, start)
            return IndexedHere(loader, sampler, start)
        is_auto = isinstance(loader.num_workers, AutoWorkers)
        workers = _workers_of(loader)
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


def _workers_of(loader: Any) -> int:
    # More of them would repeat a dataset that does not share itself out.
    if isinstance(loader.num_workers, AutoWorkers) and isinstance(loader.dataset, IterableDataset):
        return 1
    return int(loader.num_workers)


def _require_replayable(loader: Any, state: Mapping[str, Any]) -> None:
    """Nothing tells whether an iterable dataset has repeated the batches that are dropped."""
    if state["workers"] != _workers_of(loader):
        raise SpecError(
            "an iterable dataset's order depends on the number of workers. "
            f"Resume with num_workers={state['workers']}, as when the state was saved."
        )
    if state["round"] > 0:
        raise SpecError(
            "the state is from mid-epoch, and what persistent workers kept from earlier epochs is "
            "lost, so this iterable dataset might repeat samples and leave others out. Resume from "
            "a state saved at an epoch's end, or train without persistent_workers."
        )


def _rank() -> int:
    group = sys.modules["torch.distributed"]
    return int(group.get_rank()) if group.is_available() and group.is_initialized() else 0


class Epoch(Iterator[Any]):
    """Unlike a generator, it can go on after Ctrl-C or an error."""

    def __init__(self, loader: Any, epochs: Epochs, keeps_state: bool) -> None:
        self._loader = loader
        self._epochs = epochs
        self._promised: int | None = loader._IterableDataset_len_called
        self._state = None if keeps_state else epochs.loaded  # which its first step uses up
        self._batches: Pass | None
        self._batches, self._progress, self._pins = epochs.begin(loader)

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if (batches := self._batches) is None:
            raise StopIteration
        progress = self._epochs.progress = self._progress
        if self._epochs.loaded is self._state:
            self._epochs.loaded = None
        if not (progress.workers or progress.taken or progress.first_step):
            progress.first_step = Moment(Deciders(self._loader))
        try:
            batch = batches.next()
        except StopIteration:
            batches.is_over, self._batches = True, None
            raise
        finally:
            progress.taken, progress.is_over = batches.taken, batches.is_over
        if self._promised is not None and batches.taken == self._promised + 1:
            warnings.warn(
                f"Length of IterableDataset {self._loader.dataset} was reported to be "
                f"{self._promised}, but it has given more. Each worker must take only its share.",
                stacklevel=2,
            )
        if self._pins:
            batch = pin_memory(batch)  # type: ignore[no-untyped-call]
        device = self._epochs.device
        return batch if device is None else moved_to(batch, device, self._pins)
