"""Batches from HDF5 files far larger than memory, for Keras, PyTorch and JAX."""

from typing import TYPE_CHECKING, Any

from stoker._native import version as __version__
from stoker.batch import Batch
from stoker.errors import DataError, Error, SpecError, StalledError
from stoker.inspection import inspect
from stoker.loader import Loader, pin_consumer
from stoker.supervision import supervise

if TYPE_CHECKING:
    from stoker.torch_dataloader import DataLoader as DataLoader

__all__ = [
    "Batch",
    "DataError",
    "Error",
    "Loader",
    "SpecError",
    "StalledError",
    "__version__",
    "inspect",
    "pin_consumer",
    "supervise",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """PyTorch is imported only for those who use it."""
        if name != "DataLoader":
            raise AttributeError(f"module 'stoker' has no attribute {name!r}")
        from stoker.torch_dataloader import DataLoader

        return DataLoader
