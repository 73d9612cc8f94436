"""The functions of keras.ops."""

import keras
import numpy as np
from keras import layers, ops

from tests.support.parity import RAGGED_ROWS, Case, by_name, flat_join, normal, side_by_side


def arithmetic_with_constants(random):
    table = normal(random, 3, 4)
    return side_by_side(
        random,
        (3, 4),
        lambda x: [x + 1, 2 - x, x * table, x / (2 + x * x), 1 / (1 + abs(x)), -x],
        lambda x: [x**2, 1.5**x, (abs(x) + 1) ** ops.tanh(x), x - x[:, :1]],
        lambda x: [ops.maximum(x, 0.3), ops.minimum(x, ops.flip(x, -1) + 0.1), x + ops.ones(4)],
        lambda x: [ops.clip(x, -0.5, np.inf), ops.divide_no_nan(x, np.array([0, 1, 2, 0.0]))],
        lambda x: [ops.where(x > 0, x, 0.1 * x), ops.softmax(ops.where(table > -1, x, -np.inf))],
        lambda x: [x * ops.stop_gradient(x), ops.tril(x), ops.triu(x, 1), ops.ones_like(x) + x],
        lambda x: [x @ table.T, x @ ops.swapaxes(x, 1, 2), ops.matmul(x, table[0])],
        lambda x: [ops.einsum("bij,bkj,km->bmi", x, x, table), ops.einsum("...j,...j", x, x)],
        lambda x: [ops.einsum("bij->bj", x), ops.einsum("bij,bi->bji", x, x[..., 0])],
    )


def functions_of_each_value(random):
    names = "exp expm1 sin cos sinh cosh tanh square sign floor ceil round erf relu relu6 selu elu"
    names += " leaky_relu gelu sigmoid log_sigmoid hard_sigmoid silu hard_silu hard_tanh softplus"
    names += " softsign softmax log_softmax normalize"
    of_positives = ["sqrt", "rsqrt", "reciprocal", "log", "log1p", "log2", "log10"]
    return side_by_side(
        random,
        (2,),
        lambda x: [getattr(ops, name)(0.5 * x) for name in names.split()],
        lambda x: [getattr(ops, name)(1 + x * x) for name in of_positives],
        lambda x: [ops.gelu(x, False), ops.elu(x, 0.3), ops.tan(0.1 * x), ops.round(0.1 * x, 1)],
    )


def reductions_and_logic(random):
    def reduced(x):
        folds = ops.sum, ops.mean, ops.max, ops.min, ops.var, ops.std, ops.logsumexp
        return [y for fold in folds for y in (fold(x, 1), fold(x, (-1, 1), keepdims=True))]

    def truths(x):
        high, low = x > 0.2, ops.flip(x, 1) <= 0.5
        found = [high & low, high | ~low, ops.logical_xor(high, low), ops.any(high, 1), high * low]
        found += [ops.all(low, -1), ops.sum(high, -1), ops.argmax(x, 1), ops.argmin(x, -1, True)]
        found += [x < 0, x >= x[:, :1], ops.equal(high, low), ops.where(high, 2, -1)]
        return [0.2 * ops.cast(y, "float32") for y in found]

    return side_by_side(
        random,
        (3, 4),
        reduced,
        truths,
        lambda x: [ops.max(x, 2, initial=0.5)],
        lambda x: [ops.softmax(x, 1), ops.cast(ops.cast(x, "int32"), "float32")],
    )


