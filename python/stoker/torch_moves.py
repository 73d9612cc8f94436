"""Moves a batch of any structure to a device."""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from collections.abc import Mapping, MutableMapping
from types import ModuleType
from typing import Any

import torch

from stoker.errors import SpecError


def usable_device(name: str | int | torch.device) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise SpecError(
            f'device "{device}" needs a GPU that PyTorch can use, and it finds none. '
            'Use device="cpu", or install a CUDA build of PyTorch and a driver.'
        )
    return device


def moved_to(
    value: Any, device: torch.device, is_pinned: bool, within: tuple[int, ...] = ()
) -> Any:
    """What holds no tensor is returned as it is. What does is copied: it may be the dataset's."""
    if isinstance(value, torch.Tensor):
        return value.to(device, non_blocking=is_pinned)
    if id(value) in within or isinstance(value, type | ModuleType):
        return value
    if callable(getattr(value, "to", None)):
        moved = value.to(device)
        return value if moved is None else moved
    old, within = _members_of(value), (*within, id(value))
    new = {key: moved_to(item, device, is_pinned, within) for key, item in old.items()}
    if all(new[key] is item for key, item in old.items()):
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(list(new.values()))
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return new
    changed = copy.copy(value)
    for key, item in new.items():
        if isinstance(changed, MutableMapping | list | deque):
            changed[key] = item
        else:
            object.__setattr__(changed, key, item)
    return changed


def _members_of(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | list | deque):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {} if callable(value) else getattr(value, "__dict__", {})
