"""The inside of a Loader: its share of a stream, and its place there."""

from __future__ import annotations

import copy
import json
import operator
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stoker import _native
from stoker.affinity import gpu_in_use
from stoker.agreement import Agreement
from stoker.batch import Batch
from stoker.errors import Error, SpecError, printable
from stoker.keys import Map, PathLike, keys_json
from stoker.place import FitEnd, LoneNext, Place, Source
from stoker.programs import program_path
from stoker.ranks import (
    Launch,
    RankKeys,
    Share,
    current_launch,
    find_share,
    launch_to_open_under,
    rank_keys_in,
)
from stoker.rows import Request, request_for

if TYPE_CHECKING:
    from stoker.mapping import Mapper
    from stoker.torch_upload import PageLock

Transform: TypeAlias = Callable[[Batch], Any]

_FieldLayout: TypeAlias = tuple[str, np.dtype[Any], tuple[int, ...], int]  # the last is its offset

_INDEX = np.dtype(np.int64)
open_readers: weakref.WeakSet[Reader] = weakref.WeakSet()


class Said(NamedTuple):
    """What the user said, where the resolved keys no longer show it."""

    ranks: RankKeys
    shuffle: bool
    cpus: bool
    unsorted_rows: bool


class Code(NamedTuple):
    """The user's functions."""

    transform: Transform | None = None
    map: Map | None = None
    map_batch: Map | None = None


