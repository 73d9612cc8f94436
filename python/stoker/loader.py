"""The Loader, and its place in the stream."""

from __future__ import annotations

import contextlib
import copy
import json
import operator
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, TypeAlias

import numpy as np

from stoker import _native
from stoker.batch import Batch, register_with_jax
from stoker.errors import Error, SpecError
from stoker.keys import Fields, Files, PathLike, StreamKeys, keys_json, with_torch_ranks
from stoker.programs import program_path

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from stoker.keras_dataset import KerasDataset, Names
    from stoker.torch_loader import Device, TorchLoader
    from stoker.torch_upload import PageLock

Transform: TypeAlias = Callable[[Batch], Any]

_INDEX = np.dtype(np.int64)
_OWN_WORKERS = (
    "a Loader has workers of its own, and DataLoader's would each repeat all the data. "
    'Iterate over loader.torch() in place of the DataLoader, and set "workers" on the Loader.'
)
_open_loaders: weakref.WeakSet[Loader] = weakref.WeakSet()


class Loader:
    """Batches from HDF5 files, read ahead by supervised worker processes.

    Each loop over it is one epoch. The keys are those of docs/streams.md. `transform` runs on each
    batch in this process; it may change the batch, or return another. `socket` names a running
    daemon to use in place of a private one.
    """

    def __init__(
        self,
        files: Files,
        fields: Fields | None = None,
        *,
        transform: Transform | None = None,
        socket: PathLike | None = None,
        **keys: Unpack[StreamKeys],
    ) -> None:
        request = keys_json(with_torch_ranks({"files": files, "fields": fields, **keys}))
        stream = _open_stream(request, os.getcwd(), socket)
        self._adopt(stream, transform, socket, keys.get("shuffle") is not None)

    def _adopt(
        self,
        stream: _native.Stream,
        transform: Transform | None,
        socket: PathLike | None,
        was_shuffle_said: bool,
    ) -> None:
        self.transform = transform
        self._stream = stream
        self._socket = socket
        self._was_shuffle_said = was_shuffle_said
        self._description: dict[str, Any] = json.loads(stream.describe())
        self._first_state: dict[str, Any] = json.loads(stream.state())
        self._steps: int = self._first_state["order"]["steps_per_epoch"]
        self._layout = [
            (name, np.dtype(dtype), tuple(shape), offset)
            for name, dtype, shape, offset in self._description["layout"]
        ]
        self._next_number = 0
        self._resumes = False  # whether the next loop starts there, even in mid-epoch
        self._page_lock: PageLock | None = None  # from the first loop on a GPU
        _open_loaders.add(self)
        for warning in self._description["plan"]["warnings"]:
            warnings.warn(warning, stacklevel=3)

    def derive(
        self,
        files: Files | None = None,
        fields: Fields | None = None,
        *,
        transform: Transform | None = None,
        **keys: Unpack[StreamKeys],
    ) -> Loader:
        """A Loader for validation or tests, which takes from this one what it doesn't say.

        That includes the normalising statistics. It never takes `shuffle`, `sample_by`, `split`,
        `steps_per_epoch`, `drop_last`, `memory` or `transform`, and `rows` only for the same files.
        """
        request = keys_json(
            with_torch_ranks({"files": files, "fields": fields, **keys}, inherits=True)
        )
        derived = Loader.__new__(Loader)
        derived._adopt(self._stream.derive(request, os.getcwd()), transform, self._socket, True)
        return derived

    def __len__(self) -> int:
        """Batches in an epoch."""
        return self._steps

    def __iter__(self) -> Iterator[Batch]:
        _refuse_dataloader_worker()
        if "jax" in sys.modules:
            register_with_jax()
        return _Epoch(self)

    def __getitem__(self, index: object) -> NoReturn:
        raise Error(f"a Loader is iterated, not indexed. If this is a DataLoader: {_OWN_WORKERS}")

    def set_epoch(self, epoch: SupportsIndex) -> None:
        """Makes the next loop that epoch. One that a loaded state is in the middle of goes on."""
        number = operator.index(epoch)
        if not 0 <= number * self._steps < 2**62:
            raise SpecError(f"there is no epoch {number}. Epochs count from 0.")
        if self._steps and not (self._resumes and self._next_number // self._steps == number):
            self._move_to(number * self._steps)

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON that says where the stream is. Only delivered batches count."""
        return {**copy.deepcopy(self._first_state), "next_batch": self._next_number}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop go on from `state`, at once and with the same batches."""
        if not isinstance(state, Mapping):
            raise SpecError("this is not a stream's state. Pass what state_dict() returned.")
        self._move_to(self._stream.next_batch_in(keys_json(state)))

    @property
    def spec(self) -> dict[str, Any]:
        """Every key, as resolved."""
        spec: dict[str, Any] = copy.deepcopy(self._description["spec"])
        return spec

    def stats(self) -> dict[str, Any]:
        """This stream's entry in `stoker status`: `workers`, `restarts`, `bottleneck` and more."""
        stats: dict[str, Any] = json.loads(self._stream.stats())
        return stats | {"page_locked": self._page_lock is not None and self._page_lock.is_locked}

    def keras(
        self, x: Names, y: Names | None = None, sample_weight: Names | None = None
    ) -> KerasDataset:
        """A dataset for Keras's `fit` and `evaluate`, or without `y` for `predict`."""
        if y is None and self._description["spec"]["shuffle"] and not self._was_shuffle_said:
            raise SpecError(
                "without y this is for predict, whose results would come in shuffled order. "
                "Use loader.derive(), or say shuffle=True if that is what you want."
            )
        from stoker.keras_dataset import KerasDataset

        return KerasDataset(self, x, y, sample_weight)

    def torch(self, device: Device | None = None) -> TorchLoader:
        """The same batches as tensors, on `device` if one is given."""
        from stoker.torch_loader import TorchLoader

        return TorchLoader(self, device)

    def pin_consumer(self) -> None:
        """Moves this process, with all its threads, off the workers' cores."""
        _move_process_off([self.stats()])

    def close(self) -> None:
        """Ends the workers. Arrays that are still referenced stay right."""
        _open_loaders.discard(self)
        self._page_lock = None
        self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        files = self._description["spec"]["files"]
        plan = self._description["plan"]
        source = os.path.basename(files[0]) if len(files) == 1 else f"{len(files):,} files"
        fields = ", ".join(
            f"{name}: {dtype}{list(shape)}" for name, dtype, shape, _ in self._layout
        )
        return (
            f"<{'' if self in _open_loaders else 'closed '}Loader of {source}: "
            f"{plan['samples']:,} samples of {fields}; "
            f"{self._steps:,} batches of {plan['batch_size']:,} an epoch; {plan['name']}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        resolved = self._description["spec"]
        return {
            "keys": {
                **self._description["given"],
                **{key: resolved[key] for key in ("files", "fields", "rank", "world_size")},
            },
            "directory": self._description["directory"],
            "socket": self._socket,
            "transform": self.transform,
            "was_shuffle_said": self._was_shuffle_said,
            "state": self.state_dict(),
            "resumes": self._resumes,
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        stream = _open_stream(keys_json(saved["keys"]), saved["directory"], saved["socket"])
        self._adopt(stream, saved["transform"], saved["socket"], saved["was_shuffle_said"])
        self.load_state_dict(saved["state"])
        self._resumes = saved["resumes"]

    # What follows is for the iterators of this package.

    def _loop_numbers(self) -> range:
        """The batches of a loop that starts now."""
        if self._steps == 0:  # without padding, a rank may have no sample
            return range(0)
        first = self._next_number
        if not self._resumes:
            first += -first % self._steps
        return range(first, first - first % self._steps + self._steps)

    def _read(self, number: int) -> Any:
        """Any batch, transformed. It doesn't count as delivered."""
        memory, count, padding = self._stream.read(number)
        batch = Batch()
        for name, dtype, shape, offset in self._layout:
            batch[name] = np.ndarray((count, *shape), dtype, memory, offset)
        batch.indices = np.ndarray(count, _INDEX, memory)
        batch.padding = padding
        batch.epoch = number // self._steps
        batch.number = number
        if self.transform is None or (result := self.transform(batch)) is None:
            return batch
        return batch.with_fields(result) if isinstance(result, Mapping) else result

    def _count_as_delivered(self, number: int) -> None:
        self._next_number = number + 1
        self._resumes = False

    def _move_to(self, number: int) -> None:
        self._stream.seek(number)
        self._next_number = number
        self._resumes = True


class _Epoch(Iterator[Batch]):
    """One loop. Unlike a generator, it can go on after Ctrl-C or an error."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._number = 0
        self._end: int | None = None  # frameworks make iterators that they never use

    def __next__(self) -> Batch:
        if self._end is None:
            numbers = self._loader._loop_numbers()
            self._number, self._end = numbers.start, numbers.stop
        if self._number == self._end:
            raise StopIteration
        batch: Batch = self._loader._read(self._number)
        self._loader._count_as_delivered(self._number)
        self._number += 1
        return batch


def _refuse_dataloader_worker() -> None:
    get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    if get_worker_info is not None and get_worker_info() is not None:
        raise Error(_OWN_WORKERS)


def pin_consumer() -> None:
    """Moves this process, with all its threads, off the cores of every open Loader's workers."""
    _move_process_off([loader.stats() for loader in _open_loaders])


def _open_stream(request: str, directory: str, socket: PathLike | None) -> _native.Stream:
    return _native.Stream(request, directory, socket, program_path("stokerd"), _gpu_in_use())


def _gpu_in_use() -> str:
    """The PCI address of PyTorch's current GPU. Asking never starts CUDA."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return ""
    gpu = cuda.get_device_properties(cuda.current_device())
    if not hasattr(gpu, "pci_bus_id"):  # an older PyTorch doesn't say
        return ""
    return f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"


def _move_process_off(streams: list[dict[str, Any]]) -> None:
    allowed = os.sched_getaffinity(0)
    taken = {worker["cpu"] for stream in streams for worker in stream["workers"]}
    with_siblings = {cpu for stream in streams for cpu in stream.get("cpus", [])}
    others = allowed - with_siblings - taken or allowed - taken
    if not others:
        warnings.warn(
            'the workers have every core, so this process stays. Lower "workers" to free some.',
            stacklevel=3,
        )
        return
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), others)
