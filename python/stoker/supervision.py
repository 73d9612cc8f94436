"""`supervise`."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any, SupportsFloat, SupportsIndex

from stoker.errors import SpecError
from stoker.keys import Auto


def supervise(
    source: Any,
    workers: int | Auto = "auto",
    *,
    hang_timeout: SupportsFloat | Auto | None = None,
    give_up_after: SupportsFloat | None = None,
    cpus: Iterable[SupportsIndex] | str | None = None,
) -> Any:
    """The same batches, from pinned workers that are replaced if they hang or crash.

    `source` is a Keras PyDataset, a PyTorch DataLoader, or a function that returns an iterator.
    The result stands where it stood, and has `stats()`. See docs/workers.md.
    """
    from stoker.hosted.crew import checked_keys

    keys = checked_keys(
        {"hang_timeout": hang_timeout, "give_up_after": give_up_after, "cpus": cpus}
    )
    counted = checked_keys({"workers": workers})
    torch, keras = sys.modules.get("torch"), sys.modules.get("keras")
    if torch is not None and isinstance(source, torch.utils.data.DataLoader):
        from stoker.torch_dataloader import supervised_dataloader

        return supervised_dataloader(source, counted.get("workers", "auto"), keys)
    if type(source).__module__.startswith("stoker."):
        raise SpecError("this has supervised workers already. Use it as it is.")
    if keras is not None and isinstance(source, keras.utils.PyDataset):
        from stoker.keras_sequence import SupervisedSequence

        return SupervisedSequence(source, keys | counted)
    if isinstance(source, Iterator):
        raise SpecError(
            "an iterator that has been made can't move to a worker. Give the function that makes "
            "it: supervise(make_batches), or supervise(lambda: make_batches(size))."
        )
    if not callable(source):
        raise SpecError(
            f"a {type(source).__qualname__} can't be supervised. Give a Keras PyDataset, a "
            "DataLoader, or a function that returns an iterator, such as lambda: iter(source)."
        )
    from stoker.supervised_iterator import SupervisedIterator

    return SupervisedIterator(source, keys)
