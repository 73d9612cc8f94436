"""The Loader."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex

from stoker.affinity import move_process_off
from stoker.batch import Batch
from stoker.epoch import OWN_WORKERS, Epoch
from stoker.errors import Error, SpecError, printable
from stoker.keys import Fields, Files, Map, PathLike, StreamKeys
from stoker.ranks import (
    find_share,
    launch_to_open_under,
    rank_keys_in,
)
from stoker.reader import Code, Reader, Said, Transform, open_readers
from stoker.rows import indices_in, request_for

if TYPE_CHECKING:
    from types import EllipsisType

    from typing_extensions import Self, Unpack

    from stoker.keras_dataset import KerasDataset, Names
    from stoker.torch_loader import Device, TorchLoader


class Loader(Reader):
    """Batches from HDF5 files, read ahead by supervised worker processes.

    Each loop over it is one epoch. The keys are those of docs/streams.md. `map(sample, rng)` and
    `map_batch(batch, rng)` run in workers, and return dicts. `transform` then runs on each batch in
    this process; it may change the batch, or return another. `socket` names a running daemon to use
    in place of a private one.
    """

    def __init__(
        self,
        files: Files,
        fields: Fields | None = None,
        *,
        map: Map | None = None,
        map_batch: Map | None = None,
        transform: Transform | None = None,
        socket: PathLike | None = None,
        **keys: Unpack[StreamKeys],
    ) -> None:
        code = Code(transform, map, map_batch)
        self._open({"files": files, "fields": fields, **keys}, os.getcwd(), code, socket)

    def derive(
        self,
        files: Files | None = None,
        fields: Fields | None = None,
        *,
        map: Map | EllipsisType | None = ...,
        map_batch: Map | EllipsisType | None = ...,
        transform: Transform | EllipsisType | None = ...,
        **keys: Unpack[StreamKeys],
    ) -> Loader:
        """A Loader for validation or tests, which takes from this one what it doesn't say.

        That includes the normalising statistics. It never takes `shuffle`, `sample_by`, `split`,
        `steps_per_epoch`, `drop_last` or `memory`, and `rows` only for the same files. If this one
        has a `transform`, `map` or `map_batch`, it must be told its own; None says none.
        """
        code = Code(
            self._told("transform", transform),
            self._told("map", map),
            self._told("map_batch", map_batch),
        )
        ranks = rank_keys_in(keys, self._said.ranks)
        launch = launch_to_open_under(ranks)
        share = find_share(ranks, launch)
        request = request_for({"files": files, "fields": fields, **keys, **share._asdict()})
        stream = self._stream.derive(*request, os.getcwd(), code.map is not None)
        said = Said(
            ranks,
            shuffle=True,
            cpus=self._said.cpus or keys.get("cpus") is not None,
            unsorted_rows=request.has_unsorted_rows if "rows" in keys else self._said.unsorted_rows,
        )
        derived = Loader.__new__(Loader)
        derived._start(stream, launch, said, code, self._socket)
        return derived

    def _told(self, key: str, function: Any) -> Any:
        if function is ... and getattr(self, key) is not None:
            raise SpecError(
                f'this Loader has a "{key}", which may or may not suit a derived one. Say '
                f"{key}=loader.{key} for the same, another function, or None."
            )
        return None if function is ... else function

    def __iter__(self) -> Iterator[Batch]:
        return Epoch(self)

    def __getitem__(self, index: object) -> NoReturn:
        raise Error(f"a Loader is iterated, not indexed. If this is a DataLoader: {OWN_WORKERS}")

    def take(self, indices: Iterable[SupportsIndex]) -> Any:
        """The samples with those `batch.indices`, as one batch. The Loader keeps its place."""
        return self._take(indices_in(indices))

    @property
    def parts(self) -> list[tuple[str, str]]:
        """Each part's file, and its name there."""
        return [(os.fsdecode(file), os.fsdecode(name)) for file, name in self._stream.parts()]

    @property
    def spec(self) -> dict[str, Any]:
        """Every key, as resolved."""
        self._follow_ranks()
        spec: dict[str, Any] = copy.deepcopy(self._description["spec"])
        if (rows := self._stream.rows()) is not None:
            spec["rows"] = rows.tolist()
        return spec

    @property
    def classes(self) -> dict[str, list[str]]:
        """For each field that arrives as class numbers, the names that they stand for."""
        fields = self._description["spec"]["fields"]
        return {name: list(keys["classes"]) for name, keys in fields.items() if "classes" in keys}

    def keras(
        self, x: Names, y: Names | None = None, sample_weight: Names | None = None
    ) -> KerasDataset:
        """A dataset for Keras's `fit` and `evaluate`, or without `y` for `predict`."""
        if y is None:
            self._require_asked_order()
        from stoker.keras_dataset import KerasDataset

        return KerasDataset(self, x, y, sample_weight)

    def torch(self, device: Device | None = None) -> TorchLoader:
        """The same batches as tensors, on `device` if one is given."""
        from stoker.torch_loader import TorchLoader

        return TorchLoader(self, device)

    def pin_consumer(self) -> None:
        """Moves this process, with all its threads, off the workers' cores."""
        move_process_off([self.stats()])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        files = self._description["spec"]["files"]
        plan = self._description["plan"]
        source = os.path.basename(files[0]) if len(files) == 1 else f"{len(files):,} files"
        fields = ", ".join(
            f"{name}: {dtype}{list(shape)}"
            for name, dtype, shape, _ in self._layout
            if name in self._description["spec"]["fields"]
        )
        return printable(
            f"<{'' if self in open_readers else 'closed '}Loader of {source}: "
            f"{_counted(plan['samples'], 'sample', 'samples')} of {fields}; "
            f"{_counted(self._steps, 'batch', 'batches')} "
            f"of {plan['batch_size']:,} an epoch; {plan['name']}>"
        )


def _counted(count: int, one: str, several: str) -> str:
    return f"{count:,} {one if count == 1 else several}"


def pin_consumer() -> None:
    """Moves this process, with all its threads, off the cores of every open Loader's workers."""
    move_process_off([loader.stats() for loader in open_readers])
