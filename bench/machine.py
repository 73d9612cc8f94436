"""The page cache, processor time and memory, as Linux shows them."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0))
MADV_POPULATE_READ = 22
MOST_LOCKED_FILES = 400  # each takes a descriptor
PATIENCE_SECONDS = 600

_held: dict[tuple[Path, ...], list[mmap.mmap]] = {}


def evict(paths: list[Path]) -> None:
    _held.clear()
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cache(paths: list[Path]) -> None:
    """Reads the files from end to end. If allowed, it keeps the latest two lists locked in RAM.

    Some virtual machines take idle pages out of the cache within seconds.
    """
    if tuple(paths) in _held:
        return
    for older in list(_held)[:-1]:
        del _held[older]
    block = bytearray(1 << 20)
    locked = []
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.readinto(block):
                pass
            if len(paths) <= MOST_LOCKED_FILES:
                mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
                start = ctypes.c_void_p(np.frombuffer(mapping, np.uint8).ctypes.data)
                if ctypes.CDLL(None).mlock(start, ctypes.c_size_t(len(mapping))) == 0:
                    locked.append(mapping)
    if len(locked) == len(paths):
        _held[tuple(paths)] = locked


def populate(mapping: mmap.mmap) -> None:
    with contextlib.suppress(OSError):  # before Linux 5.14
        mapping.madvise(MADV_POPULATE_READ)


def meminfo_bytes(*names: str) -> int:
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(words[1]) << 10 for words in lines if words[0][:-1] in names)


def taken_memory_bytes() -> int:
    """Of the whole machine, which alone counts shared pages once. The page cache is left out."""
    return meminfo_bytes("AnonPages", "Shmem", "PageTables")


def proportional_bytes(pids: list[int]) -> int:
    """Their PSS, in which a page counts once among those who map it. Files are left out."""
    lines = (
        line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    )
    return sum(
        int(line.split()[1]) << 10 for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem"))
    )


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def descendants() -> list[int]:
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            parents[int(name)] = parent_of(int(name))
    family = [os.getpid()]
    for member in family:
        family.extend(pid for pid, parent in parents.items() if parent == member)
    return family[1:]


def cpu_seconds(pids: list[int]) -> float:
    total = 0.0
    for pid in pids:
        with contextlib.suppress(OSError):
            total += time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid gives it
    return total


def isolated(call: Callable[[], Result]) -> tuple[Result, int]:
    """Runs `call` in a child, whose threads and processes all end with it.

    Returns its result, and the most memory that was taken meanwhile.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_answer, args=(call, sender))
    before = peak = taken_memory_bytes()
    child.start()
    deadline = time.monotonic() + PATIENCE_SECONDS
    try:
        while not receiver.poll(0.05):
            peak = max(peak, taken_memory_bytes())
            if time.monotonic() > deadline or not (child.is_alive() or receiver.poll()):
                raise RuntimeError("a trial died or hung")
        result, failure = receiver.recv()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid or 0, signal.SIGKILL)
        child.join()
    if failure:
        raise RuntimeError(f"a trial failed:\n{failure}")
    _await_release(before)
    return result, peak - before


def _answer(call: Callable[[], object], sender: Connection) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        sender.send((call(), None))
    except Exception:
        sender.send((None, traceback.format_exc()))
    signal.pause()


def _await_release(level: int) -> None:
    """Processes that are still ending would slow the next trial, and hide its memory."""
    for _ in range(50):
        if taken_memory_bytes() < level + (8 << 20):
            return
        time.sleep(0.01)
