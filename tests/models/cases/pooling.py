from keras import layers

from tests.support.parity import by_name, side_by_side

FIRST = {"data_format": "channels_first"}


def sequences(random):
    return side_by_side(
        random,
        (7, 4),
        layers.MaxPooling1D(3, 2, "same", **FIRST),
        layers.AveragePooling1D(2, **FIRST),
        layers.GlobalMaxPooling1D(keepdims=True, **FIRST),
        layers.GlobalAveragePooling1D(**FIRST),
    )


def images(random):
    return side_by_side(
        random,
        (7, 6, 3),
        layers.MaxPooling2D(3, 2, "same"),
        layers.AveragePooling2D((2, 3), 2, "same"),
        layers.MaxPooling2D((2, 1), **FIRST),
        layers.GlobalAveragePooling2D(keepdims=True, **FIRST),
        lambda x: layers.GlobalMaxPooling2D()(layers.UpSampling2D()(x)),  # four values tie
    )


def volumes(random):
    return side_by_side(
        random,
        (5, 4, 6, 3),
        layers.MaxPooling3D(),
        layers.MaxPooling3D((3, 2, 3), (2, 1, 3), "same"),
        layers.AveragePooling3D((2, 3, 2), padding="same"),
        layers.AveragePooling3D(2, 1, **FIRST),
        layers.GlobalMaxPooling3D(),
        layers.GlobalAveragePooling3D(keepdims=True),
        layers.GlobalMaxPooling3D(**FIRST),
    )


CASES = by_name(sequences, images, volumes)
