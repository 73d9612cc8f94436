"""Which of this process's memory is a file's, so that a worker can map the same file."""

from __future__ import annotations

import bisect
import contextlib
import functools
import mmap
import os
import re
import stat
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stoker import _native

_MAPPED_FILE = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) .(.).(.) ([0-9a-f]+) \S+ ([1-9]\d*) +(.+)$", re.MULTILINE
)
_PAGES_AT_ONCE = 1 << 16
_DELETED = " (deleted)"
_SECONDS_FOR_STAT = 1


def has_copied_pages(address: int, size: int) -> bool:
    """Whether this process has written to that part of a private mapping, or can't tell."""
    first, end = address // mmap.PAGESIZE, -(-(address + size) // mmap.PAGESIZE)
    with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pages:
        for start in range(first, end, _PAGES_AT_ONCE):
            entries = os.pread(pages.fileno(), 8 * min(_PAGES_AT_ONCE, end - start), 8 * start)
            # The top bits say: present, swapped, a file's.
            kinds = np.frombuffer(entries, np.uint64) >> np.uint64(61)
            if ((kinds == 0b100) | (kinds == 0b010)).any():
                return True
        return False
    return True


def open_files_of(pid: int) -> Iterator[tuple[int, str]]:
    for number in sorted(map(int, os.listdir(f"/proc/{pid}/fd"))):
        with contextlib.suppress(OSError):
            yield number, os.readlink(f"/proc/{pid}/fd/{number}")


def _inode_at(path: str, presumed: int) -> int | None:
    """None unless it is a regular file. A disk that doesn't answer is left to the workers."""
    inode: int | None = presumed

    def look() -> None:
        nonlocal inode
        try:
            status = os.stat(path)
            inode = status.st_ino if stat.S_ISREG(status.st_mode) else None
        except OSError:
            inode = None

    looker = threading.Thread(target=look, name="stoker-stat", daemon=True)
    looker.start()
    looker.join(_SECONDS_FOR_STAT)
    return inode


class FileName(NamedTuple):
    """How a worker finds a file that `holder` has open. Only the worker asks the file's disk."""

    path: str
    inode: int
    holder: int

    @classmethod
    def of_descriptor(cls, descriptor: int) -> FileName:
        if (inode := _native.inode_of(descriptor)) is None:
            raise TypeError("it is no plain file, so it can't be opened again")
        link = f"/proc/{os.getpid()}/fd/{descriptor}"
        path = os.readlink(link)
        return cls(link if path.endswith(_DELETED) else path, inode, os.getpid())

    def checked(self) -> str:
        for way in self._ways():
            with contextlib.suppress(OSError):
                if os.stat(way).st_ino == self.inode:
                    return way
        raise OSError(f"{self.path} has been replaced since this loop began. Open it again.")

    def _ways(self) -> Iterator[str]:
        yield self.path
        # The path may be of another mount namespace, or another machine may have removed it.
        for number, path in open_files_of(self.holder):
            if path.removesuffix(_DELETED) == self.path:
                yield f"/proc/{self.holder}/fd/{number}"


class FilePlace(NamedTuple):
    file: FileName
    offset: int
    size: int
    is_written_through: bool


class _Mapping(NamedTuple):
    start: int
    end: int
    is_writable: bool
    is_shared: bool
    offset: int
    inode: int
    path: bytes


class Mappings:
    """As they were when first asked for."""

    def __init__(self) -> None:
        self._names: dict[tuple[bytes, int], FileName | None] = {}
        self._has_copied_pages = functools.cache(
            lambda start, end: has_copied_pages(start, end - start)
        )

    def is_of_file(self, address: int) -> bool:
        return bool(self._covering(address, 1))

    def is_shared_beyond_reach(self, address: int) -> bool:
        is_shared = any(part.is_shared and part.is_writable for part in self._covering(address, 1))
        return is_shared and self.place_of(address, 1) is None

    def place_of(self, address: int, size: int) -> FilePlace | None:
        """None unless the file has exactly those bytes, and can be opened."""
        covering = self._covering(address, size)
        origins = {(part.inode, part.start - part.offset) for part in covering}
        if len(origins) != 1 or covering[-1].end < address + size:
            return None
        if any(not part.is_shared and self._has_copied_pages(*part[:2]) for part in covering):
            return None
        first = covering[0]
        if (key := (first.path, first.inode)) not in self._names:
            self._names[key] = self._name_of(first)
        if (name := self._names[key]) is None:
            return None
        offset = first.offset + address - first.start
        return FilePlace(name, offset, size, first.is_shared and first.is_writable)

    def _covering(self, address: int, size: int) -> list[_Mapping]:
        first = bisect.bisect_right(self._ends, address)
        if first == len(self._all) or self._all[first].start > address:
            return []
        return self._all[first : bisect.bisect_left(self._ends, address + size) + 1]

    def _name_of(self, mapping: _Mapping) -> FileName | None:
        path = os.fsdecode(mapping.path)
        if (descriptor := self._descriptors.get((path, mapping.inode))) is not None:
            return FileName.of_descriptor(descriptor)
        inode = None if path.endswith(_DELETED) else _inode_at(path, mapping.inode)
        return None if inode is None else FileName(path, inode, os.getpid())

    @functools.cached_property
    def _all(self) -> list[_Mapping]:
        found = _MAPPED_FILE.findall(Path("/proc/self/maps").read_bytes())
        return [
            _Mapping(int(a, 16), int(b, 16), w == b"w", s == b"s", int(at, 16), int(inode), path)
            for a, b, w, s, at, inode, path in found
        ]

    @functools.cached_property
    def _ends(self) -> list[int]:
        return [mapping.end for mapping in self._all]

    @functools.cached_property
    def _descriptors(self) -> dict[tuple[str, int], int]:
        """Of regular files. A deleted one can be reached in no other way."""
        return {
            (path, inode): number
            for number, path in open_files_of(os.getpid())
            if (inode := _native.inode_of(number)) is not None
        }
