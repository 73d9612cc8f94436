"""A PyTorch dataset in a worker."""

from __future__ import annotations

import functools
import operator
import random
import reprlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import IterDataPipe, MapDataPipe, Subset, graph_settings
from torch.utils.data._utils import worker as torch_worker
from torch.utils.data.datapipes.datapipe import _DataPipeSerializationWrapper

from stoker.hosted.iterators import IteratorTask
from stoker.hosted.seeds import (
    global_generators,
    mix,
    reseed,
    state_of,
    text_of_state,
)
from stoker.hosted.task import Context, Made, Task, name_of, samples_in


class Start(NamedTuple):
    """What is fixed for one loop."""

    base_seed: int  # as PyTorch draws it
    round: int  # how many loops have had that seed before
    rank: int
    ranks: int
    workers: int
    shared_seed: int | None  # of a DataPipe

    def seed_of(self, batch: int) -> int:
        return mix(self.base_seed, self.round, self.rank, batch)


class _DatasetTask(Task):
    method: str

    def __init__(self, loader: Any) -> None:
        self.dataset = loader.dataset
        if isinstance(self.dataset, _DataPipeSerializationWrapper):  # which copies no code
            self.dataset = vars(self.dataset)["_datapipe"]
        self.collate = loader.collate_fn
        self.initialize = loader.worker_init_fn
        self.is_batched: bool = loader._auto_collation
        self.name = name_of(type(self.dataset))
        self.place = f"{self.name}.{self.method}"

    def users_objects(self) -> dict[str, Any]:
        names = ("dataset", "collate_fn", "worker_init_fn")
        return dict(zip(names, (self.dataset, self.collate, self.initialize), strict=True))

    def begin(self, context: Context) -> None:
        start: Start = context.start
        seed = start.base_seed + context.index
        _prepare_torch()
        torch_worker._worker_info = torch_worker.WorkerInfo(
            id=context.index, num_workers=start.workers, seed=seed, dataset=self.dataset
        )
        if context.has_begun or not context.is_first_of_copy:
            return
        # As PyTorch seeds a worker. Iterators share out their samples by such draws.
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        np.random.seed(torch_worker._generate_state(start.base_seed, context.index))  # type: ignore[no-untyped-call]
        if isinstance(self.dataset, IterDataPipe | MapDataPipe):
            shards, shard = start.ranks * start.workers, context.index * start.ranks + start.rank
            graph_settings.apply_sharding(self.dataset, shards, shard)
        if self.initialize is not None:
            context.doing = "in worker_init_fn"
            self.initialize(context.index)
            context.generators.find_again(self.dataset)

    def end(self) -> None:
        torch_worker._worker_info = None


@functools.cache
def _prepare_torch() -> None:
    torch.set_num_threads(1)

    # In a worker, collating takes a new segment of shared memory for each tensor.
    def new_private(storage: Any, size: int, *, device: Any = None) -> Any:
        return torch.empty(size, dtype=storage.dtype, device="cpu")._typed_storage()  # type: ignore[no-untyped-call]

    torch.storage.TypedStorage._new_shared = new_private  # type: ignore[method-assign]


class IndexedDataset(_DatasetTask):
    method = "__getitem__"

    def make(self, argument: tuple[int, Any], context: Context) -> Made:
        number, indices = argument
        context.seed(context.start.seed_of(number))
        if not self.is_batched:
            batch = self._collated(self._samples([indices], context)[0], indices, context)
            return Made(batch, samples_in(batch) if isinstance(indices, list) else 1)
        if _reads_batches(self.dataset):
            context.doing = f"in {self.name}.__getitems__, for {_samples_named(indices)}"
            samples = self.dataset.__getitems__(indices)
        else:
            samples = self._samples(indices, context)
        return Made(self._collated(samples, indices, context), operator.length_hint(indices, 1))

    def _samples(self, indices: Any, context: Context) -> list[Any]:
        dataset, step, samples = self.dataset, context.worker.step, []
        index = None
        try:
            for index in indices:
                step(index)
                samples.append(dataset[index])
        except BaseException:
            context.doing = f"in {self.place}, for sample {_plain(index)!r:.1000}"
            raise
        return samples

    def _collated(self, samples: Any, indices: Any, context: Context) -> Any:
        context.worker.step(None)
        try:
            return self.collate(samples)
        except BaseException:
            context.doing = f"in collate_fn, for {_samples_named(indices)}"
            raise


def _reads_batches(dataset: Any) -> bool:
    """A Subset only passes the question on, and would hide which sample is slow or wrong."""
    while getattr(type(dataset), "__getitems__", None) is Subset.__getitems__:
        dataset = dataset.dataset
    return bool(getattr(dataset, "__getitems__", None))


def _plain(index: Any) -> Any:
    return index.tolist() if hasattr(index, "tolist") else index


def _samples_named(indices: Any) -> str:
    shortener = reprlib.Repr()
    shortener.maxlist = shortener.maxtuple = 256
    return f"samples {shortener.repr(_plain(indices))}"


class IteratedDataset(_DatasetTask, IteratorTask):
    method = "__iter__"

    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self.batch_size = loader.batch_size
        self.drop_last = loader.drop_last

    def open(self, context: Context) -> Iterator[Made]:
        start: Start = context.start
        if isinstance(self.dataset, IterDataPipe) and start.shared_seed is not None:
            shared = torch.Generator().manual_seed(start.shared_seed)
            graph_settings.apply_random_seed(self.dataset, shared)
        if start.round > 0 and context.is_first_of_copy:  # or it would repeat the first loop
            for generator in global_generators():
                # Workers that worker_init_fn has put in step, to share one order, stay so.
                reseed(generator, mix(start.round, text_of_state(state_of(generator))))
        samples, step = iter(self.dataset), context.worker.step
        return iter(functools.partial(self._next_batch, samples, step, []), None)

    def _next_batch(
        self, samples: Iterator[Any], step: Callable[[None], None], has_ended: list[bool]
    ) -> Made | None:
        if not self.is_batched:
            batch = self.collate(next(samples))
            return Made(batch, samples_in(batch))
        taken: list[Any] = []
        while len(taken) < self.batch_size and not has_ended:
            step(None)
            try:
                taken.append(next(samples))
            except StopIteration:
                has_ended.append(True)
        if not taken or (self.drop_last and len(taken) < self.batch_size):
            return None
        return Made(self.collate(taken), len(taken))
