"""Counts the chunks that Stoker's workers inflate, from outside, with a preloaded library."""

from __future__ import annotations

import itertools
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from bench import machine
from bench.layouts import Patches

PASSES = 2
QUIET_SECONDS = 0.5
SOURCE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static uint64_t* count;

__attribute__((constructor)) static void map_count(void) {
  int file = open(getenv("BENCH_INFLATE_COUNT"), O_RDWR);
  count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
}

int libdeflate_zlib_decompress(void* inflater, const void* stored, size_t stored_bytes, void* room,
                               size_t room_bytes, size_t* bytes) {
  __typeof__(&libdeflate_zlib_decompress) real = dlsym(RTLD_NEXT, __func__);
  __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
  return real(inflater, stored, stored_bytes, room, room_bytes, bytes);
}
"""


def build_library(library: Path, source: str) -> Path:
    command = ["cc", "-shared", "-fPIC", "-o", str(library), "-x", "c", "-", "-ldl"]
    subprocess.run(command, input=source, text=True, check=True)
    return library


class InflateCounter:
    """Counts for all processes that start with its `environment`."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "count"
        np.zeros(1, np.uint64).tofile(self._path)
        library = build_library(folder / "count.so", SOURCE)
        self.environment = {"LD_PRELOAD": str(library), "BENCH_INFLATE_COUNT": str(self._path)}

    def read(self) -> int:
        return int(np.fromfile(self._path, np.uint64)[0])

    def settled(self) -> int:
        """Once the workers have read as far ahead as they will."""
        earlier = None
        while (count := self.read()) != earlier:
            earlier = count
            time.sleep(QUIET_SECONDS)
        return count


def count_decodes(layout: Patches) -> tuple[int, int]:
    """Over PASSES passes: the chunks inflated, and the sum of those that each pass needs."""
    layout.prepare()
    with tempfile.TemporaryDirectory() as folder:
        return machine.isolated(partial(_count, layout, InflateCounter(Path(folder))))[0]


def _count(layout: Patches, counter: InflateCounter) -> tuple[int, int]:
    """From one pass's first batch to a later one's, so that reading ahead cancels out."""
    os.environ.update(counter.environment)
    needed: set[tuple[int, ...]] = set()
    with layout.loader() as loader:
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        for step, batch in enumerate(batches):
            if step == 0 and not (before := counter.settled()):
                raise RuntimeError("no inflating was seen. Has Stoker another call for it now?")
            if step == PASSES * layout.steps:
                break
            for part, corner in zip(layout.parts_of(batch.indices), batch["corner"], strict=True):
                places = layout.chunks_under(corner)
                needed.update((step // layout.steps, part, *place) for place in places)
        return counter.settled() - before, len(needed) * len(layout.DTYPES)
