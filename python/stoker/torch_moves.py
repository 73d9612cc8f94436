"""Moves a batch of any structure to a device."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, MutableMapping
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


def moved_to(value: Any, device: torch.device, is_pinned: bool) -> Any:
    def move(item: Any) -> Any:
        return moved_to(item, device, is_pinned)

    if isinstance(value, torch.Tensor):
        return value.to(device, non_blocking=is_pinned)
    if callable(getattr(value, "to", None)):
        moved = value.to(device)
        return value if moved is None else moved
    if isinstance(value, Mapping):
        changed = copy.copy(value) if isinstance(value, MutableMapping) else {}
        changed.update({key: move(item) for key, item in value.items()})
        return changed
    if isinstance(value, tuple | list):
        items = [move(item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, move(getattr(value, field.name)))
    return value
