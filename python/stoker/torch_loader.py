"""A Loader's batches as PyTorch tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, SupportsIndex, TypeAlias

import numpy as np
import torch

from stoker.batch import Batch
from stoker.epoch import Epoch
from stoker.reader import Reader
from stoker.torch_moves import usable_device
from stoker.torch_upload import CudaUploader, PageLock

Device: TypeAlias = str | int | torch.device


class TensorBatch(Batch):
    """A Batch of tensors. `indices` is one too, and stays on the CPU."""

    __slots__ = ()

    def to(self, *arguments: Any, **keywords: Any) -> TensorBatch:
        """Applies `Tensor.to` to every field. Lightning moves a batch by it."""
        moved: TensorBatch = _map_tensors(self, lambda tensor: tensor.to(*arguments, **keywords))
        return moved


def _map_tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Goes through whatever a transform has returned; NumPy arrays count as tensors."""
    if isinstance(value, np.ndarray):
        # A transform's flip gives negative strides, which a tensor can't have.
        is_usable = min(value.strides, default=0) >= 0
        return change(torch.from_numpy(value if is_usable else value.copy()))
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, Mapping):
        fields = {name: _map_tensors(field, change) for name, field in value.items()}
        if not isinstance(value, Batch):
            return fields
        batch: Any = value._describe_same_samples(TensorBatch(fields))
        if isinstance(getattr(batch, "indices", None), np.ndarray):
            batch.indices = torch.tensor(batch.indices)  # a view would hold the whole buffer
        return batch
    if isinstance(value, tuple | list):
        items = [_map_tensors(item, change) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return value


class TorchLoader(torch.utils.data.IterableDataset[TensorBatch]):
    """Stands where a DataLoader would. Each loop over it is one epoch."""

    batch_sampler = None  # Lightning expects one beside `sampler`

    def __init__(self, loader: Reader, device: Device | None) -> None:
        self.loader = loader
        self.device = usable_device("cpu" if device is None else device)
        self._uploader: CudaUploader | None = None

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[TensorBatch]:
        if self.device.type != "cuda":
            return map(self._to_device, self.loader)
        return _UploadedEpoch(self.loader, self._current_uploader)

    @property
    def sampler(self) -> Reader:
        """For `sampler.set_epoch(n)`, which Lightning and loops written for DDP call."""
        return self.loader

    @property
    def dataset(self) -> NoReturn:
        raise AttributeError(
            'a Loader has no "dataset". In place of skip_first_batches, load its state: '
            "accelerator.register_for_checkpointing(batches) before load_state."
        )

    def set_epoch(self, epoch: SupportsIndex) -> None:
        self.loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.loader.load_state_dict(state)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_uploader": None}

    def __repr__(self) -> str:
        return f"<tensors on {self.device} from {self.loader!r}>"

    def _to_device(self, batch: Batch) -> TensorBatch:
        tensors: TensorBatch = _map_tensors(batch, lambda tensor: tensor.to(self.device))
        return tensors

    def _current_uploader(self) -> CudaUploader:
        """A Loader has a new ring once the ranks have changed."""
        if self.loader._page_lock is None:
            self.loader._page_lock = PageLock(self.loader._stream.ring(), self.device)
        if self._uploader is None or self._uploader.lock is not self.loader._page_lock:
            self._uploader = CudaUploader(self.device, self.loader._page_lock)
        return self._uploader


class _UploadedEpoch(Epoch):
    """One loop, in which the next batch is on its way to the GPU while this one is used."""

    def __init__(self, loader: Reader, find_uploader: Callable[[], CudaUploader]) -> None:
        super().__init__(loader)
        self._uploader = find_uploader()
        self._uploads: list[Callable[[], Any]] = []  # of the first of the batches that are left

    def _fetch(self, numbers: range) -> Any:
        for number in numbers[len(self._uploads) : 2]:
            self._uploads.append(self._uploader.start(self._loader._read(number), _map_tensors))
        return self._uploads.pop(0)()
