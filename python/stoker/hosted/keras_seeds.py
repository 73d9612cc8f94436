"""Seeds what Keras and TensorFlow draw in a worker. Every copy of a layer would draw the same."""

from __future__ import annotations

import gc
import sys
from typing import Any

import numpy as np

from stoker.hosted.seeds import HeldGenerators, mix

_MOST_SEED = 2**31  # on any back end


class GeneratorsOfCopy(HeldGenerators):
    """All that one copy of a task holds, Keras's among them."""

    def __init__(self, sent: list[Any]) -> None:
        super().__init__(sent)
        self._of_keras: list[tuple[Any, int | str]] | None = None

    def reseed(self, seed: int) -> None:
        super().reseed(seed)
        if self._of_keras is None:
            self._of_keras = _held_generators()
        for generator, key in self._of_keras:
            generator.state.assign(np.array([mix(seed, key) % _MOST_SEED, 0]))


def seed_keras_globals(seed: int) -> None:
    if (tensorflow := sys.modules.get("tensorflow")) is not None:
        tensorflow.random.set_seed(seed % _MOST_SEED)
    if (state := sys.modules.get("keras.src.backend.common.global_state")) is not None:
        state.set_global_attribute("global_seed_generator", None)  # the next is seeded by Python's


def _held_generators() -> list[tuple[Any, int | str]]:
    """With keys that are the same in all workers. Those that had one seed stay in step."""
    if (keras := sys.modules.get("keras")) is None:
        return []
    # A layer is pickled whole, so no pickler has seen these. The host's objects are not listed.
    kinds = (keras.layers.Layer, keras.random.SeedGenerator)
    found = [each for each in gc.get_objects() if issubclass(type(each), kinds)]
    names = {
        id(generator): f"{layer.name} {place}"
        for layer in found
        for place, generator in enumerate(getattr(layer, "_seed_generators", ()))
    }
    return [
        (each, names.get(id(each), each.name) if each._initial_seed is None else each._initial_seed)
        for each in found
        if isinstance(each, keras.random.SeedGenerator)
    ]
