"""Which of this process's memory is a file's, so that a worker can map the same file."""

from __future__ import annotations

import bisect
import contextlib
import functools
import mmap
import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

import numpy as np

_MAPPED_FILE = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) .(.).(.) ([0-9a-f]+) \S+ ([1-9]\d*) +(.+)$", re.MULTILINE
)
_PAGES_AT_ONCE = 1 << 16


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


class FileName(NamedTuple):
    """How another process finds a file that this one has open."""

    path: str
    inode: int

    @classmethod
    def of_descriptor(cls, descriptor: int) -> FileName:
        link = f"/proc/{os.getpid()}/fd/{descriptor}"
        path, inode = os.readlink(link), os.fstat(descriptor).st_ino
        with contextlib.suppress(OSError):
            if os.stat(path).st_ino == inode:
                return cls(path, inode)
        return cls(link, inode)

    def checked(self) -> str:
        if os.stat(self.path).st_ino != self.inode:
            raise OSError(f"{self.path} has been replaced since this loop began. Open it again.")
        return self.path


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
        with contextlib.suppress(OSError):
            if stat.S_ISREG((status := os.stat(path)).st_mode):
                return FileName(path, status.st_ino)
        descriptor = self._descriptors.get((path, mapping.inode))
        return None if descriptor is None else FileName.of_descriptor(descriptor)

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
        descriptors = {}
        for number in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                if stat.S_ISREG((status := os.fstat(number)).st_mode):
                    descriptors[os.readlink(f"/proc/self/fd/{number}"), status.st_ino] = number
        return descriptors
