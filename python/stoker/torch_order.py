"""What decides the order of a DataLoader's loop, saved so that the loop can be made again."""

from __future__ import annotations

import copy
import functools
import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from stoker.errors import SpecError
from stoker.hosted import seeds


class Deciders:
    """The generators and samplers behind a DataLoader, in a fixed order."""

    def __init__(self, loader: Any) -> None:
        roots = [loader.generator, loader.sampler, loader.batch_sampler]
        within = list(seeds.objects_within(roots, shunned=loader.dataset))
        self.shared = seeds.global_generators()
        self.stateful = [each for each in within if _is_stateful_sampler(each)]
        self.counting = [each for each in [*within, loader.dataset] if _counts_epochs(each)]
        # A sampler that is told its epoch may make its generator only as it starts.
        self.made = {
            f"{place}.{name}": value
            for place, each in enumerate(self.counting)
            for name, value in getattr(each, "__dict__", {}).items()
            if each is not loader.dataset and self._is_own(value)
        }
        self.generators = [
            each
            for each in within
            if self._is_own(each)
            and (each is loader.generator or all(each is not it for it in self.made.values()))
        ]

    def _is_own(self, value: Any) -> bool:
        return seeds.is_generator(value) and all(value is not each for each in self.shared)

    def epochs(self) -> list[int]:
        return [each.epoch for each in self.counting]

    def set_epochs(self, epochs: Iterable[int]) -> None:
        for each, epoch in zip(self.counting, epochs, strict=True):
            if each.epoch != epoch:
                each.set_epoch(epoch)

    def mark(self) -> int:
        """Tells whether a program has restored the global generators. It would PyTorch's."""
        return zlib.crc32(seeds.state_of(self.shared[-1]).numpy())

    def restore_shared(self, saved: Mapping[str, Any]) -> None:
        for generator, state in zip(self.shared, saved["shared"], strict=True):
            seeds.restore(generator, state)

    def restore_generators(self, saved: Mapping[str, Any]) -> None:
        for generator, state in zip(self.generators, saved["generators"], strict=True):
            seeds.restore(generator, state)
        for name in self.made.keys() & saved["made"].keys():
            seeds.restore(self.made[name], saved["made"][name])

    def restore_own(self, saved: Mapping[str, Any]) -> None:
        self.restore_generators(saved)
        for sampler, state in zip(self.stateful, saved["samplers"], strict=True):
            sampler.load_state_dict(copy.deepcopy(state))

    def require_same_kind(self, saved: Mapping[str, Any]) -> None:
        ours = {"generators": self.generators, "samplers": self.stateful, "epochs": self.counting}
        for key, found in ours.items():
            if len(saved[key]) != len(found):
                raise SpecError(
                    f"the state is of a DataLoader with other {key.replace('epochs', 'samplers')}. "
                    "Make this one with the same arguments."
                )


def _is_stateful_sampler(value: Any) -> bool:
    return all(hasattr(type(value), name) for name in ("__iter__", "state_dict", "load_state_dict"))


def _counts_epochs(value: Any) -> bool:
    return hasattr(type(value), "set_epoch") and type(getattr(value, "epoch", None)) is int


class Moment:
    """The deciders' states at one time. Taking one is cheap; its text is made when wanted."""

    def __init__(self, deciders: Deciders) -> None:
        self._shared = [seeds.state_of(each) for each in deciders.shared]
        self._generators = [seeds.state_of(each) for each in deciders.generators]
        self._made = {name: seeds.state_of(each) for name, each in deciders.made.items()}
        self._samplers = [copy.deepcopy(each.state_dict()) for each in deciders.stateful]
        self._epochs = deciders.epochs()

    @functools.cached_property
    def saved(self) -> dict[str, Any]:
        return {
            "shared": [seeds.text_of_state(state) for state in self._shared],
            "generators": [seeds.text_of_state(state) for state in self._generators],
            "made": {name: seeds.text_of_state(state) for name, state in self._made.items()},
            "samplers": self._samplers,
            "epochs": self._epochs,
        }


def checksum_of(batches_of_indices: Iterable[Any]) -> int:
    def plain(index: Any) -> Any:
        return index.tolist() if hasattr(index, "tolist") else type(index).__name__

    return zlib.crc32(json.dumps(list(batches_of_indices), default=plain, skipkeys=True).encode())
