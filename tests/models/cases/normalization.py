import numpy as np
from keras import layers

from tests.support.parity import by_name, normal, side_by_side


def by_batch_and_layer(random):
    return side_by_side(
        random,
        (3, 5, 4),
        layers.BatchNormalization(axis=1, momentum=0.5),
        layers.BatchNormalization(axis=-2, center=False),
        layers.LayerNormalization(),
        layers.LayerNormalization(axis=(3, 1), epsilon=0.1, gamma_regularizer="l2"),
        layers.LayerNormalization(axis=2, scale=False),
        layers.LayerNormalization(axis=(1, 2, 3), center=False),
        layers.RMSNormalization(),
        layers.RMSNormalization(axis=(-2, -1), epsilon=0.5),
        layers.UnitNormalization(),
        layers.UnitNormalization(axis=(1, 3)),
    )


def by_group(random):
    return side_by_side(
        random,
        (4, 6, 32),
        layers.GroupNormalization(),
        layers.GroupNormalization(4, epsilon=0.1),
        layers.GroupNormalization(1, center=False),
        layers.GroupNormalization(-1, axis=1, scale=False),
        layers.GroupNormalization(2, axis=-2),
    )


def by_fixed_numbers(random):
    shape = (3, 2, 4)

    def adapted(**options):
        layer = layers.Normalization(**options)
        layer.adapt(1 + 2 * normal(random, 9, *shape))
        return layer

    def given(*extents, **options):
        mean, variance = random.uniform(0.5, 2, (2, *extents))
        return layers.Normalization(mean=mean, variance=variance, **options)

    return side_by_side(
        random,
        shape,
        layers.Normalization(),
        adapted(),
        adapted(axis=None),
        adapted(axis=(3, 1), invert=True),
        given(),
        given(4, invert=True),
        given(3, 2, axis=(1, 2)),
        given(2, axis=(1, 2)),
        layers.Rescaling(normal(random, 2, 4), offset=np.float32(0.5)),
        layers.Rescaling(2, offset=normal(random, 3, 1, 1)),
    )


CASES = by_name(by_batch_and_layer, by_group, by_fixed_numbers)
