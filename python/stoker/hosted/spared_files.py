"""Where the writes of a worker's import go, so that they change no file that is there already."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, Literal

from stoker.errors import SpecError

Use = Literal["read", "append", "update", "replace"]

_MOST_BYTES_COPIED = 256 << 20
_CLOCK_SLACK_SECONDS = 2


@functools.cache
def start_of_process() -> float:
    ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def path_in(argument: Any) -> str | None:
    is_path = isinstance(argument, str | bytes | os.PathLike)
    return os.path.abspath(os.fsdecode(argument)) if is_path else None


def _is_within(path: str, places: set[str]) -> bool:
    return not places.isdisjoint(map(str, (path, *Path(path).parents)))


class SparedFiles:
    """For one import. It may do as it likes with what it has made itself."""

    start_of_run = 0.0

    def __init__(self, module: str) -> None:
        self._module = module
        self._made: set[str] = set()
        self._gone: set[str] = set()  # as far as the import knows
        self._scratch: dict[str, str] = {}

    def close(self) -> None:
        for scratch in self._scratch.values():
            shutil.rmtree(os.path.dirname(scratch), ignore_errors=True)

    def _note_if_new(self, path: str) -> None:
        if not os.path.lexists(path):
            self._made.add(path)

    def has_made(self, path: str) -> bool:
        return _is_within(path, self._made)

    def may_make_folder(self, path: str) -> bool:
        self._note_if_new(path)
        return not (_is_within(path, self._gone) and os.path.isdir(path))

    def may_remove(self, path: str) -> bool:
        if not self.has_made(path):
            self._gone.add(path)
        return self.has_made(path) and os.path.lexists(path)

    def scratch_for(self, path: str, use: Use) -> str | None:
        """None if the file itself will do."""
        if path in self._scratch or use == "read":
            return self._scratch.get(path)
        self._note_if_new(path)
        has_content = os.path.isfile(path) and os.path.getsize(path)
        if use == "append" or not has_content or self.has_made(path):
            return None
        if use == "update" and not self._is_of_run(path):
            return None
        if use == "update" and os.path.getsize(path) > _MOST_BYTES_COPIED:
            raise self._refusal(f"opens {path} for writing")
        scratch = self._new_scratch(path)
        if use == "update":
            shutil.copyfile(path, scratch)
        return scratch

    def move(self, source: str, target: str) -> bool:
        """False if that is left to the caller, since it harms nothing."""
        if not self.may_remove(source):
            return True
        self._note_if_new(target)
        if self.has_made(target):
            return False
        with contextlib.suppress(FileNotFoundError):  # another worker's import has moved it
            shutil.move(source, self._scratch.get(target) or self._new_scratch(target))
        return True

    def check_command(self, words: list[str], directory: str) -> None:
        """What a program does can't be seen, so it may not be told of this run's files."""
        parts = {part for word in words for part in re.split(r"""[\s<>|;&='"()]+""", word)}
        for word in sorted({*words, *parts} - {""}):
            path = os.path.normpath(os.path.join(directory, word))
            for found in (path, *glob.glob(path)):
                is_data = os.path.isfile(found) and os.path.getsize(found)
                # A project's folder changes with every file in it.
                is_folder = os.path.isdir(found) and not Path.cwd().is_relative_to(found)
                if (is_data or is_folder) and self._is_of_run(found) and not self.has_made(found):
                    raise self._refusal(f"runs a command on {found}")

    def _is_of_run(self, path: str) -> bool:
        """The consumer's import did the same as this one, so it writes to no other file."""
        is_kernels = path.startswith(("/proc/", "/sys/", "/dev/")) and "/shm/" not in path
        return not is_kernels and os.stat(path).st_ctime > self.start_of_run - _CLOCK_SLACK_SECONDS

    def _new_scratch(self, path: str) -> str:
        """With the same name, from which a writer may take the format."""
        self._scratch[path] = os.path.join(tempfile.mkdtemp(), os.path.basename(path))
        Path(self._scratch[path]).touch()
        return self._scratch[path]

    def _refusal(self, deed: str) -> SpecError:
        return SpecError(
            f'importing "{self._module}" {deed}, which this run has written. Each worker imports '
            "it again, and could destroy that. Move this step into your script, or into a function."
        )
