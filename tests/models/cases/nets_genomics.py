"""Nets that read DNA, after their papers."""

import keras
from keras import layers

from tests.models.nets import compiled, nets_by_name, sequential
from tests.support.parity import Case


def labeller(draw, length, *stack):
    x, y = draw.one_hot(4, length), draw.bits(7)
    return sequential(x, y, "binary_crossentropy", *stack, layers.Dense(7, "sigmoid"))


def deepsea(draw):
    def convolution(filters):
        return layers.Conv1D(
            filters,
            8,
            activation="relu",
            kernel_regularizer=keras.regularizers.L2(5e-7),
            kernel_constraint=keras.constraints.MaxNorm(0.9, axis=[0, 1]),
        )

    stack = []
    for filters in 6, 8:
        stack += [convolution(filters), layers.MaxPooling1D(4), layers.Dropout(0.2)]
    stack += [convolution(8), layers.Dropout(0.5), layers.Flatten()]
    sparse = layers.Dense(9, "relu", activity_regularizer=keras.regularizers.L1(1e-3))
    return labeller(draw, 200, *stack, sparse)


def danq(draw):
    stack = [layers.Conv1D(6, 26, activation="relu"), layers.MaxPooling1D(13), layers.Dropout(0.2)]
    stack += [layers.Bidirectional(layers.LSTM(6, return_sequences=True)), layers.Dropout(0.5)]
    return labeller(draw, 100, *stack, layers.Flatten(), layers.Dense(9, "relu"))


def basset(draw):
    stack = []
    for size, pool in (19, 3), (11, 4), (7, 4):
        stack += [layers.Conv1D(6, size, padding="same"), layers.BatchNormalization()]
        stack += [layers.ReLU(), layers.MaxPooling1D(pool)]
    stack.append(layers.Flatten())
    for _ in range(2):
        stack += [layers.Dense(9), layers.BatchNormalization(), layers.ReLU(), layers.Dropout(0.3)]
    return labeller(draw, 96, *stack)


def bpnet(draw):
    """Its multinomial loss is, up to a constant, a cross-entropy against counts."""
    x = keras.Input((80, 4))
    h = layers.Conv1D(6, 21, activation="relu")(x)
    for rate in 2, 4, 8:
        dilated = layers.Conv1D(6, 3, activation="relu", dilation_rate=rate)(h)
        h = layers.add([dilated, layers.Cropping1D(rate)(h)])
    profile = layers.Flatten(name="profile")(layers.Cropping1D(2)(layers.Conv1D(1, 9)(h)))
    total = layers.Dense(1, name="total")(layers.GlobalAveragePooling1D()(h))
    losses = [keras.losses.CategoricalCrossentropy(from_logits=True), "mse"]
    data = {"x": draw.one_hot(4, 80), "total": draw.normal(1)}
    data["profile"] = draw.classes(4, 20).astype("float32")
    return Case(compiled(keras.Model(x, [profile, total]), losses), data, "x", ["profile", "total"])


CASES = nets_by_name(deepsea, danq, basset, bpnet)
