"""Copies batches from the ring to a GPU, on a stream of their own."""

from __future__ import annotations

import contextlib
import os
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

MapTensors: TypeAlias = Callable[[Any, Callable[[torch.Tensor], torch.Tensor]], Any]

_PORTABLE = 1  # cudaHostRegisterPortable: locked for every GPU
_MOST_COPIES_IN_FLIGHT = 2

cuda: Any = torch.cuda  # it has few annotations


class PageLock:
    """Keeps a ring page-locked, if CUDA will, while its Loader or any uploader refers to this."""

    def __init__(self, ring: NDArray[np.uint8], device: torch.device) -> None:
        with cuda.device(device):
            status = cuda.cudart().cudaHostRegister(ring.ctypes.data, ring.nbytes, _PORTABLE)
            self.is_locked = int(status) == 0
            if self.is_locked:
                weakref.finalize(self, _unlock, ring, os.getpid()).atexit = False
                return
            with contextlib.suppress(RuntimeError):  # CUDA reports it again at the next launch
                torch.zeros(1, device=device).add_(1)
        warnings.warn("CUDA won't page-lock the ring, so uploads will be slower.", stacklevel=3)


class CudaUploader:
    def __init__(self, device: torch.device, lock: PageLock) -> None:
        self.lock = lock
        self._device = device
        self._stream = cuda.Stream(device)
        # Each copy's event, with the batch that it reads. That holds its buffer.
        self._in_flight: deque[tuple[Any, Any]] = deque()
        weakref.finalize(self, _finish, self._in_flight, lock, os.getpid()).atexit = False

    def start(self, batch: Any, map_tensors: MapTensors) -> Callable[[], Any]:
        """Starts the copy. The result gives the batch on the GPU, safe for the caller's stream."""
        while self._in_flight and (
            len(self._in_flight) >= _MOST_COPIES_IN_FLIGHT or self._in_flight[0][0].query()
        ):
            self._in_flight[0][0].synchronize()
            self._in_flight.popleft()

        uploaded: list[torch.Tensor] = []

        def upload(tensor: torch.Tensor) -> torch.Tensor:
            uploaded.append(tensor.to(self._device, non_blocking=True))
            return uploaded[-1]

        copied = cuda.Event()
        self._in_flight.append((copied, batch))
        with cuda.stream(self._stream):
            try:
                on_device = map_tensors(batch, upload)
            finally:
                copied.record(self._stream)

        def hand_over() -> Any:
            user = cuda.current_stream(self._device)
            user.wait_event(copied)
            for tensor in uploaded:
                tensor.record_stream(user)  # or its memory could be reused while still being read
            return on_device

        return hand_over


# A forked child, such as a DataLoader's worker, may collect these objects but can't use CUDA.
def _unlock(ring: NDArray[np.uint8], owner: int) -> None:
    if os.getpid() == owner:
        cuda.cudart().cudaHostUnregister(ring.ctypes.data)


def _finish(in_flight: deque[tuple[Any, Any]], _held: PageLock, owner: int) -> None:
    while in_flight and os.getpid() == owner:
        in_flight[0][0].synchronize()
        in_flight.popleft()
