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
from stoker.hosted.mappings import FileName, FilePlace, Mappings, has_copied_pages
from stoker.hosted.site import Site

_LEAST_BYTES_APART = 1 << 16  # smaller arrays share a deposit
_ALIGNMENT = 16  # as malloc's
_MOST_BYTES_BRIDGED = 1 << 26  # between deposits in one mapping; a process may have only so many
_LEAST_BYTES_KEPT_MAPPED = 1 << 26  # undoing and redoing a mapping costs 50 ms a gigabyte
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


class Mapped(NamedTuple):
    views: list[memoryview]
    large: dict[int, mmap.mmap]  # by deposit


class Views:
    """A worker's mappings. Each is private, so that it may write to arrays as a fork could."""

    def __init__(self, arena: int) -> None:
        self._arena = arena
        self._deposits_in: weakref.WeakKeyDictionary[mmap.mmap, set[int]] = (
            weakref.WeakKeyDictionary()
        )
        self._spare: dict[int, mmap.mmap] = {}

    def read(self, place: ArenaPlace) -> memoryview:
        return memoryview(self._map([place.deposit], place.size))[: place.size]

    def of(self, places: Sequence[Place]) -> Mapped:
        ends: dict[int, int] = {}
        for place in places:
            if isinstance(place, ArenaPlace):
                ends[place.deposit] = max(ends.get(place.deposit, 0), place.start + place.size)
        large = {
            deposit: self._as_new(deposit, size)
            for deposit, size in ends.items()
            if size >= _LEAST_BYTES_KEPT_MAPPED
        }
        self._spare = {}
        homes: dict[object, memoryview] = {key: memoryview(each) for key, each in large.items()}
        homes.update(self._map_together({key: ends[key] for key in ends.keys() - large}).items())
        views = []
        for place in places:
            if isinstance(place, ArenaPlace):
                views.append(homes[place.deposit][place.start : place.start + place.size])
                continue
            if (key := (place.file, place.is_written_through)) not in homes:
                homes[key] = _map_file(*key)
            views.append(homes[key][place.offset : place.offset + place.size])
        return Mapped(views, large)

    def give_back(self, large: dict[int, mmap.mmap]) -> None:
        """The next snapshot probably has the same."""
        self._spare |= large

    def deposits_in_use(self) -> set[int]:
        return set().union(*self._deposits_in.values())

    def _as_new(self, deposit: int, size: int) -> mmap.mmap:
        mapped = self._spare.get(deposit)
        if mapped is None or len(mapped) < size:
            return self._map([deposit], size)
        if has_copied_pages(_native.address_of(memoryview(mapped)), len(mapped)):
            mapped.madvise(mmap.MADV_DONTNEED)
        return mapped

    def _map_together(self, sizes: dict[int, int]) -> dict[int, memoryview]:
        runs: list[list[int]] = []
        for deposit in sorted(sizes):
            if not runs or deposit - runs[-1][-1] - sizes[runs[-1][-1]] > _MOST_BYTES_BRIDGED:
                runs.append([])
            runs[-1].append(deposit)
        views: dict[int, memoryview] = {}
        for run in runs:
            mapped = memoryview(self._map(run, run[-1] + sizes[run[-1]] - run[0]))
            views |= {deposit: mapped[deposit - run[0] :] for deposit in run}
        return views

    def _map(self, deposits: list[int], size: int) -> mmap.mmap:
        mapped = mmap.mmap(self._arena, size, mmap.MAP_PRIVATE | _MAP_NORESERVE, offset=deposits[0])
        self._deposits_in[mapped] = set(deposits)
        return mapped


def _map_file(file: FileName, is_written_through: bool) -> memoryview:
    descriptor = os.open(file.checked(), os.O_RDWR if is_written_through else os.O_RDONLY)
    try:
        flags = mmap.MAP_SHARED if is_written_through else mmap.MAP_PRIVATE | _MAP_NORESERVE
        return memoryview(mmap.mmap(descriptor, 0, flags))
    finally:
        os.close(descriptor)
