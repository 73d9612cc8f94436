"""PyTorch's DataLoader, with Stoker's workers."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsFloat, SupportsIndex, TypeVar

import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from stoker.errors import SpecError
from stoker.hosted.crew import checked_keys
from stoker.keys import Auto
from stoker.lightning_loop import align_loading_fit, prepare_first_loop, repeat_on_rebuilt
from stoker.torch_epochs import AutoWorkers, Epoch, Epochs
from stoker.torch_moves import usable_device

_Sample_co = TypeVar("_Sample_co", covariant=True)


class DataLoader(torch.utils.data.DataLoader[_Sample_co]):
    """Takes PyTorch's arguments, and gives its batches in its order. See docs/workers.md.

    Its workers are pinned, last across epochs, and are replaced if they hang or crash.
    `hang_timeout`, `give_up_after` and `cpus` are a stream's keys. Batches are moved to `device`.
    """

    hang_timeout = give_up_after = cpus = device = None
    _epochs: Epochs

    def __init__(
        self,
        dataset: torch.utils.data.Dataset[_Sample_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int | Auto = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        hang_timeout: SupportsFloat | Auto | None = None,
        give_up_after: SupportsFloat | None = None,
        cpus: Iterable[SupportsIndex] | str | None = None,
        device: str | int | torch.device | None = None,
        **others: Any,
    ) -> None:
        super().__init__(
            dataset,
            batch_size=batch_size,
            shuffle=shuffle,
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=_counted(num_workers),
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            drop_last=drop_last,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            generator=generator,
            **others,
        )
        keys = {"hang_timeout": hang_timeout, "give_up_after": give_up_after, "cpus": cpus}
        _equip(self, checked_keys(keys), None if device is None else usable_device(device))

    def __iter__(self) -> Any:
        return self._get_iterator()

    def _get_iterator(self) -> Any:
        return Epoch(self, self._epochs, keeps_state=prepare_first_loop(self, DataLoader))

    def stats(self) -> dict[str, Any]:
        """Its entry in `stoker status`: `workers`, `restarts`, `bottleneck` and more."""
        return self._epochs.crew.stats()

    def state_dict(self) -> dict[str, Any]:
        """Says where the latest loop is. Only delivered batches count."""
        return self._epochs.state(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop go on from `state`, with the same batches."""
        self._epochs.load(self, state)
        align_loading_fit()

    def close(self) -> None:
        """Ends the workers, as dropping the last reference does. Another loop starts others."""
        self._epochs.crew.close()


def _equip(loader: Any, keys: Mapping[str, Any], device: torch.device | None) -> None:
    vars(loader).update(keys, _epochs=Epochs(keys, device))
    if device is not None:  # a subclass may have a `device` of its own
        vars(loader).setdefault("device", device)
    repeat_on_rebuilt(loader, _equip, keys, device)


def _counted(workers: int | str) -> int:
    if isinstance(workers, str) and workers != "auto":
        raise SpecError(f'the number of workers must be a number or "auto", not {workers!r}.')
    return AutoWorkers() if isinstance(workers, str) else workers


def supervised_dataloader(source: Any, workers: int | Auto, keys: Mapping[str, Any]) -> Any:
    if "base_dataloader" in vars(source):  # accelerate's, which its Accelerator keeps track of
        source.base_dataloader = supervised_dataloader(source.base_dataloader, workers, keys)
        source.dl_state_dict = source.base_dataloader.state_dict()
        return source
    kind: Any = type(source)
    usual = (torch.utils.data.DataLoader._get_iterator, DataLoader._get_iterator)
    keeps_loop = any(
        isinstance(value, _BaseDataLoaderIter | Epoch) and name != "_iterator"
        for name, value in vars(source).items()
    )
    if keeps_loop or kind._get_iterator not in usual:
        raise SpecError(
            f"a {kind.__qualname__} runs workers in its own way, so it can't be supervised. "
            "Give its dataset to stoker.DataLoader."
        )
    loader = copy.copy(source)
    object.__setattr__(loader, "__class__", _with_our_workers(kind))
    vars(loader)["_iterator"] = None
    own = source._epochs if issubclass(kind, DataLoader) else None
    _equip(loader, {**(own.keys if own else {}), **keys}, own.device if own else None)
    # Its own number may be part of how it shares out its samples.
    if workers != "auto" or not source.num_workers:
        _staff(loader, _counted(workers))
    return loader


def _staff(loader: Any, workers: int) -> None:
    depth = (loader.prefetch_factor or 2) if workers else None
    vars(loader).update(num_workers=workers, prefetch_factor=depth)
    repeat_on_rebuilt(loader, _staff, workers)


@functools.cache
def _with_our_workers(kind: Any) -> Any:
    if issubclass(DataLoader, kind) or issubclass(kind, DataLoader):
        return kind if issubclass(kind, DataLoader) else DataLoader

    def reduce(loader: Any, protocol: int) -> Any:
        """Pickle would not find this class by its name."""
        return _blank, (kind,), *kind.__reduce_ex__(loader, max(protocol, 2))[2:]

    members = {"__module__": kind.__module__, "__reduce_ex__": reduce}
    return type(kind)(kind.__name__, (kind, DataLoader), members)


def _blank(kind: Any) -> Any:
    return object.__new__(_with_our_workers(kind))
