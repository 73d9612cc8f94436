"""One loader's Python workers, and the loops that they serve."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import pickle
import weakref
from collections.abc import Mapping
from typing import Any

from stoker import _native
from stoker.affinity import gpu_in_use
from stoker.errors import Error, StalledError
from stoker.hosted.host import Setup
from stoker.hosted.messages import Failure, printable_lines
from stoker.hosted.own_modules import libraries_behind, read_own_modules
from stoker.hosted.settings import import_path
from stoker.hosted.site import current_site
from stoker.hosted.snapshot import Photographer, Snapshot
from stoker.hosted.task import Made, Task
from stoker.keys import PathLike, keys_json

_SPARE_DESCRIPTORS = 64
_GRACE_SECONDS = 1

_loop_numbers = itertools.count(1)
open_crews: weakref.WeakSet[Crew] = weakref.WeakSet()


class TimedOutError(StalledError, RuntimeError):
    """PyTorch raises a RuntimeError at its `timeout`."""


def checked_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a stream that are about its workers, as JSON has them."""
    text = keys_json({key: value for key, value in keys.items() if value is not None})
    _native.check_keys(text)
    return dict(json.loads(text))


class _Shift:
    """The workers, until they fail or are wanted otherwise."""

    def __init__(self, native: _native.Crew, keys: Mapping[str, Any]) -> None:
        self.native = native
        self.keys = keys
        self.has_failed = False
        self.live_loops: set[int] = set()
        self.newest_loop = 0

    def end_loop(self, number: int, keeps_copies: bool) -> None:
        """Then the files that it read may be written, as once PyTorch's workers have ended."""
        self.live_loops.discard(number)
        oldest = min(self.live_loops.copy(), default=self.newest_loop + 1)
        with contextlib.suppress(Error):  # it is closed, or a parent's
            self.native.end_loops_before(oldest, 0 if keeps_copies else _GRACE_SECONDS)

    def is_fit_for(self, keys: Mapping[str, Any]) -> bool:
        """Not if an earlier loop has left them stuck. It keeps them for as long as it lasts."""
        with contextlib.suppress(Error):
            return self.keys == keys and not self.has_failed and self.native.settle(_GRACE_SECONDS)
        return False


class Crew:
    """It starts nothing until its first loop. A pickled one has no workers."""

    def __init__(self, socket: PathLike | None = None) -> None:
        read_own_modules()  # early, before any is edited
        self._socket = socket
        self._site = current_site(socket)
        self._owner = os.getpid()
        self._photographer = Photographer()
        self._shift: _Shift | None = None
        self._latest: Snapshot | None = None  # keeps its arrays for the next
        open_crews.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Crew, (self._socket,)

    def begin(self, task: Task, keys: Mapping[str, Any], keeps_copies: bool) -> Loop:
        """With `keeps_copies`, workers go on with their copies of a task that has not changed."""
        if self._owner != os.getpid() or self not in open_crews:
            Crew.__init__(self, self._socket)
        if self._shift is not None and not self._shift.is_fit_for(keys):
            self._shift = None
        if self._shift is None:
            self._site = current_site(self._socket)
        self._latest = snapshot = self._photographer.take(task, self._site)
        if self._shift is None:
            self._shift = _Shift(self._open(task.name, keys, snapshot), dict(keys))
        return Loop(self._shift, snapshot, keeps_copies)

    def stats(self) -> dict[str, Any]:
        is_open = self._shift is not None and self._owner == os.getpid()
        text = self._shift.native.stats() if self._shift and is_open else _native.idle_stats()
        return dict(json.loads(text))

    def add_transforming(self, seconds: float) -> None:
        if self._shift is not None:
            self._shift.native.add_transforming(seconds)

    def close(self) -> None:
        """Ends the workers and their loops. Another loop would start others."""
        open_crews.discard(self)
        shift, self._shift, self._latest = self._shift, None, None
        if shift is not None:
            shift.native.close()
        with contextlib.suppress(AttributeError):
            del self._site

    def _open(self, name: str, keys: Mapping[str, Any], snapshot: Snapshot) -> _native.Crew:
        descriptors = max(map(int, os.listdir("/proc/self/fd"))) + _SPARE_DESCRIPTORS
        setup = Setup(import_path(), libraries_behind(snapshot.modules), descriptors)
        return _native.Crew(
            self._site.native,
            self._site.arena,
            name.encode(errors="backslashreplace"),
            json.dumps(keys),
            pickle.dumps(setup),
            gpu_in_use(),
        )


class Loop:
    """One pass, over one snapshot. Dropping it, or an errand, cancels what has not begun."""

    def __init__(self, shift: _Shift, snapshot: Snapshot, keeps_copies: bool) -> None:
        self._shift = shift
        self._snapshot = snapshot
        self._number = shift.newest_loop = next(_loop_numbers)
        self._copy = snapshot.root.offset if keeps_copies else -self._number
        self._start = pickle.dumps(None)
        shift.live_loops.add(self._number)
        weakref.finalize(self, shift.end_loop, self._number, keeps_copies).atexit = False

    def start_with(self, start: Any) -> None:
        """It becomes `Context.start`."""
        self._start = pickle.dumps(start)

    def mentions(self, name: str) -> bool:
        """Whether the user's own code does."""
        return name in self._snapshot.names

    @property
    def depth(self) -> int:
        """How many batches to ask for ahead."""
        return max(self._shift.native.prefetch(), 1)

    @property
    def most_workers(self) -> int:
        return self._shift.native.most_workers()

    def post(
        self, argument: Any, number: int, worker: int | None = None, is_unrepeatable: bool = False
    ) -> _native.Errand:
        shift, root = self._shift, self._snapshot.root
        head, *beside = self._snapshot.codec.encode(argument)
        loops = (self._number, tuple(shift.live_loops), shift.newest_loop)
        request = ((root.offset, root.size), self._copy, *loops, self._start, head)
        parts = [pickle.dumps(request), *beside]
        return shift.native.post(parts, root, number, worker, is_unrepeatable)

    def await_reply(self, errand: _native.Errand, timeout: float | None = None) -> Any:
        """If this raises, the errand is still to be awaited. `open_reply` takes the result."""
        native = self._shift.native
        try:
            reply = native.await_reply(errand, timeout)
        except Error as error:
            self._shift.has_failed = True
            with contextlib.suppress(Error):  # it is closed
                if stack := native.last_stack().decode(errors="backslashreplace"):
                    error.args = (f"{error}\n{printable_lines(stack)}",)
            raise
        if reply is None:
            raise TimedOutError(f"DataLoader timed out after {timeout} seconds")
        return reply

    def open_reply(self, reply: Any) -> Made | None:
        """Raises what the user's code raised."""
        answer = self._snapshot.codec.decode(*reply)
        if isinstance(answer, Failure):
            raise answer.error()
        if answer is None:
            return None
        self._shift.native.count_delivered(answer[1])
        return Made(*answer)

    def batch_in(self, reply: Any) -> Any:
        """For a task that has no iterator."""
        made = self.open_reply(reply)
        assert made is not None
        return made.batch
