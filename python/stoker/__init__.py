"""Batches from HDF5 files far larger than memory, for Keras, PyTorch and JAX."""

from stoker._native import version as __version__
from stoker.batch import Batch
from stoker.errors import DataError, Error, SpecError, StalledError
from stoker.inspection import inspect
from stoker.loader import Loader, pin_consumer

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
]
