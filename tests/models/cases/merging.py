import math

from keras import layers

from tests.support.parity import by_name, side_by_side


def shaped(x, *shape):
    """Other values from the same input."""
    return layers.Reshape(shape)(layers.Dense(math.prod(shape))(layers.Flatten()(x)))


def broadcasts(random):
    """The last two axes are as long as a batch, so that a misplaced one would fit too."""

    def merges(x):
        row, column, number = shaped(x, 16), shaped(x, 2, 16, 1), shaped(x, 1)
        kinds = (layers.Add, layers.Multiply, layers.Average, layers.Maximum, layers.Minimum)
        merged = [kind()([row, column, number]) for kind in kinds]
        merged += [layers.Subtract()([number, x]), layers.Subtract()([shaped(x, 16, 16), row])]
        return [*merged, layers.Maximum()([x, x, shaped(x, 3, 2)])]

    return side_by_side(random, (3, 2), merges)


def dot_products(random):
    def products(x):
        vector, deep = shaped(x, 4), shaped(x, 2, 4, 5)
        return [
            layers.Dot(1)([vector, shaped(x, 4)]),
            layers.Dot(-1, normalize=True)([vector, shaped(x, 4)]),
            layers.Dot((1, 2))([vector, x]),
            layers.Dot(-1)([x, vector]),
            layers.Dot(1)([x, x]),
            layers.Dot((2, -2), normalize=True)([x, deep]),
            layers.Dot((2, 2))([deep, deep]),
        ]

    return side_by_side(random, (3, 4), products)


CASES = by_name(broadcasts, dot_products)
