import keras
from keras import layers

from tests.support.parity import ROWS, Case, by_name, normal, side_by_side


def every_function(random):
    """`threshold` has arguments without defaults, so Keras can't call it by its name."""
    names = {name for name in dir(keras.activations) if not name.startswith("_")}
    names -= {"get", "serialize", "deserialize", "threshold", "glu", "exponential"}

    def functions(x):
        wide = layers.Rescaling(3)(x)
        return [layers.Activation(name)(wide) for name in sorted(names)]

    return side_by_side(random, (2, 4), functions, layers.Activation("exponential"))


def glu(random):
    """Keras overlooks that it halves an axis, so no weight can follow it."""
    model = keras.Sequential([keras.Input((5,)), layers.Dense(6, "glu")])
    model.compile("sgd", "mse")
    return Case(model, {"x": normal(random, ROWS, 5), "y": normal(random, ROWS, 3)})


def layers_and_layers_as_options(random):
    return side_by_side(
        random,
        (3, 2, 4),
        layers.Softmax(axis=(1, 3)),
        layers.Softmax(axis=[2]),
        layers.PReLU(shared_axes=[2]),
        layers.Dense(3, layers.LeakyReLU(0.1)),
        layers.Dense(3, layers.Softmax(axis=1)),
        layers.Conv2D(2, 1, activation=layers.ReLU()),
        layers.Conv2D(2, 1, activation=layers.ReLU(0.8, 0.3, 0.2)),
        layers.Conv2D(2, 1, activation=layers.Activation("mish")),
        layers.Activation(layers.ELU(0.4)),
    )


CASES = by_name(every_function, glu, layers_and_layers_as_options)