class Reader(Iterable[Batch]):
    """All that loops and adapters know of a Loader. They use its private members too."""

    _said: Said
    _code: Code
    _mapper: Mapper | None
    _place: Place
    _peeks: int  # in a row, that have left the place alone
    _named_epoch: int | None  # by the last `set_epoch`
    _lone_next: LoneNext | None
    _fit_end: FitEnd | None
    _open_loop: Callable[[], object]  # a weak reference
    _page_lock: PageLock | None  # from the first loop on a GPU

    @property
    def map(self) -> Map | None:
        return self._code.map

    @property
    def map_batch(self) -> Map | None:
        return self._code.map_batch

    def __len__(self) -> int:
        """This rank's batches in an epoch."""
        self._follow_ranks()
        return self._steps

    def set_epoch(self, epoch: SupportsIndex) -> None:
        """Makes the next loop that epoch, less what a loaded state has delivered of it."""
        number, steps = operator.index(epoch), len(self)
        if not 0 <= number * steps < 2**62:
            raise SpecError(f"there is no epoch {number}. Epochs count from 0.")
        self._take_back_lone_next()
        is_resuming = self._place.source == Source.STATE and self._has_outrun_named_epoch()
        if steps and not (is_resuming and number == self._named_epoch):
            self._move_to(self._place.at_epoch(number, steps))
        self._named_epoch = number

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON that says where the stream is. Only delivered batches count."""
        if self._place.is_read_by_index:
            raise SpecError(
                "Keras is taking this epoch's batches by index, so no state can say which have "
                "come. Give loader.keras() to fit itself, or save at the ends of epochs."
            )
        if self._place.before_peeks().next_batch == 0:  # else the ranks may have ended since
            self._follow_ranks()
        return self._state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop go on from `state`, at once and with the same batches."""
        if not isinstance(state, Mapping):
            raise SpecError("this is not a stream's state. Pass what state_dict() returned.")
        self._follow_ranks()
        try:
            next_batch = self._stream.next_batch_in(keys_json(state))
        except SpecError as error:
            if self._launch is not None or "auto" not in self._said.ranks.values():
                raise
            raise SpecError(f"{error} If ranks are yet to start, load it after that.") from None
        self._take_over(state, Place.in_state(state, next_batch))

    def stats(self) -> dict[str, Any]:
        """This stream's entry in `stoker status`: `workers`, `restarts`, `bottleneck` and more."""
        stats: dict[str, Any] = json.loads(self._stream.stats())
        if self._mapper is not None:
            stats = self._mapper.stats(stats)
        return stats | {"page_locked": self._page_lock is not None and self._page_lock.is_locked}

    def close(self) -> None:
        """Ends the workers. Arrays that are still referenced stay right."""
        open_readers.discard(self)
        self._page_lock = None
        self._stream.close()
        if self._mapper is not None:
            self._mapper.crew.close()
            self._mapper.forget()

    def __getstate__(self) -> dict[str, Any]:
        return {
            "keys": self._keys_to_reopen() | self._said.ranks,
            "directory": self._description["directory"],
            "socket": self._socket,
            "transform": self.transform,
            "maps": (self.map, self.map_batch),
            "was_shuffle_said": self._said.shuffle,
            "were_rows_unsorted": self._said.unsorted_rows,
            "state": self._state(),
            "resumes": int(self._place.source),
            "world_size": self._share.world_size,
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        code = Code(saved["transform"], *saved.get("maps", ()))
        self._open(saved["keys"], saved["directory"], code, saved["socket"])
        self._said = self._said._replace(
            shuffle=saved["was_shuffle_said"], unsorted_rows=bool(saved.get("were_rows_unsorted"))
        )
        state = saved["state"]
        place = Place.in_state(state, state["next_batch"])._replace(source=Source(saved["resumes"]))
        self._go_on_from(state, place, saved.get("world_size", self._share.world_size))

    def _open(
        self,
        keys: Mapping[str, Any],
        directory: str,
        code: Code,
        socket: PathLike | None,
    ) -> None:
        ranks = rank_keys_in(keys)
        launch = launch_to_open_under(ranks)
        request = request_for({**keys, **find_share(ranks, launch)._asdict()})
        stream = _open_stream(request, directory, socket, code)
        said = Said(
            ranks,
            shuffle=keys.get("shuffle") is not None,
            cpus=keys.get("cpus") is not None,
            unsorted_rows=request.has_unsorted_rows,
        )
        self._start(stream, launch, said, code, socket, stacklevel=4)

    def _start(
        self,
        stream: _native.Stream,
        launch: Launch | None,
        said: Said,
        code: Code,
        socket: PathLike | None,
        stacklevel: int = 3,
    ) -> None:
        self.transform = code.transform
        self._code = code
        self._mapper = _mapper_for(code, socket)
        self._socket = socket
        self._said = said
        self._place = Place()
        self._peeks = 0
        self._named_epoch = None
        self._lone_next = None
        self._fit_end = None
        self._open_loop = lambda: None
        self._agreement = Agreement()
        self._adopt(stream)
        self._settle_under(launch)
        for warning in self._description["plan"]["warnings"]:
            warnings.warn(printable(warning), stacklevel=stacklevel)

    def _adopt(self, stream: _native.Stream) -> None:
        self._stream = stream
        self._description: dict[str, Any] = json.loads(stream.describe())
        if self._mapper is not None:
            self._mapper.adopt(self._description)
        self._share = Share(*(self._description["spec"][key] for key in Share._fields))
        self._first_state: dict[str, Any] = json.loads(stream.state())
        self._steps: int = self._first_state["order"]["steps_per_epoch"]
        self._layout: list[_FieldLayout] = [
            (name, np.dtype(dtype), tuple(shape), offset)
            for name, dtype, shape, offset in self._description["layout"]
        ]
        for fields in (self._description["spec"]["fields"], self._first_state["data"]):
            for name in [name for name in fields if name.startswith(_native.extent_prefix)]:
                del fields[name]
        self._page_lock = None
        open_readers.add(self)

    def _settle_under(self, launch: Launch | None) -> None:
        self._launch = launch
        self._agreement.announce(self._share, self._first_state, self._description["spec"]["pad"])

    def _keys_to_reopen(self) -> dict[str, Any]:
        """Without the ranks. The statistics are not measured again."""
        left_out = Share._fields if self._said.cpus else (*Share._fields, "cpus")
        given = self._description["given"]
        keys = {key: value for key, value in given.items() if key not in left_out}
        if (rows := self._stream.rows()) is not None:
            keys["rows"] = rows
        return keys | {key: self._description["spec"][key] for key in ("files", "fields")}

    def _state(self) -> dict[str, Any]:
        state = copy.deepcopy(self._first_state) | self._place.state_keys()
        if self._peeks > 1:  # a program may train on them
            state["peeks"] = self._peeks
        if self._has_outrun_named_epoch():
            state["named_epoch"] = self._named_epoch
        return state

    def _has_outrun_named_epoch(self) -> bool:
        """As the shorter of two Loaders does, which is cycled within the program's epoch."""
        epoch = self._named_epoch
        return epoch is not None and self._place.next_batch > (epoch + 1) * self._steps

    def _take_over(self, state: Mapping[str, Any], place: Place) -> None:
        self._move_to(place)
        self._peeks, self._named_epoch = state.get("peeks", 0), state.get("named_epoch")

    def _go_on_from(self, state: Mapping[str, Any], place: Place, world_size: int) -> None:
        """Takes over from the same stream, as it was opened for `world_size` ranks."""
        if world_size != self._share.world_size:
            place = place.among_other_ranks(state["order"]["steps_per_epoch"], self._steps)
            state = {**state, "order": self._first_state["order"]}
        self._stream.next_batch_in(keys_json(state))  # the files may have changed
        self._take_over(state, place)

    def _move_to(self, place: Place) -> None:
        self._stream.seek(place.loop_numbers(self._steps).start)
        self._place, self._peeks = place, 0
        self._forget_mapped()

    def _forget_mapped(self) -> None:
        """What has been mapped ahead, by functions that may have changed since."""
        if self._mapper is not None:
            self._mapper.forget()

    def _follow_ranks(self) -> None:
        """Opens another share of the stream, if the ranks are no longer what they were."""
        launch = current_launch()
        if launch == self._launch or self not in open_readers:
            return
        share = find_share(self._said.ranks, launch)
        if share != self._share:
            state, world_size = self._state(), self._share.world_size
            self.close()  # first, to stay within `memory`
            request = request_for(self._keys_to_reopen() | share._asdict())
            directory = self._description["directory"]
            self._adopt(_open_stream(request, directory, self._socket, self._code))
            try:
                self._go_on_from(state, self._place, world_size)
            except SpecError:
                self.close()
                raise
        self._settle_under(launch)

    def _prepare_for_loop(self) -> None:
        self._follow_ranks()
        self._agreement.require()
        self._take_back_lone_next()

    def _pending_lone_next(self) -> LoneNext | None:
        is_pending = self._lone_next is not None and self._lone_next.after is self._place
        return self._lone_next if is_pending else None

    def _take_back_lone_next(self) -> None:
        if (pending := self._pending_lone_next()) is not None:
            self._place, self._open_loop = pending.before, lambda: None

    def _is_place_held(self) -> bool:
        """Whether a peek must leave it alone: for a state, a loop, or ranks that don't peek."""
        has_peers = self._share.world_size > 1 and self._launch is not None
        return self._place.was_chosen or has_peers or self._open_loop() is not None

    def _steps_per_pass(self) -> int:
        """With `pad`."""
        spec, samples = self._description["spec"], self._description["plan"]["samples"]
        full, rest = divmod(samples, spec["batch_size"] * self._share.world_size)
        return int(full + (rest > 0 and not spec["drop_last"]))

    def _require_asked_order(self, first_batch: int = 0) -> None:
        """Predictions come without their rows' numbers."""
        spec = self._description["spec"]
        # A derived Loader has all the rows, unless it is told the split again.
        same_rows = (
            f"loader.derive(split={spec['split']})" if "split" in spec else "loader.derive()"
        )
        if spec["shuffle"] and not self._said.shuffle:
            raise SpecError(
                "the results of predict would come in shuffled order. "
                f"Use {same_rows}, or say shuffle=True if that is what you want."
            )
        if not spec["shuffle"] and self._said.unsorted_rows and spec.get("rows") is not None:
            raise SpecError(
                'the results of predict would come in the order of the files, not of "rows". '
                'Sort "rows".'
            )
        is_cut = "steps_per_epoch" in self._description["given"] and not spec["shuffle"]
        if first_batch and first_batch % (self._steps_per_pass() if is_cut else self._steps):
            raise SpecError(
                'predict would start in the middle of the rows, where a state or "steps_per_epoch" '
                f"has left this Loader. Use {same_rows}."
            )

    def _read(self, number: int) -> Any:
        """Any batch, transformed. It doesn't count as delivered."""
        if self._mapper is not None:
            return self._transformed(self._read_mapped(number, self._mapper))
        batch = self._read_unmapped(number)
        return batch if self.transform is None else self._transformed(batch)

    def _read_mapped(self, number: int, mapper: Mapper) -> Any:
        def read(ahead: int) -> tuple[Batch, int, int]:
            return self._read_unmapped(ahead), *self._stream.position_of(ahead)

        self._stream.require_open()
        end = (number // max(self._steps, 1) + 1) * max(self._steps, 1)
        return mapper.read(number, end, read)

    def _read_unmapped(self, number: int) -> Batch:
        memory, count, padding, shapes = self._stream.read(number)
        batch = Batch()
        for index, (name, dtype, shape, offset) in enumerate(self._layout):
            whole = shapes[index] if shapes else (count, *shape)
            batch[name] = np.ndarray(whole, dtype, memory, offset)
        batch.indices = np.ndarray(count, _INDEX, memory)
        batch.padding = padding
        batch.epoch = number // self._steps
        batch.number = number
        return batch

    def _layout_with(self, shapes: list[list[int]]) -> list[_FieldLayout]:
        """Of a batch with ragged fields."""
        return [
            (name, dtype, tuple(shape), offset)
            for (name, dtype, _, offset), shape in zip(self._layout, shapes, strict=True)
        ]

    def _take(self, indices: NDArray[np.uint64]) -> Any:
        self._follow_ranks()
        place = self._place
        number = place.next_batch if place.was_chosen else max(place.next_batch - 1, 0)
        memories, shapes = self._stream.take(indices, number)
        batch = Batch()
        layout = self._layout_with(shapes) if shapes else self._layout
        for (name, dtype, shape, _), memory in zip(layout, memories, strict=True):
            batch[name] = memory.view(dtype).reshape(len(indices), *shape)
        batch.indices = indices.astype(_INDEX)
        batch.padding = 0
        batch.epoch = number // max(self._steps, 1)
        batch.number = number
        if self._mapper is not None:
            batch = self._mapper.take(batch, number // max(self._steps_per_pass(), 1))
        return self._transformed(batch)

    def _transformed(self, batch: Batch) -> Any:
        if self.transform is None:
            return batch
        start = time.perf_counter()
        try:
            result = self.transform(batch)
        except StopIteration as stop:  # which a loop would take for the end of the epoch
            raise Error(
                f'"transform" raised StopIteration on batch {batch.number:,}. '
                "An iterator that it reads has probably run out."
            ) from stop
        if self in open_readers:
            counter = self._stream if self._mapper is None else self._mapper.crew
            counter.add_transforming(time.perf_counter() - start)
        if result is None:
            return batch
        return batch.with_fields(result) if isinstance(result, Mapping) else result

    def _count_as_delivered(self, number: int) -> None:
        self._place, self._peeks = Place(number + 1), 0


def _open_stream(
    request: Request, directory: str, socket: PathLike | None, code: Code
) -> _native.Stream:
    daemon = program_path("stokerd")
    return _native.Stream(*request, directory, socket, daemon, code.map is not None, gpu_in_use())


def _mapper_for(code: Code, socket: PathLike | None) -> Mapper | None:
    for key in ("map", "map_batch"):
        if (function := getattr(code, key)) is not None and not callable(function):
            raise SpecError(f'"{key}" must be a function, not {type(function).__name__}.')
    if code.map is None and code.map_batch is None:
        return None
    from stoker.mapping import Mapper

    return Mapper(code.map, code.map_batch, socket)
