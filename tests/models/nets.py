"""What the cases of whole nets share. They are tiny nets of the kinds that people train."""

import keras
import numpy as np
from keras import layers

from tests.support.parity import RAGGED_ROWS, Case


class Samples:
    """Draws the rows of a case. Each method takes the shape of a sample."""

    def __init__(self, random):
        self.random = random

    def normal(self, *shape):
        return self.random.normal(size=(RAGGED_ROWS, *shape)).astype("float32")

    def pixels(self, *shape):
        return self.random.random((RAGGED_ROWS, *shape), "float32")

    def classes(self, count, *shape):
        return self.random.integers(count, size=(RAGGED_ROWS, *shape), dtype="int32")

    def one_hot(self, count, *shape):
        return np.eye(count, dtype="float32")[self.classes(count, *shape)]

    def bits(self, *shape):
        return self.classes(2, *shape).astype("float32")

    def prefixes(self, steps):
        """True for the first few steps of each sample."""
        return np.arange(steps) <= self.classes(steps)[:, None]


def nets_by_name(*makers):
    """A table of cases, from functions of Samples."""
    return {make.__name__: lambda random, make=make: make(Samples(random)) for make in makers}


def silence(model):
    """Keras's random layers draw other numbers than the trainer's."""
    for layer in model.layers:
        if isinstance(layer, layers.Dropout):
            layer.rate = 0.0
        elif isinstance(layer, layers.GaussianNoise):
            layer.stddev = 0.0


def compiled(model, loss):
    silence(model)
    model.compile(keras.optimizers.SGD(0.05, momentum=0.9), loss)
    return model


def functional(inputs, output, x, y, loss):
    return Case(compiled(keras.Model(inputs, output), loss), {"x": x, "y": y})


def sequential(x, y, loss, *stack):
    model = keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name), *stack])
    return Case(compiled(model, loss), {"x": x, "y": y})


def normalized_relu(x):
    return layers.ReLU()(layers.BatchNormalization()(x))
