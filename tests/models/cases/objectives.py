"""Losses for segmentation and for rare classes, and weights for samples."""

import functools

import keras
import numpy as np
from keras import layers, losses

from tests.support.parity import RAGGED_ROWS, Case, adam, by_name, normal


def heads(random, shape, *outputs):
    """Each output is its activation, its loss and its target. It has three channels."""
    x = keras.Input((*shape, 2))
    hidden = layers.Dense(5, "tanh")(x)
    ends = [layers.Dense(3, kind, name=f"y{i}")(hidden) for i, (kind, *_) in enumerate(outputs)]
    model = keras.Model(x, ends)
    model.compile(adam(), [loss for _, loss, _ in outputs])
    targets = {f"y{i}": target for i, (*_, target) in enumerate(outputs)}
    data = {"x": normal(random, RAGGED_ROWS, *shape, 2)} | targets
    return Case(model, data, targets=list(targets))


def targets_of(random, *shape):
    """Bits, and one-hot rows."""
    numbers = random.integers(0, 3, (RAGGED_ROWS, *shape))
    bits = random.integers(0, 2, (*numbers.shape, 3)).astype("float32")
    return bits, np.eye(3, dtype="float32")[numbers]


def overlap(random):
    bits, one_hot = targets_of(random, 4, 5)
    return heads(
        random,
        (4, 5),
        ("sigmoid", "dice", bits),
        ("softmax", losses.Dice(axis=(1, 2)), one_hot),
        ("sigmoid", "tversky", bits),
        ("sigmoid", losses.Tversky(0.3, 0.8, axis=(1, 2, -1)), bits),
    )


def focal(random):
    bits, one_hot = targets_of(random, 4)
    binary, categorical = losses.BinaryFocalCrossentropy, losses.CategoricalFocalCrossentropy
    return heads(
        random,
        (4,),
        ("sigmoid", "binary_focal_crossentropy", bits),
        (None, binary(True, 0.4, 1.5, from_logits=True, label_smoothing=0.1), bits),
        ("sigmoid", binary(gamma=0.5), bits),
        ("softmax", "categorical_focal_crossentropy", one_hot),
        (None, categorical([0.2, 1.0, 0.5], 3.0, from_logits=True, label_smoothing=0.2), one_hot),
    )


def counts_and_distributions(random):
    counts = random.poisson(2, (RAGGED_ROWS, 3)).astype("float32")
    shares = random.dirichlet(np.ones(3), RAGGED_ROWS).astype("float32")
    case = heads(random, (), ("softplus", "poisson", counts), ("softmax", "kld", shares))
    scores = [["poisson"], ["kl_divergence"]]
    case.model.compile(adam(), ["poisson", "kl_divergence"], metrics=scores)
    return case


def ignored_classes(random):
    """One is no class of the model's, and one is. The last batch has no other."""
    outputs = []
    for ignored in (255, -1, 0):
        numbers = random.choice([ignored, 1, 2], RAGGED_ROWS)
        numbers[-8:] = ignored
        loss = losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=ignored)
        outputs.append((None, loss, numbers))
    return heads(random, (), *outputs)


def weighted(random, shape, weights):
    """`weights` has the shape of a sample's for each output, or one for all."""
    bits, one_hot = targets_of(random, *shape)
    outputs = [(None, "mse", bits), ("softmax", "categorical_crossentropy", one_hot)]
    case = heads(random, shape, *outputs)
    case.model.compile(adam(), case.model.loss, metrics=[["mae"], ["accuracy"]])
    names = [f"w{i}" for i in range(len(weights))]
    for name, weight_shape in zip(names, weights, strict=True):
        case.data[name] = random.integers(0, 4, (RAGGED_ROWS, *weight_shape), "uint8")
    given = [case.data[name].astype("float32") for name in names]
    case.job = {"sample_weight": names if len(names) > 1 else names[0]}
    case.fit = {"sample_weight": given if len(names) > 1 else given[0]}
    return case


CASES = by_name(overlap, focal, counts_and_distributions, ignored_classes) | {
    "one_weight_a_sample": functools.partial(weighted, shape=(), weights=[()]),
    "weights_by_pixel": functools.partial(weighted, shape=(4, 5), weights=[(4, 5), (4, 5)]),
}
