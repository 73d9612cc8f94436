#!/usr/bin/env python3
"""A JAX loop: a linear model on the mean square of each input.

python examples/five_inputs/make_data.py
python examples/python/train_jax.py examples/five_inputs
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp

import stoker

INPUTS = [f"data_X_{i}" for i in range(5)]
EPOCHS = 3
LEARNING_RATE = 0.1


def loss(weights: jax.Array, batch: dict[str, jax.Array]) -> jax.Array:
    powers = jnp.stack([jnp.square(batch[name]).mean((1, 2)) for name in INPUTS], 1)
    return jnp.square(powers @ weights[1:] + weights[0] - batch["data_Y"][:, 0]).mean()


@jax.jit
def step(weights: jax.Array, batch: dict[str, jax.Array]) -> jax.Array:
    gradient: jax.Array = jax.grad(loss)(weights, batch)
    return weights - LEARNING_RATE * gradient


def main(directory: Path) -> None:
    # Without a short last batch, the step compiles only once.
    train = stoker.Loader(directory / "train.h5", batch_size=64, drop_last=True)
    test = train.derive(files=directory / "test.h5")

    weights = jnp.zeros(1 + len(INPUTS))
    for _ in range(EPOCHS):
        for batch in train:
            weights = step(weights, batch)
        losses = [loss(weights, batch) for batch in test]
        print(f"test loss {sum(losses) / len(losses):.4f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
