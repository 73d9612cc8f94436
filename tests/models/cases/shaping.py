from keras import layers

from tests.support.parity import by_name, side_by_side

FIRST = {"data_format": "channels_first"}


def sequences(random):
    return side_by_side(
        random,
        (6, 3),
        layers.ZeroPadding1D(),
        layers.ZeroPadding1D((0, 2), **FIRST),
        layers.Cropping1D(),
        layers.Cropping1D((3, 0)),
        layers.UpSampling1D(3),
        layers.Permute((2, 1)),
        lambda x: layers.RepeatVector(3)(layers.Flatten()(x)),
    )


def images(random):
    return side_by_side(
        random,
        (5, 4, 3),
        layers.ZeroPadding2D(((0, 1), (2, 0))),
        layers.ZeroPadding2D((1, 2), **FIRST),
        layers.Cropping2D(((2, 1), (0, 3))),
        layers.Cropping2D(1, **FIRST),
        layers.UpSampling2D((2, 3)),
        layers.UpSampling2D((1, 2), **FIRST),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.UpSampling2D((3, 1), interpolation="bilinear"),
        layers.UpSampling2D((4, 3), interpolation="bilinear", **FIRST),
        layers.Permute((3, 1, 2)),
        layers.Flatten(**FIRST),
    )


def volumes(random):
    return side_by_side(
        random,
        (3, 4, 3, 2),
        layers.ZeroPadding3D(((1, 0), (0, 0), (1, 2))),
        layers.Cropping3D(),
        layers.Cropping3D(((1, 2), (0, 1), (1, 0)), **FIRST),
        layers.UpSampling3D(),
        layers.UpSampling3D((2, 1, 3), **FIRST),
    )


CASES = by_name(sequences, images, volumes)
