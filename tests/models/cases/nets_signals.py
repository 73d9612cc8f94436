"""Nets for what instruments record."""

import keras
from keras import Input, layers

from tests.models.nets import compiled, functional, nets_by_name, normalized_relu
from tests.support.parity import Case


def five_inputs(draw):
    data = {f"x{i}": draw.normal(40, 4) for i in range(5)}
    inputs = [Input((40, 4), name=name) for name in data]
    towers = []
    for x in inputs:
        h = layers.MaxPooling1D(2)(layers.Conv1D(4, 5, activation="relu")(x))
        towers.append(layers.Flatten()(normalized_relu(layers.Conv1D(4, 3)(h))))
    joined = layers.Dropout(0.2)(layers.Dense(8, "relu")(layers.concatenate(towers)))
    outputs = [layers.Dense(1, name="main")(joined), layers.Dense(1, name="aux")(towers[0])]
    model = compiled(keras.Model(inputs, outputs), ["mse", "mse"])
    return Case(model, data | {"y": draw.normal(1)}, list(data), ["y", "y"])


def phasenet(draw):
    def unit(h, filters, strides=1, kind=layers.Conv1D):
        return normalized_relu(kind(filters, 7, strides, "same", use_bias=False)(h))

    h = x = Input((61, 3))
    skips = []
    for filters in 3, 4:
        skips.append(unit(h, filters))
        h = unit(skips[-1], filters, 4)
    for filters in 4, 3:
        h, skip = unit(h, filters, 4, layers.Conv1DTranspose), skips.pop()
        if extra := h.shape[1] - skip.shape[1]:
            h = layers.Cropping1D((extra // 2, extra - extra // 2))(h)
        h = unit(layers.concatenate([skip, h]), filters)
    y = layers.Conv1D(3, 1, activation="softmax")(h)
    return functional(x, y, draw.normal(61, 3), draw.one_hot(3, 61), "categorical_crossentropy")


def ecg_resnet(draw):
    """After Ribeiro et al."""

    def convolution(h, filters, size=16, strides=1):
        return layers.Conv1D(filters, size, strides, "same", use_bias=False)(h)

    x = Input((64, 12))
    h = skip = normalized_relu(convolution(x, 4))
    for filters in 6, 8:
        skip = convolution(layers.MaxPooling1D(4, padding="same")(skip), filters, 1)
        h = layers.Dropout(0.2)(normalized_relu(convolution(h, filters)))
        skip = layers.add([convolution(h, filters, strides=4), skip])
        h = layers.Dropout(0.2)(normalized_relu(skip))
    y = layers.Dense(6, "sigmoid")(layers.Flatten()(h))
    return functional(x, y, draw.normal(64, 12), draw.bits(6), "binary_crossentropy")


def transformer_encoder(draw):
    """After keras.io's classifier of time series."""
    h = x = Input((10, 4))
    for _ in range(2):
        attended = layers.Dropout(0.1)(layers.MultiHeadAttention(2, 4)(h, h))
        h = layers.LayerNormalization(epsilon=1e-6)(attended) + h
        mixed = layers.Conv1D(4, 1)(layers.Conv1D(8, 1, activation="relu")(h))
        h = layers.LayerNormalization(epsilon=1e-6)(mixed) + h
    y = layers.Dense(2, "softmax")(layers.Dense(8, "relu")(layers.GlobalAveragePooling1D()(h)))
    return functional(x, y, draw.normal(10, 4), draw.classes(2), "sparse_categorical_crossentropy")


CASES = nets_by_name(five_inputs, phasenet, ecg_resnet, transformer_encoder)
