"""Checks that the ranks of torch.distributed cut up the same order of the same data.

A collective would hang where only one rank loops, so they leave notes in the group's store. Loaders
of different ranks belong together if the same calls made them, or if each is its rank's first.
"""

from __future__ import annotations

import collections
import contextlib
import hashlib
import json
import os
import time
from collections.abc import Mapping
from typing import Any

from stoker.callers import callers
from stoker.errors import SpecError
from stoker.ranks import Share, process_group

# Whichever of two ranks comes later sees the other's note, so this wait only lets both be told.
_PATIENCE_SECONDS = 5
_FIRST = "first"

_made_by_calls: collections.Counter[str] = collections.Counter()


class Agreement:
    """One Loader's part in it."""

    def __init__(self) -> None:
        calls = repr([(frame.f_code.co_name, frame.f_lineno) for frame in callers()])
        digest = hashlib.sha256(calls.encode()).hexdigest()[:16]
        _made_by_calls[digest] += 1
        self._name = f"{digest}-{_made_by_calls[digest]}"
        self._note: dict[str, Any] = {}
        self._unchecked: list[int] = []
        self._has_looped = False
        self._is_first = False

    def announce(self, share: Share, state: Mapping[str, Any], is_padded: bool) -> None:
        group = process_group()
        self._unchecked, self._has_looped = [], False
        if group is None or share.world_size == 1 or share.world_size != group.get_world_size():
            return
        order = dict(state["order"])
        if not is_padded:
            del order["steps_per_epoch"]
        self._note = {"rank": share.rank, "order": order, "data": state["data"]}
        self._unchecked = [0] if group.get_rank() else list(range(1, share.world_size))
        with contextlib.suppress(RuntimeError):  # the rank that keeps the store has ended
            _store().set(_key(group.get_rank(), self._name), json.dumps(self._note))

    def require(self) -> None:
        """Raises if another rank is seen to differ."""
        if not self._unchecked or process_group() is None:
            return
        deadline = time.monotonic() + (0 if self._has_looped else _PATIENCE_SECONDS)
        with contextlib.suppress(RuntimeError):
            if not self._has_looped:
                key = _key(process_group().get_rank(), _FIRST)
                self._is_first = not _store().check([key])
                if self._is_first:
                    _store().set(key, json.dumps(self._note))
            self._has_looped = True
            while self._unchecked and self._compare_with(self._unchecked[-1], deadline):
                self._unchecked.pop()

    def _compare_with(self, rank: int, deadline: float) -> bool:
        """False if that rank has left no note."""
        while (note := _read(rank, self._name)) is None:
            note = _read(rank, _FIRST) if self._is_first else None
            if time.monotonic() >= deadline or (note and not _difference(self._note, note)):
                break
            time.sleep(0.01)
        if note is not None and (difference := _difference(self._note, note)):
            raise SpecError(
                f"this process and process {rank} of torch.distributed {difference}, so some rows "
                "would come twice and others never. Give every rank the same files and keys, "
                '"seed" among them, with "rank" and "world_size" set to "auto".'
            )
        return note is not None


def _difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    for key, value in ours["order"].items():
        if (other := theirs["order"].get(key, value)) != value:
            return f'differ in "{key}", which is {json.dumps(value)} and {json.dumps(other)}'
    for name, fingerprint in ours["data"].items():
        if theirs["data"].get(name, fingerprint) != fingerprint:
            return f'have different data in field "{name}"'
    return f'both have "rank" {ours["rank"]}' if ours["rank"] == theirs["rank"] else None


def _store() -> Any:
    return process_group().distributed_c10d._get_default_store()


def _key(rank: int, name: str) -> str:
    # torchrun's store outlives the ranks that it restarts.
    return f"stoker/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{rank}/{name}"


def _read(rank: int, name: str) -> dict[str, Any] | None:
    key = _key(rank, name)
    return json.loads(_store().get(key)) if _store().check([key]) else None
