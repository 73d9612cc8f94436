import itertools

from keras import layers

from tests.support.parity import by_name, side_by_side

FIRST = {"data_format": "channels_first"}


def grouped_depthwise_and_separable_sequences(random):
    return side_by_side(
        random,
        (9, 6),
        layers.Conv1D(4, 3, groups=2, padding="causal", dilation_rate=2, activation="relu"),
        layers.Conv1D(6, 2, strides=2, groups=6, padding="same"),
        layers.Conv1D(3, 2, padding="causal", activation="softmax", **FIRST),
        layers.DepthwiseConv1D(3, depth_multiplier=2, activation="tanh"),
        layers.DepthwiseConv1D(2, strides=3, dilation_rate=2, padding="same", use_bias=False),
        layers.SeparableConv1D(5, 4, strides=2, padding="same", depth_multiplier=3),
        layers.SeparableConv1D(2, 2, activation="relu", **FIRST),
    )


def grouped_depthwise_and_separable_images(random):
    return side_by_side(
        random,
        (6, 5, 18),
        layers.Conv2D(6, (3, 2), strides=(2, 1), groups=3, padding="same"),
        layers.Conv2D(4, 1, strides=2, groups=2),
        layers.Conv2D(2, 3, strides=2, activation="relu", **FIRST),
        layers.DepthwiseConv2D(3, strides=2, padding="same", activation="relu"),
        layers.DepthwiseConv2D(7, padding="same", depthwise_regularizer="l2"),
        layers.DepthwiseConv2D((2, 3), depth_multiplier=2, dilation_rate=(2, 1)),
        layers.DepthwiseConv2D(2, strides=2, **FIRST),
        layers.SeparableConv2D(3, 3, padding="same", use_bias=False, pointwise_regularizer="l1"),
        layers.SeparableConv2D(2, 2, dilation_rate=2, depth_multiplier=2, activation="elu"),
    )


def volumes(random):
    return side_by_side(
        random,
        (5, 4, 6, 4),
        layers.Conv3D(3, 3, padding="same", activation="relu"),
        layers.Conv3D(2, (2, 3, 1), strides=(2, 1, 3)),
        layers.Conv3D(4, 2, dilation_rate=(2, 1, 3), groups=2, padding="same"),
        layers.Conv3D(2, (1, 2, 2), **FIRST),
        layers.Conv3DTranspose(2, 2, strides=2),
        layers.Conv3DTranspose(1, (3, 1, 2), (1, 2, 3), "same", output_padding=(0, 1, 2)),
    )


def transposed_sequences_with_every_padding(random):
    steps = [(1, None), (1, 0), (2, None), (2, 1), (3, None), (3, 0), (3, 2)]
    transposed = [
        layers.Conv1DTranspose(1, size, stride, padding, output_padding=extra)
        for size, (stride, extra), padding in itertools.product(
            (1, 2, 3, 4), steps, ("valid", "same")
        )
    ]
    return side_by_side(random, (3, 2), *transposed)


def transposed_images(random):
    return side_by_side(
        random,
        (4, 3, 17),
        layers.Conv2DTranspose(3, 3, strides=2, padding="same", activation="relu"),
        layers.Conv2DTranspose(16, 1, strides=2, use_bias=False),
        layers.Conv2DTranspose(2, (4, 2), strides=(2, 3), output_padding=(1, 2)),
        layers.Conv2DTranspose(2, (2, 3), dilation_rate=(3, 2), padding="same"),
        layers.Conv2DTranspose(2, 2, dilation_rate=2, activation="softmax", **FIRST),
    )


CASES = by_name(
    grouped_depthwise_and_separable_sequences,
    grouped_depthwise_and_separable_images,
    volumes,
    transposed_sequences_with_every_padding,
    transposed_images,
)