def indices_and_shapes(random):
    return side_by_side(
        random,
        (4, 6),
        lambda x: [x[:, -1], x[:, 1:3, ::2], x[..., None, 2], x[:, -3:9, 1:-1:3], x[:, -9::3]],
        lambda x: [ops.reshape(x, (-1, 8, 3))[:, 1], ops.transpose(x, (0, 2, 1)), ops.flip(x, 1)],
        lambda x: [ops.squeeze(ops.expand_dims(x, -2), 2), ops.roll(x, (1, -8), (1, 2))],
        lambda x: [ops.concatenate([x, 2 * x[:, :1]], 1), ops.stack([x, x * x], -2)],
        lambda x: [
            *ops.split(x, 3, 2)[::-2],
            *ops.split(x, [1, 3], 1)[1:],
            ops.unstack(x, axis=1)[2],
        ],
        lambda x: [ops.pad(x, ((0, 0), (1, 0), (0, 2)), constant_values=k) for k in (None, 0.5)],
        lambda x: [ops.pad(x, ((0, 0), (1, 2), (2, 0)), mode) for mode in ("reflect", "symmetric")],
        lambda x: [ops.tile(x, (1, 2, 1)), ops.tile(x[:, 0], 2), ops.repeat(x, 2, 1)],
        lambda x: [ops.take(x, np.array([[5, 0], [-2, 0]]), 2), ops.take(x, np.array([3, 1]), 1)],
        lambda x: ops.reshape(layers.Dense(2)(ops.reshape(x, (-1, 6))), (-1, 4, 2)),
    )


def integer_inputs(random):
    ids, pixels = keras.Input((4,), dtype="int32"), keras.Input((3,), dtype="uint8")
    both = ops.concatenate([ids[:, 1:], ops.cast(pixels, "int32")], 1)
    ends = [
        ops.one_hot(ids, 5),
        ops.one_hot(ids, 3, axis=1),
        pixels / 255,
        0.01 * ops.mean(both, 1),
    ]
    ends += [layers.Embedding(256, 2)(both), ops.take(normal(random, 5, 2), ids, 0)]
    ends += [layers.Dense(2)(ids > 2), 0.01 * ops.maximum(pixels, 100)]
    model = keras.Model([ids, pixels], layers.Dense(2)(flat_join(ends)))
    model.compile(keras.optimizers.SGD(0.02), "log_cosh")
    data = {"ids": random.integers(0, 5, (RAGGED_ROWS, 4)), "y": normal(random, RAGGED_ROWS, 2)}
    data["pixels"] = random.integers(0, 256, (RAGGED_ROWS, 3), "uint8")
    return Case(model, data, ["ids", "pixels"])


def positions_and_offsets_in_integers(random):
    ids = keras.Input((5,), dtype="int32")
    places = [ops.cumsum(ops.ones_like(ids), 1) - 1, ops.zeros_like(ids) + np.arange(5, dtype="i4")]
    places += [ops.cumsum(ids > 0, -1), ops.maximum(ids - 2, 0), ops.sum(ids * ids, 1), abs(-ids)]
    ends = [layers.Embedding(46, 2)(place) for place in places]
    ends += [layers.CategoryEncoding(4, mode)(ids) for mode in ("one_hot", "multi_hot", "count")]
    ends += [layers.CategoryEncoding(4, "one_hot")(ids[:, :1]) + 0.1 * (1 - ids[:, 1:])]
    model = keras.Model(ids, layers.Dense(2)(flat_join(ends)))
    model.compile(keras.optimizers.SGD(0.02), "log_cosh")
    data = {"x": random.integers(0, 4, (RAGGED_ROWS, 5)), "y": normal(random, RAGGED_ROWS, 2)}
    return Case(model, data)


def on_images(random):
    return side_by_side(
        random,
        (3, 6, 4),
        lambda x: [layers.Resizing(7, 4)(x), layers.Resizing(5, 2, "nearest")(x)],
        lambda x: ops.image.resize(x, (6, 9), data_format="channels_first"),
        lambda x: [ops.nn.depth_to_space(x, 2), ops.moveaxis(x, (1, -1), (2, 1))],
        lambda x: [0.3 * ops.cumsum(x, 2), *ops.moments(x, [1, 2]), ops.norm(x, axis=-1)],
        lambda x: [ops.norm(x, 1, 1, True), ops.norm(x, "fro", (1, 2))],
        lambda x: [layers.Dense(1, f)(x) for f in (ops.gelu, ops.sin, ops.leaky_relu, ops.swish)],
    )


CASES = by_name(
    positions_and_offsets_in_integers,
    on_images,
    arithmetic_with_constants,
    functions_of_each_value,
    reductions_and_logic,
    indices_and_shapes,
    integer_inputs,
)
