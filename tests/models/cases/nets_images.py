"""Nets for images, volumes and films."""

import keras
from keras import Input, layers

from tests.models.nets import functional, nets_by_name, normalized_relu, sequential


def unet(x, convolution, pooling, transposed):
    def block(h, filters):
        for _ in range(2):
            h = normalized_relu(convolution(filters, 3, padding="same", use_bias=False)(h))
        return h

    skips = []
    for filters in 2, 4:
        skips.append(block(x, filters))
        x = pooling(2)(skips[-1])
    x = block(x, 6)
    for filters in 4, 2:
        larger = transposed(filters, 2, strides=2, padding="same")(x)
        x = block(layers.concatenate([larger, skips.pop()]), filters)
    return x


def unet_2d(draw):
    x = Input((16, 16, 1))
    h = unet(x, layers.Conv2D, layers.MaxPooling2D, layers.Conv2DTranspose)
    y = layers.Conv2D(3, 1, activation="softmax")(h)
    classes = draw.one_hot(3, 16, 16)
    return functional(x, y, draw.normal(16, 16, 1), classes, "categorical_crossentropy")


def unet_3d(draw):
    x = Input((8, 8, 8, 1))
    h = unet(x, layers.Conv3D, layers.MaxPooling3D, layers.Conv3DTranspose)
    y = layers.Conv3D(1, 1, activation="sigmoid")(h)
    return functional(x, y, draw.normal(8, 8, 8, 1), draw.bits(8, 8, 8, 1), "dice")


def cosmoflow(draw):
    stack = []
    for filters in 2, 4:
        stack += [layers.Conv3D(filters, 3, padding="same"), layers.LeakyReLU()]
        stack.append(layers.MaxPooling3D(2))
    stack += [layers.Flatten(), layers.Dense(8, kernel_regularizer="l2"), layers.LeakyReLU()]
    stack += [layers.Dropout(0.5), layers.Dense(4, "tanh"), layers.Rescaling(1.2)]
    return sequential(draw.normal(8, 8, 8, 4), draw.pixels(4), "mse", *stack)


def convolutional_lstm(draw):
    def recurrent(size):
        return layers.ConvLSTM2D(3, size, padding="same", return_sequences=True, activation="relu")

    stack = [recurrent(3), layers.BatchNormalization(), recurrent(1)]
    stack.append(layers.Conv3D(1, 3, padding="same", activation="sigmoid"))
    return sequential(draw.pixels(3, 6, 6, 1), draw.bits(3, 6, 6, 1), "binary_crossentropy", *stack)


def fine_tuned_base(draw):
    def block():
        return [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU()]

    base = keras.Sequential([Input((12, 12, 3)), *block(), layers.MaxPooling2D(), *block()])
    for layer in base.layers[:4]:
        layer.trainable = False
    x = Input((12, 12, 3))
    h = base(layers.Rescaling(1 / 127.5, -1)(x), training=False)
    y = layers.Dense(1)(layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(h)))
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    return functional(x, y, 255 * draw.pixels(12, 12, 3), draw.bits(1), loss)


CASES = nets_by_name(unet_2d, unet_3d, cosmoflow, convolutional_lstm, fine_tuned_base)
