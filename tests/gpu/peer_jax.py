"""NET DEVICE: a training step in JAX, compiled whole, with the batch already there."""

import functools
import math
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from . import nets
from .trial import report_figures


def lstm(x, kernel, recurrent_kernel):
    def step(carried, sums):
        state, memory = carried
        i, f, c, o = jnp.split(sums + state @ recurrent_kernel, 4, -1)
        memory = jax.nn.sigmoid(f) * memory + jax.nn.sigmoid(i) * jnp.tanh(c)
        state = jax.nn.sigmoid(o) * jnp.tanh(memory)
        return (state, memory), state

    zeros = jnp.zeros((len(x), len(recurrent_kernel)))
    return lax.scan(step, (zeros, zeros), kernel(x).swapaxes(0, 1), unroll=4)[1].swapaxes(0, 1)


def apply_layer(weights, layer, x, *others):
    """It adds to `weights` what they lack. A last softmax is left to the loss."""
    config, axes = layer.config, x.ndim - 2

    def weight(name, *shape):
        key = f"{layer.name}/{name}"
        if key not in weights:
            values = np.random.default_rng(0).normal(size=shape) / math.prod(shape[:-1]) ** 0.5
            weights[key] = values.astype(np.float32)
        return weights[key]

    def biased(y):
        return y + weight("bias", y.shape[-1]) if config.get("use_bias", True) else y

    def dense(units, x):
        return biased(x @ weight("kernel", x.shape[-1], units))

    padding = config.get("padding", "valid").upper()
    match layer.kind.removesuffix(f"{axes}D"):
        case "Concatenate":
            return jnp.concatenate([x, *others], -1)
        case "GlobalAveragePooling":
            return x.mean(tuple(range(1, axes + 1)))
        case "MaxPooling":
            size = config["pool_size"]
            window, strides = ((1, *[n] * axes, 1) for n in (size, config.get("strides", size)))
            return lax.reduce_window(x, -np.inf, lax.max, window, strides, padding)
        case "LSTM":
            units = config["units"]
            y = lstm(x, functools.partial(dense, 4 * units), weight("recurrent", units, 4 * units))
            return y if config.get("return_sequences") else y[:, -1]
        case "Dense":
            y = dense(config["units"], x)
        case "Conv":
            kernel = weight(
                "kernel", *[config["kernel_size"]] * axes, x.shape[-1], config["filters"]
            )
            space, strides = "HW"[:axes], [config.get("strides", 1)] * axes
            order = (f"N{space}C", f"{space}IO", f"N{space}C")
            y = biased(
                lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=order)
            )
    return jax.nn.relu(y) if config.get("activation") == "relu" else y


def loss_of(net, weights, inputs, target):
    outputs = net.evaluate(inputs, functools.partial(apply_layer, weights))
    if net.loss != nets.CROSSENTROPY:
        return sum(((output - target) ** 2).mean() for output in outputs)
    return -jnp.take_along_axis(jax.nn.log_softmax(outputs[0]), target.astype(int), 1).mean()


def adam_step(net, state, inputs, target):
    weights, momenta, velocities, count = state
    gradients = jax.grad(loss_of, 1)(net, weights, inputs, target)
    momenta = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, momenta, gradients)
    velocities = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, velocities, gradients)
    rate = 1e-3 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    weights = jax.tree.map(
        lambda w, m, v: w - rate * m / (v**0.5 + 1e-7), weights, momenta, velocities
    )
    return weights, momenta, velocities, count + 1


def main(name, device):
    jax.config.update("jax_platforms", device)
    net, weights = nets.make(name, device == "cpu"), {}
    batch = jax.device_put(net.random_data(net.batch_size))
    jax.eval_shape(functools.partial(loss_of, net, weights), *batch)
    count = sum(x.size for x in weights.values())
    report_figures(version=jax.__version__, parameters=count)

    slots = [jax.tree.map(np.zeros_like, weights) for _ in range(2)]
    state = jax.device_put((weights, *slots, np.float32(1)))
    step = jax.jit(functools.partial(adam_step, net), donate_argnums=0)
    for _ in range(2):
        start = time.perf_counter()
        for _ in range(net.steps):
            state = step(state, *batch)
        jax.block_until_ready(state)
    report_figures(compiled=(time.perf_counter() - start) / net.steps)


if __name__ == "__main__":
    main(*sys.argv[1:])
