"""Pickles arrays and tensors so that their memory travels beside the pickle, as it lies."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from pickle import PickleBuffer
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Reduction: TypeAlias = tuple[Any, ...]


def address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def bytes_at(address: int, size: int, owner: object, is_writable: bool = False) -> NDArray[Any]:
    data = (address, not is_writable)
    interface = {"data": data, "shape": (size,), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def is_plain_array(value: object) -> bool:
    """NumPy pickles the others itself."""
    if type(value) is not np.ndarray and type(value) is not np.memmap:
        return False
    return value.size > 0 and not value.dtype.hasobject and value.dtype.kind != "T"


def reduce_as_it_lies(array: NDArray[Any], is_of_file: Callable[[int], bool]) -> Reduction:
    """Keeps the strides, so that sliding windows and slices of a mapped file stay views."""
    if array.flags.c_contiguous and array.dtype.kind in "biufc":
        return np.ndarray, (array.shape, array.dtype, PickleBuffer(array.data))
    reaches = [(count - 1) * step for count, step in zip(array.shape, array.strides, strict=True)]
    lead = -sum(reach for reach in reaches if reach < 0)
    size = sum(map(abs, reaches)) + array.itemsize
    if size > 2 * array.nbytes and not is_of_file(address_of(array)):
        return reduce_compactly(array)
    memory = bytes_at(address_of(array) - lead, size, array, array.flags.writeable)
    return _array_in, (PickleBuffer(memory.data), array.dtype, array.shape, array.strides, lead)


def reduce_compactly(array: NDArray[Any]) -> Reduction:
    """Keeps the order of the axes in memory. The result can be written to."""
    if not (array.flags.c_contiguous and array.flags.writeable):
        array = np.array(array, order="K")
    elif array.dtype.kind in "biufc":
        return np.ndarray, (array.shape, array.dtype, PickleBuffer(array.data))
    memory = np.asarray(array).ravel(order="K").view(np.uint8)
    return _array_in, (PickleBuffer(memory.data), array.dtype, array.shape, array.strides, 0)


def _array_in(memory: Any, dtype: Any, shape: Any, strides: Any, lead: int) -> NDArray[Any]:
    return np.ndarray(shape, dtype, memory, lead, strides)


def reduce_tensor(value: object) -> Reduction | None:
    """In terms of an array. None for what is no tensor, or one that PyTorch must pickle."""
    torch: Any = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return None
    tensor, kind = value, type(value)
    if not (tensor.is_cpu or tensor.is_meta):
        raise TypeError(f"it is on {tensor.device}, and workers have no GPU")
    is_usual = kind is torch.Tensor or all(
        getattr(kind, name) == getattr(torch.Tensor, name)
        for name in ("__reduce_ex__", "__torch_dispatch__", "__setstate__")
    )
    if kind is torch.Tensor and "sparse" in str(tensor.layout) and not tensor.requires_grad:
        return _reduce_sparse(torch, tensor)
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    if not (is_usual and is_dense and tensor.is_cpu):
        return None
    plain = tensor if kind is torch.Tensor else tensor.as_subclass(torch.Tensor)
    if plain.requires_grad or plain.is_conj() or plain.is_neg():
        plain = plain.detach().resolve_conj().resolve_neg()
    try:
        array, dtype = plain.numpy(), None
    except TypeError:  # NumPy has no such type
        same_size = getattr(torch, f"int{8 * plain.element_size()}")
        array, dtype = plain.view(same_size).numpy(), plain.dtype
    if kind is torch.Tensor and dtype is None and not tensor.requires_grad and not vars(tensor):
        return _tensor_over, (array,)
    return _tensor_over, (array, dtype, kind, tensor.requires_grad, vars(tensor))


def _reduce_sparse(torch: Any, tensor: Any) -> Reduction:
    """PyTorch's unpickling keeps each in a list that only `torch.load` empties."""
    if tensor.layout == torch.sparse_coo:
        parts = (tensor._indices(), tensor._values())
        return _sparse_from, (parts, tensor.shape, {"is_coalesced": tensor.is_coalesced()})
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        places = (tensor.crow_indices(), tensor.col_indices())
    else:
        places = (tensor.ccol_indices(), tensor.row_indices())
    return _sparse_from, ((*places, tensor.values()), tensor.shape, {"layout": tensor.layout})


def _sparse_from(parts: tuple[Any, ...], shape: Any, keywords: dict[str, Any]) -> Any:
    torch = sys.modules["torch"]
    make = torch.sparse_compressed_tensor if "layout" in keywords else torch.sparse_coo_tensor
    return make(*parts, shape, check_invariants=False, **keywords)


def _tensor_over(
    array: NDArray[Any],
    dtype: Any = None,
    kind: Any = None,
    requires_grad: bool = False,
    attributes: Any = (),
) -> Any:
    torch = sys.modules.get("torch") or importlib.import_module("torch")
    tensor = torch.from_numpy(array)
    if kind is None:
        return tensor
    tensor = tensor if dtype is None else tensor.view(dtype)
    tensor = tensor if kind is torch.Tensor else tensor.as_subclass(kind)
    vars(tensor).update(attributes)
    return tensor.requires_grad_() if requires_grad else tensor
