import keras
import numpy as np
from keras import layers, ops

from tests.models.nets import compiled, nets_by_name, sequential
from tests.support.parity import Case


def two_models_in_one(draw):
    encoder = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(3, "relu")])
    decoder = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(20, "sigmoid")])
    x = draw.pixels(20)
    return sequential(x, x, "mae", encoder, decoder)


def convolutional(draw):
    def convolution(filters, activation="relu"):
        return layers.Conv2D(filters, 3, padding="same", activation=activation)

    stack = []
    for filters in 4, 2:
        stack += [convolution(filters), layers.MaxPooling2D(2, padding="same")]
    for filters in 2, 4:
        stack += [convolution(filters), layers.UpSampling2D()]
    x = draw.pixels(12, 12, 1)
    return sequential(x, x, "binary_crossentropy", *stack, convolution(1, "sigmoid"))


def recurrent(draw):
    stack = [layers.LSTM(6), layers.RepeatVector(6), layers.LSTM(6, return_sequences=True)]
    x = draw.normal(6, 5)
    return sequential(x, x, "mse", *stack, layers.TimeDistributed(layers.Dense(5)))


def variational(draw):
    """The divergence is a second output, scored against 0. The noise is GaussianNoise on zeros."""
    x = keras.Input((20,))
    h = layers.Dense(8, "relu")(x)
    mean, log_variance = layers.Dense(2)(h), layers.Dense(2)(h)
    z = mean + ops.exp(0.5 * log_variance) * layers.GaussianNoise(1.0)(0.0 * mean)
    again = layers.Dense(20, "sigmoid", name="again")(layers.Dense(8, "relu")(z))
    terms = ops.square(mean) + ops.exp(log_variance) - log_variance - 1.0
    divergence = layers.Identity(name="divergence")(0.5 * ops.sum(terms, axis=-1, keepdims=True))
    model = compiled(keras.Model(x, [again, divergence]), ["binary_crossentropy", "mae"])
    data = {"x": draw.pixels(20), "zero": np.zeros_like(draw.normal(1))}
    return Case(model, data, "x", ["x", "zero"])


CASES = nets_by_name(two_models_in_one, convolutional, recurrent, variational)
