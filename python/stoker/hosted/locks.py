"""Makes a multiprocessing lock exclude workers, which can't inherit its semaphore.

Each side also locks one byte of a file. The kernel frees that when its holder is killed.
"""

from __future__ import annotations

import errno
import fcntl
import functools
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from stoker.hosted.arrays import Reduction
from stoker.hosted.mappings import FileName

_RECURSIVE = 0  # a semaphore's kind
# The kernel also sees a deadlock where two threads of one process wait and hold.
_BUSY = (errno.EAGAIN, errno.EACCES, errno.EDEADLK)
_sending = threading.Lock()


def reduce_lock(lock: Any) -> Reduction:
    with _sending:
        if not isinstance(semaphore := lock._semlock, _ConsumersSemaphore):
            lock._semlock = semaphore = _ConsumersSemaphore(semaphore)
            lock._make_methods()
            if semaphore._count() > 0:
                semaphore.take_byte(None)
    return WorkersLock, (FileName.of_descriptor(_file_of_locks()), semaphore.handle)


# Neither file is ever closed, which would free all of a process's locks on it.
@functools.cache
def _file_of_locks() -> int:
    return os.memfd_create("stoker-locks")


@functools.cache
def _opened(name: FileName) -> int:
    return os.open(name.checked(), os.O_RDWR)


def _deadline(block: bool, timeout: float | None) -> float | None:
    return None if block and timeout is None else time.monotonic() + (timeout or 0) * bool(block)


def _take_byte(descriptor: int, byte: int, deadline: float | None) -> bool:
    how = fcntl.LOCK_EX if deadline is None else fcntl.LOCK_EX | fcntl.LOCK_NB
    while True:
        try:
            fcntl.lockf(descriptor, how, 1, byte)
            return True
        except OSError as error:
            if error.errno not in _BUSY:
                raise
        if deadline is not None and time.monotonic() >= deadline:
            return False
        time.sleep(0.001)


class _TwoStepLock:
    """It excludes this side's threads first, since a byte's lock belongs to a whole process."""

    take_byte: Callable[[float | None], bool]
    release: Callable[[], None]

    def _take_first(self, block: bool, timeout: float | None) -> bool:
        raise NotImplementedError

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        deadline, is_taken = _deadline(block, timeout), False
        if self._take_first(block, timeout):
            try:
                is_taken = self.take_byte(deadline)
            finally:
                if not is_taken:
                    self.release()
        return is_taken

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()


class _ConsumersSemaphore(_TwoStepLock):
    """Takes the place of the semaphore in a lock that has been sent."""

    def __init__(self, semaphore: Any) -> None:
        self._semaphore = semaphore

    def __getattr__(self, name: str) -> Any:
        return getattr(self._semaphore, name)

    def _take_first(self, block: bool, timeout: float | None) -> bool:
        return bool(self._semaphore.acquire(block, timeout))

    def take_byte(self, deadline: float | None) -> bool:
        return _take_byte(_file_of_locks(), self.handle, deadline)

    def release(self) -> None:
        if self.kind != _RECURSIVE or (self._is_mine() and self._count() == 1):
            fcntl.lockf(_file_of_locks(), fcntl.LOCK_UN, 1, self.handle)
        self._semaphore.release()


class WorkersLock(_TwoStepLock):
    def __init__(self, file: FileName, byte: int) -> None:
        self._file = file
        self._byte = byte
        self._among_threads = threading.RLock()
        self._depth = 0

    def _take_first(self, block: bool, timeout: float | None) -> bool:
        _opened(self._file)
        is_taken = self._among_threads.acquire(
            block, -1 if timeout is None or not block else timeout
        )
        self._depth += is_taken
        return is_taken

    def take_byte(self, deadline: float | None) -> bool:
        return _take_byte(_opened(self._file), self._byte, deadline)

    def release(self) -> None:
        self._depth -= 1
        if self._depth == 0:
            fcntl.lockf(_opened(self._file), fcntl.LOCK_UN, 1, self._byte)
        self._among_threads.release()
