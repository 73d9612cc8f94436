"""A folder behind a link with a latency: see tests/support/distant_mount/main.cpp."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PROGRAM = Path(os.environ.get("STOKER_BIN", Path(__file__).parents[1] / "build/develop/bin"))
PROGRAM /= "distant-mount"


class MountError(Exception):
    """It needs libfuse3, /dev/fuse and root."""


class Counts(NamedTuple):
    opens: int
    direct_opens: int  # second descriptors, which a worker tries when its reads queue
    reads: int
    bytes: int
    most_in_flight: int


class DistantMount:
    def __init__(self, process: subprocess.Popen[str], directory: str) -> None:
        # The way into its mount namespace from ours.
        self.path = Path(f"/proc/{process.pid}/root{directory}")
        self._process = process

    def counts(self) -> Counts:
        """Since it was mounted, but `most_in_flight` since the last call."""
        assert self._process.stdout
        print(file=self._process.stdin, flush=True)
        return Counts(*map(int, self._process.stdout.readline().split()))


@contextlib.contextmanager
def distant_mount(
    source: Path,
    latency: float,
    bytes_per_second: float = 200e6,
    requests: int = 1024,
    has_page_cache: bool = True,
) -> Iterator[DistantMount]:
    if not PROGRAM.exists():
        raise MountError("distant-mount is not built: it needs libfuse3-dev")
    settings = [latency, bytes_per_second, requests, int(not has_page_cache)]
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(
            [PROGRAM, source, directory, *map(str, settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        assert process.stdout
        assert process.stderr
        try:
            if not process.stdout.readline():
                raise MountError(f"FUSE can't be mounted here: {process.stderr.read().strip()}")
            yield DistantMount(process, directory)
        finally:
            process.kill()
