"""Nets for tables, and for lists of words or particles that are padded with zeros."""

from keras import Input, layers, ops

from tests.models.nets import functional, nets_by_name, sequential


def normalized_table(draw):
    x = 3 * draw.normal(28) + 1
    stack = [layers.Normalization(mean=x.mean(0), variance=x.var(0)), layers.Dense(8, "relu")]
    stack += [layers.Dropout(0.1), layers.Dense(1, "sigmoid")]
    return sequential(x, draw.bits(1), "binary_crossentropy", *stack)


def masked_words(draw):
    stack = [layers.Embedding(20, 4, mask_zero=True), layers.Bidirectional(layers.LSTM(6))]
    x = (draw.classes(19, 10) + 1) * draw.prefixes(10)
    return sequential(x, draw.bits(1), "binary_crossentropy", *stack, layers.Dense(1, "sigmoid"))


def particle_flow(draw):
    h = x = Input((10, 3))
    for units in 8, 6:
        each = layers.TimeDistributed(layers.Dense(units, kernel_initializer="he_uniform"))
        h = layers.Activation("relu")(each(h))
    present = ops.cast(ops.any(ops.not_equal(x, 0.0), axis=-1), "float32")
    y = layers.Dense(2, "softmax")(layers.Dense(8, "relu")(layers.Dot(1)([present, h])))
    # Small, since Keras on PyTorch clips a softmax that saturates.
    jets = 0.2 * draw.normal(10, 3) * draw.prefixes(10)[..., None]
    return functional(x, y, jets, draw.one_hot(2), "categorical_crossentropy")


CASES = nets_by_name(normalized_table, masked_words, particle_flow)
