"""A stream's keys as Python gives them, and their JSON."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, SupportsFloat, SupportsIndex, TypeAlias, TypedDict

import numpy as np

from stoker.errors import SpecError
from stoker.given_values import with_values_listed
from stoker.unordered_files import is_unordered, with_files_in_order

PathLike: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = PathLike | Iterable[PathLike]
Field: TypeAlias = str | Mapping[str, Any] | np.ndarray[Any, Any]
Fields: TypeAlias = str | Sequence[str] | Mapping[str, Field]
Auto: TypeAlias = Literal["auto"]
Map: TypeAlias = Callable[[Any, np.random.Generator], Mapping[str, Any]]


class StreamKeys(TypedDict, total=False):
    """The keys besides `files` and `fields`. None means the default."""

    parts: str | Iterable[str] | None
    sort: Literal["bytes", "numeric"] | None
    join: Literal["meaning", "position"] | None
    rows: Iterable[SupportsIndex] | Field | None
    group: Field | None
    split: Sequence[float] | Sequence[Sequence[float]] | None
    split_by: Literal["rows", "parts", "groups", "within_groups"] | None
    split_seed: SupportsIndex | None
    window: Mapping[str, Any] | None
    patch: Mapping[str, Any] | None
    sample_by: Mapping[str, Field] | None
    rank: SupportsIndex | Auto | None
    world_size: SupportsIndex | Auto | None
    pad: bool | None
    batch_size: SupportsIndex | None
    drop_last: bool | None
    shuffle: bool | Literal["global", "pooled"] | None
    mixing: SupportsIndex | Auto | None
    seed: SupportsIndex | None
    steps_per_epoch: SupportsIndex | None
    memory: SupportsIndex | str | None
    workers: SupportsIndex | Auto | None
    cpus: Iterable[SupportsIndex] | str | None
    prefetch: SupportsIndex | Auto | None
    hang_timeout: SupportsFloat | Auto | None
    give_up_after: SupportsFloat | None
    cache_dir: PathLike | Literal[False] | None
    cache_size: SupportsIndex | str | None


_OURS_FOR_FOREIGN_KEY = {
    "num_workers": 'Use "workers", or leave it to choose.',
    "nb_worker": 'Use "workers", or leave it to choose.',
    "use_multiprocessing": 'Remove it: "workers" are always processes.',
    "pickle_safe": 'Remove it: "workers" are always processes.',
    "multiprocessing_context": 'Remove it: "workers" are never forked.',
    "persistent_workers": 'Remove it: "workers" last as long as the Loader.',
    "worker_init_fn": 'Remove it: "map" is given its generator, and "cpus" places the workers.',
    "max_queue_size": 'Use "prefetch", the number of batches kept ready.',
    "max_q_size": 'Use "prefetch", the number of batches kept ready.',
    "prefetch_factor": 'Use "prefetch", the number of batches kept ready by all workers together.',
    "samples_per_epoch": 'Use "steps_per_epoch", which counts batches.',
    "pin_memory": 'Use loader.torch(device="cuda"), which page-locks the batches and uploads them.',
    "sampler": 'Use "shuffle" and "seed"; "rank" and "world_size" replace DistributedSampler.',
    "batch_sampler": 'Use "batch_size", "shuffle" and "drop_last".',
    "num_replicas": 'Use "world_size".',
    "collate_fn": 'Use "map_batch" or "transform", which get each whole batch.',
    "generator": 'Use "seed".',
    "timeout": 'Use "give_up_after".',
    "drop_remainder": 'Use "drop_last".',
    "buffer_size": 'Use "memory": the shuffle takes what it needs of that.',
}


def plain(value: object) -> object:
    """What JSON has for a value that it doesn't know."""
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    if isinstance(value, np.dtype | type):
        return np.dtype(value).name
    if hasattr(value, "tolist"):  # NumPy's, PyTorch's and pandas's
        return value.tolist()
    if type(value).__name__ == "dtype" and str(value).startswith("torch."):
        return str(value).removeprefix("torch.")
    if type(value).__module__.startswith("h5py"):
        raise TypeError("workers open the files themselves, so give paths, not h5py objects")
    if isinstance(value, Mapping):
        return dict(value)
    if is_unordered(value):
        return sorted(value)
    if isinstance(value, Iterable):
        return list(value)
    if isinstance(value, SupportsIndex):
        return value.__index__()
    raise TypeError(f"a {type(value).__name__} is not a path, a number or a list")


def keys_json(keys: Mapping[str, object]) -> str:
    members = []
    for key, value in with_files_in_order(with_values_listed(keys)).items():
        if key in _OURS_FOR_FOREIGN_KEY:
            raise SpecError(f'"{key}" is not one of Stoker\'s keys. {_OURS_FOR_FOREIGN_KEY[key]}')
        if key == "fields" and isinstance(value, str):
            value = [value]
        try:
            text = json.dumps(value, default=plain, allow_nan=False, ensure_ascii=False)
            text.encode()  # a name that isn't UTF-8 fails here
        except (TypeError, ValueError) as error:
            raise SpecError(f'"{key}" can\'t be used: {error}.') from None
        members.append(f"{json.dumps(key)}:{text}")
    return "{" + ",".join(members) + "}"
