"""Random generators: finding them, seeding them for a batch, and saving their states."""

from __future__ import annotations

import contextlib
import hashlib
import json
import random
import struct
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, np.random.BitGenerator)
_MOST_OBJECTS_SEARCHED = 10_000
_LONGEST_CONTAINER_SEARCHED = 100


def mix(*parts: int | str) -> int:
    """A seed of 128 bits that depends on all of them."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=16).digest(), "little")


def global_generators() -> list[Any]:
    """Python's, NumPy's, and PyTorch's for the CPU if that is loaded."""
    torch = sys.modules.get("torch")
    of_torch = [] if torch is None else [torch.default_generator]
    return [random._inst, np.random.mtrand._rand, *of_torch]


def is_generator(value: object) -> bool:
    kind, torch = type(value), sys.modules.get("torch")
    if issubclass(kind, _GENERATORS):
        return not issubclass(kind, random.SystemRandom)
    return torch is not None and kind is torch.Generator


def _bits_of(generator: Any) -> Any:
    """Of NumPy's generators, but for the old RandomState."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator
    return generator if isinstance(generator, np.random.BitGenerator) else None


def reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(seed + (1 << 128))  # or it would draw just what NumPy's does
    elif (bits := _bits_of(generator)) is not None:
        bits.state = type(bits)(seed).state
    elif isinstance(generator, np.random.SeedSequence):  # what it spawns must differ, and no more
        generator.__init__(**generator.state | {"n_children_spawned": seed >> 97})  # type: ignore[misc]
    elif not isinstance(generator, np.random.RandomState):
        generator.manual_seed(seed >> 65)
    elif isinstance(bits := generator._bit_generator, np.random.MT19937):
        generator.seed(struct.unpack("4I", seed.to_bytes(16, "little")))
    else:
        generator.set_state(np.random.RandomState(type(bits)(seed)).get_state(legacy=False))


def seed_globals(seed: int) -> None:
    for generator in global_generators():
        reseed(generator, seed)


def state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if (bits := _bits_of(generator)) is not None:
        return bits.state
    if isinstance(generator, np.random.SeedSequence):
        return generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state()


def text_of_state(state: Any) -> str:
    """JSON, in a string: some readers would round its numbers."""
    return json.dumps(state, default=lambda array: array.tolist(), separators=(",", ":"))


def restore(generator: Any, state: Any) -> None:
    """Takes what `state_of` gave, or its text."""
    state = json.loads(state) if isinstance(state, str) else state
    if isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif (bits := _bits_of(generator)) is not None:
        bits.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        torch = sys.modules["torch"]
        generator.set_state(torch.as_tensor(state, dtype=torch.uint8, device="cpu"))


@contextlib.contextmanager
def kept(generators: Iterable[Any]) -> Iterator[None]:
    """Afterwards they are as before."""
    states = [(generator, state_of(generator)) for generator in generators]
    try:
        yield
    finally:
        for generator, state in states:
            restore(generator, state)


def seed_from_globals() -> int:
    """Follows the program's own seeding, but draws nothing, so that it goes on as it would have.

    Programs seed some of the generators and not others, so this asks only NumPy's.
    """
    return mix(text_of_state(state_of(global_generators()[1])))


def objects_within(roots: Iterable[object], shunned: object = None) -> Iterator[Any]:
    """Through attributes and short containers, the nearest first."""
    left, seen = deque(roots), {id(shunned)}
    while left and len(seen) < _MOST_OBJECTS_SEARCHED:
        value = left.popleft()
        if id(value) in seen or issubclass(type(value), type | ModuleType | FunctionType):
            continue
        seen.add(id(value))
        yield value
        if not isinstance(value, list | tuple | dict):
            with contextlib.suppress(AttributeError):
                left.extend(object.__getattribute__(value, "__dict__").values())
        elif len(value) <= _LONGEST_CONTAINER_SEARCHED:
            left.extend(value.values() if isinstance(value, dict) else value)


class HeldGenerators:
    """Those that the user's objects hold. Left alone, what they draw would depend on the worker."""

    def __init__(self, sent: list[Any]) -> None:
        inner = {id(getattr(each, "_bit_generator", None)) for each in sent}
        # Generators that were in step stay in step, as for an image and its mask.
        self._keyed = [(each, _digest_of(each)) for each in sent if id(each) not in inner]

    def find_again(self, dataset: object) -> None:
        """After code that may have seeded them for this worker alone, which must not count."""
        sent = {id(generator): key for generator, key in self._keyed}
        generators = {id(generator): generator for generator, _ in self._keyed}
        generators |= {id(each): each for each in objects_within([dataset]) if is_generator(each)}
        for shared in global_generators():
            generators.pop(id(shared), None)
        places: dict[int, int] = {}
        self._keyed = []
        for identity, generator in generators.items():
            key = _digest_of(generator)
            if sent.get(identity) != key:
                key = places.setdefault(key, len(places))
            self._keyed.append((generator, key))

    def reseed(self, seed: int) -> None:
        for generator, key in self._keyed:
            reseed(generator, mix(seed, key))


def _digest_of(generator: Any) -> int:
    return mix(text_of_state(state_of(generator)))
