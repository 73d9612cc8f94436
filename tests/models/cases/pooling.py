from keras import layers

from tests.support.parity import by_name, side_by_side


def images(random):
    return side_by_side(
        random,
        (7, 6, 3),
        layers.MaxPooling2D(3, 2, "same"),
        layers.AveragePooling2D((2, 3), 2, "same"),
        layers.GlobalMaxPooling2D(),
    )


CASES = by_name(images)
