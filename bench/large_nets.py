"""Three large nets at sizes that people train, in Keras's stock layers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


def unet() -> Any:
    """Four levels from 32 filters, with batch norm, on patches of 128 x 128."""
    import keras
    from keras import layers

    def block(x: Any, filters: int) -> Any:
        for _ in range(2):
            x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return x

    x = image = keras.Input((128, 128, 1))
    skips = []
    for filters in (32, 64, 128, 256):
        skips.append(block(x, filters))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 512)
    for filters in (256, 128, 64, 32):
        x = layers.Conv2DTranspose(filters, 2, strides=2)(x)
        x = block(layers.concatenate([x, skips.pop()]), filters)
    return keras.Model(image, layers.Conv2D(1, 1, activation="sigmoid")(x))


def resnet50() -> Any:
    import keras

    return keras.applications.ResNet50(weights=None)


def transformer() -> Any:
    """Four encoder blocks of width 128, with four heads and dropout, over 256 steps."""
    import keras
    from keras import layers

    series = keras.Input((256, 16))
    x = layers.Dense(128)(series)
    for _ in range(4):
        attended = layers.MultiHeadAttention(4, 32, dropout=0.1)(x, x)
        x = layers.LayerNormalization(epsilon=1e-6)(layers.Dropout(0.1)(attended)) + x
        widened = layers.Conv1D(512, 1, activation="relu")(x)
        x = layers.LayerNormalization(epsilon=1e-6)(layers.Conv1D(128, 1)(widened)) + x
    x = layers.Dense(128, "relu")(layers.GlobalAveragePooling1D()(x))
    return keras.Model(series, layers.Dense(4, "softmax")(x))


@dataclass
class LargeNet:
    make: Callable[[], Any]
    batch_size: int
    target_shape: tuple[int, ...] = (1,)
    loss: str = "sparse_categorical_crossentropy"


LARGE_NETS = {
    "unet": LargeNet(unet, 8, (128, 128, 1), "binary_crossentropy"),
    "resnet50": LargeNet(resnet50, 16),
    "transformer": LargeNet(transformer, 32),
}
