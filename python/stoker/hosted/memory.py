"""How the memory of arrays reaches the workers, and is held once for all of them."""

from __future__ import annotations

import bisect
import mmap
import os
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from stoker import _native
from stoker.hosted.arrays import bytes_at
from stoker.hosted.mappings import FileName, FilePlace, Mappings
from stoker.hosted.site import Site

_LEAST_BYTES_APART = 1 << 16  # smaller arrays share a deposit
_ALIGNMENT = 16  # as malloc's
_MOST_BYTES_BRIDGED = 1 << 26  # between deposits in one mapping; a process may have only so many
_MAP_NORESERVE = 0x4000


class ArenaPlace(NamedTuple):
    deposit: int  # its offset
    start: int
    size: int


Place: TypeAlias = ArenaPlace | FilePlace


class Depositor:
    """Makes one snapshot's deposits. What has not changed since the last is not copied again."""

    def __init__(self, site: Site, owner: object) -> None:
        self._site = site
        self._owner = owner
        self.deposits: list[_native.Deposit] = []

    def places_of(self, buffers: Sequence[memoryview]) -> list[Place]:
        mappings = Mappings()
        spans = [(_native.address_of(each), each.nbytes) for each in buffers]
        in_files = {span: mappings.place_of(*span) for span in spans}
        runs = _runs_over(span for span, place in in_files.items() if place is None)
        starts, small = [start for start, _ in runs], bytearray()
        homes: dict[int, tuple[int | None, int]] = {}  # each run's deposit, and its start there
        # In the pickle's order, so that equal arrays give an equal snapshot wherever they lie.
        found = [bisect.bisect_right(starts, address) - 1 for address, _ in spans]
        for span, run in zip(spans, found, strict=True):
            if in_files[span] is not None or run in homes:
                continue
            start, end = runs[run]
            memory = bytes_at(start, end - start, buffers)
            if end - start >= _LEAST_BYTES_APART:
                is_private = not mappings.is_of_file(start)
                homes[run] = (self._add((start, end), memory, is_private).deposit, 0)
            else:
                homes[run] = (None, len(small))
                small += memory.data
                small += bytes(-len(small) % _ALIGNMENT)
        shared = self.add("small arrays", small).deposit

        def in_arena(address: int, size: int, run: int) -> ArenaPlace:
            deposit, start = homes[run]
            home = shared if deposit is None else deposit
            return ArenaPlace(home, start + address - starts[run], size)

        return [
            in_files[span] or in_arena(*span, run) for span, run in zip(spans, found, strict=True)
        ]

    def add(self, role: str, data: Any) -> ArenaPlace:
        return self._add((self._owner, role), data, is_private=False)

    def finish(self, index: bytes) -> _native.Deposit:
        """The deposit that names the others, and keeps them."""
        self._add((self._owner, "index"), index, is_private=False, needs=self.deposits.copy())
        return self.deposits[-1]

    def _add(
        self, key: object, data: Any, is_private: bool, needs: Sequence[_native.Deposit] = ()
    ) -> ArenaPlace:
        deposit = self._site.deposits.get(key)
        if deposit is None or not deposit.equals(data, is_private):
            deposit = self._site.deposits[key] = self._site.arena.deposit(data, is_private, needs)
        self.deposits.append(deposit)
        return ArenaPlace(deposit.offset, 0, deposit.size)


def _runs_over(spans: Iterable[tuple[int, int]]) -> list[list[int]]:
    """Views that overlap, such as the windows of a series, are held once and stay views."""
    runs: list[list[int]] = []
    for address, size in sorted(spans):
        start = address - address % _ALIGNMENT
        if runs and start <= runs[-1][1]:
            runs[-1][1] = max(runs[-1][1], address + size)
        else:
            runs.append([start, address + size])
    return runs


class Views:
    """A worker's mappings. Each is private, so that it may write to arrays as a fork could."""

    def __init__(self, arena: int) -> None:
        self._arena = arena
        self._deposits_in: weakref.WeakKeyDictionary[mmap.mmap, set[int]] = (
            weakref.WeakKeyDictionary()
        )

    def read(self, place: ArenaPlace) -> memoryview:
        return self.of([place])[0]

    def of(self, places: Sequence[Place]) -> list[memoryview]:
        deposits = self._map_deposits(place for place in places if isinstance(place, ArenaPlace))
        files: dict[tuple[FileName, bool], memoryview] = {}
        views = []
        for place in places:
            if isinstance(place, ArenaPlace):
                views.append(deposits[place.deposit][place.start : place.start + place.size])
                continue
            if (key := (place.file, place.is_written_through)) not in files:
                files[key] = _map_file(*key)
            views.append(files[key][place.offset : place.offset + place.size])
        return views

    def deposits_in_use(self) -> set[int]:
        return set().union(*self._deposits_in.values())

    def _map_deposits(self, places: Iterable[ArenaPlace]) -> dict[int, memoryview]:
        ends: dict[int, int] = {}
        for deposit, start, size in places:
            ends[deposit] = max(ends.get(deposit, 0), deposit + start + size)
        runs: list[list[int]] = []
        for deposit in sorted(ends):
            if not runs or deposit - ends[runs[-1][-1]] > _MOST_BYTES_BRIDGED:
                runs.append([])
            runs[-1].append(deposit)
        views = {}
        for run in runs:
            size, flags = ends[run[-1]] - run[0], mmap.MAP_PRIVATE | _MAP_NORESERVE
            mapped = mmap.mmap(self._arena, size, flags, offset=run[0])
            self._deposits_in[mapped] = set(run)
            views |= {deposit: memoryview(mapped)[deposit - run[0] :] for deposit in run}
        return views


def _map_file(file: FileName, is_written_through: bool) -> memoryview:
    descriptor = os.open(file.checked(), os.O_RDWR if is_written_through else os.O_RDONLY)
    try:
        flags = mmap.MAP_SHARED if is_written_through else mmap.MAP_PRIVATE | _MAP_NORESERVE
        return memoryview(mmap.mmap(descriptor, 0, flags))
    finally:
        os.close(descriptor)
