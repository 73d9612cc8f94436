"""Which share of a stream is this process's."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from stoker import _native
from stoker.keys import keys_json

RankKeys: TypeAlias = dict[str, Any]  # `rank` and `world_size`, as far as the user has said them

_LIGHTNING = ("lightning.fabric", "lightning_fabric")


class Launch(NamedTuple):
    launcher: str
    rank: int | None
    tasks: int | None


class Share(NamedTuple):
    rank: int
    world_size: int


def process_group() -> Any:
    """torch.distributed, if that has started."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return distributed


def current_launch() -> Launch | None:
    if (group := process_group()) is not None:
        return Launch("torch.distributed", group.get_rank(), group.get_world_size())
    jax = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if jax is not None and jax.client is not None:  # jax.process_index() would start a back end
        return Launch("jax.distributed", jax.process_id, jax.num_processes)
    found = _native.find_launch()
    if found is None:
        return None
    # Until `fit`, Lightning's first process can't know of the others. They must see what it sees,
    # or a schedule made from len(loader) would differ among them.
    starts_group = "MASTER_PORT" in os.environ and any(name in sys.modules for name in _LIGHTNING)
    return None if found[0] == "Lightning" and starts_group else Launch(*found)


def launch_to_open_under(keys: RankKeys) -> Launch | None:
    """What a launcher leaves unsaid, a process group may yet say before the first loop."""
    launch = current_launch()
    if launch is not None and None in launch and set(keys.values()) == {"auto"}:
        return None
    return launch


def find_share(keys: RankKeys, launch: Launch | None) -> Share:
    return Share(*_native.find_share(json.dumps(keys), launch))


def rank_keys_in(keys: Mapping[str, Any], inherited: RankKeys | None = None) -> RankKeys:
    said = {key: keys[key] for key in Share._fields if keys.get(key) is not None}
    own: RankKeys = json.loads(keys_json(said))
    if inherited is None or "auto" in own.values() or own.get("world_size") == 1:
        return own
    return inherited | own
