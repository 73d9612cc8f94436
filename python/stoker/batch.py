"""One batch."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.errors import printable


class Batch(dict[str, Any]):
    """Maps each field's name to an array whose first axis is the samples.

    The arrays are writable views of shared memory. They stay right for as long as anything refers
    to them.
    """

    __slots__ = ("epoch", "indices", "number", "padding")

    indices: NDArray[np.int64]
    """Each sample's row, its window's first or its box's number, counted across all parts."""
    padding: int
    """How many samples at the end are repeats."""
    epoch: int
    number: int
    """Counted from the start of the stream, across epochs."""

    def with_fields(self, fields: Mapping[str, Any]) -> Batch:
        """The same samples, with other values."""
        return self._describe_same_samples(Batch(fields))

    def _describe_same_samples(self, other: Batch) -> Batch:
        for name in Batch.__slots__:
            if hasattr(self, name):
                setattr(other, name, getattr(self, name))
        return other

    def __repr__(self) -> str:
        fields = ", ".join(
            printable(f"{name}: ")
            + (f"{value.dtype}{list(value.shape)}" if hasattr(value, "shape") else repr(value))
            for name, value in self.items()
        )
        place = f" {self.number} of epoch {self.epoch}" if hasattr(self, "number") else ""
        return f"<{type(self).__name__}{place}: {fields}>"


@functools.cache
def register_with_jax() -> None:
    """Lets a Batch pass through `jit` and `device_put`, where it becomes a plain dict."""
    import jax

    register: Any = jax.tree_util.register_pytree_node  # typed to give back the same class
    register(
        Batch,
        lambda batch: (tuple(batch.values()), tuple(batch)),
        lambda names, values: dict(zip(names, values, strict=True)),
    )
