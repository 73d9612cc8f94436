"""The ways in which one pass of a DataLoader gets its batches."""

from __future__ import annotations

import abc
import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterDataPipe, MapDataPipe, _DatasetKind, graph_settings

from stoker import _native
from stoker.hosted import seeds
from stoker.hosted.crew import Loop
from stoker.hosted.iterators import InTurn
from stoker.torch_tasks import Start

_REMEMBERED_BATCHES = 16


class Pass(abc.ABC):
    def __init__(self) -> None:
        self.taken = 0  # batches, with those that were skipped or raised
        self.is_over = False
        self.latest: deque[Any] = deque(maxlen=_REMEMBERED_BATCHES)  # their indices

    @abc.abstractmethod
    def begin(self, skipped: int) -> None:
        """Does all that PyTorch does as a loop starts, and passes over that many batches."""

    @abc.abstractmethod
    def next(self) -> Any: ...

    @abc.abstractmethod
    def has_more(self) -> bool: ...


class _Indexed(Pass):
    def __init__(self, sampler: Iterator[Any], lookahead: int) -> None:
        super().__init__()
        self._sampler: Iterator[Any] | None = sampler
        self._lookahead = lookahead
        self._coming: deque[Any] = deque()

    def begin(self, skipped: int) -> None:
        self._draw(self._lookahead)
        while self.taken < skipped and self.has_more():
            self._advance()

    def has_more(self) -> bool:
        self._draw(1)
        return bool(self._coming)

    def _draw(self, count: int) -> None:
        """Just when PyTorch would, since a sampler may share its generator."""
        while len(self._coming) < count and self._sampler is not None:
            try:
                indices = next(self._sampler)
            except StopIteration:
                self._sampler = None
            else:
                # A sampler may use its list again.
                self._coming.append(indices.copy() if type(indices) is list else indices)

    def _advance(self) -> Any:
        self.latest.append(indices := self._coming.popleft())
        self.taken += 1
        self._draw(self._lookahead)
        self.is_over = self._sampler is None and not self._coming
        return indices


class IndexedHere(_Indexed):
    """Without workers. The batches are those that workers would make."""

    def __init__(self, loader: Any, sampler: Iterator[Any], start: Start) -> None:
        super().__init__(sampler, lookahead=0)
        self._fetcher = _fetcher_for(loader, start)
        shared = seeds.global_generators()
        held = [
            each
            for each in seeds.objects_within([loader.dataset, loader.collate_fn])
            if seeds.is_generator(each) and all(each is not other for other in shared)
        ]
        self._generators, self._held = shared + held, seeds.HeldGenerators(held)
        self._start = start

    def next(self) -> Any:
        if not self.has_more():
            raise StopIteration
        seed, indices = self._start.seed_of(self.taken), self._advance()
        with seeds.kept(self._generators):
            seeds.seed_globals(seed)
            self._held.reseed(seed)
            try:
                return self._fetcher.fetch(indices)
            except StopIteration as stop:  # which a loop would take for its end
                raise RuntimeError(f"the dataset raised StopIteration for {indices}") from stop


class IndexedInWorkers(_Indexed):
    def __init__(
        self,
        loop: Loop,
        sampler: Iterator[Any],
        lookahead: int,
        dealt_among: int | None,
        timeout: float | None,
    ) -> None:
        """With `dealt_among`, each batch is made by the worker that PyTorch would give it to."""
        super().__init__(sampler, lookahead)
        self._loop = loop
        self._dealt_among = dealt_among
        self._timeout = timeout
        self._errands: deque[_native.Errand] = deque()  # for the first of those coming

    def begin(self, skipped: int) -> None:
        super().begin(skipped)
        self._post()

    def next(self) -> Any:
        if not self.has_more():
            raise StopIteration
        self._post()
        reply = self._loop.await_reply(self._errands[0], self._timeout)
        self._errands.popleft()
        self._advance()
        self._post()
        return self._loop.batch_in(reply)

    def _post(self) -> None:
        for place in range(len(self._errands), min(self._loop.depth, len(self._coming))):
            number = self.taken + place
            worker = None if self._dealt_among is None else number % self._dealt_among
            self._errands.append(self._loop.post((number, self._coming[place]), number, worker))


class Iterated(Pass):
    """Skipping makes the batches and drops them."""

    def __init__(self, batches: Iterator[Any]) -> None:
        super().__init__()
        self._batches = batches
        self._peeked: list[Any] = []

    @classmethod
    def here(cls, loader: Any, sampler: Iterator[Any], start: Start) -> Iterated:
        return cls(map(_fetcher_for(loader, start).fetch, sampler))

    @classmethod
    def in_workers(cls, loop: Loop, workers: int, depth: int, timeout: float | None) -> Iterated:
        return cls(InTurn(loop, workers, depth, timeout))

    def begin(self, skipped: int) -> None:
        self.taken = sum(1 for _ in itertools.islice(self._batches, skipped))

    def has_more(self) -> bool:
        self._peeked = self._peeked or list(itertools.islice(self._batches, 1))
        return bool(self._peeked)

    def next(self) -> Any:
        batch = self._peeked.pop() if self._peeked else next(self._batches)
        self.taken += 1
        return batch


def _fetcher_for(loader: Any, start: Start) -> Any:
    if isinstance(pipe := loader.dataset, IterDataPipe | MapDataPipe):
        graph_settings.apply_sharding(pipe, start.ranks, start.rank)
    return _DatasetKind.create_fetcher(  # type: ignore[no-untyped-call]
        loader._dataset_kind,
        loader.dataset,
        loader._auto_collation,
        loader.collate_fn,
        loader.drop_last,
    )
