"""Which layers make, pass, merge, read and drop a mask."""

import keras
import numpy as np
from keras import layers, ops

from tests.support.parity import RAGGED_ROWS, Case, by_name, flat_join, normal, unsettle

STEPS = 5


def padded_ids(random):
    """With gaps anywhere but at the third step, so that no sample is empty."""
    ids = random.integers(1, 9, (RAGGED_ROWS, STEPS))
    return ids * ((random.random(ids.shape) < 0.6) | (np.arange(STEPS) == 2))


def on_two_masked_sequences(random, *branches):
    """Each branch is a function of two tensors. The mean over its steps shows a result's mask."""
    ids, values = keras.Input((STEPS,), dtype="int32"), keras.Input((STEPS, 3))
    a = layers.Embedding(9, 3, mask_zero=True, embeddings_initializer="glorot_normal")(ids)
    b = layers.Dense(3)(layers.Masking(-1.0)(values))
    ends = keras.tree.flatten([branch(a, b) for branch in branches])
    ends += [layers.GlobalAveragePooling1D()(end) for end in ends if end.ndim == 3]
    model = keras.Model([ids, values], layers.Dense(2)(flat_join(ends)))
    unsettle(model, random)
    model.compile(keras.optimizers.SGD(0.02, momentum=0.5), "log_cosh")
    data = {"ids": padded_ids(random), "y": normal(random, RAGGED_ROWS, 2)}
    data["values"] = np.where(
        padded_ids(random)[..., None], normal(random, RAGGED_ROWS, STEPS, 3), -1
    )
    data["values"] = data["values"].astype("float32")
    return Case(model, data, ["ids", "values"])


def passed_dropped_and_merged(random):
    passing = [layers.LayerNormalization(), layers.PReLU(), layers.Rescaling(2), layers.Dropout(0)]
    passing += [layers.BatchNormalization(momentum=0.5), layers.UnitNormalization(), layers.ELU()]
    merges = "Add", "Subtract", "Average", "Multiply", "Maximum", "Minimum", "Concatenate"
    return on_two_masked_sequences(
        random,
        lambda a, _: keras.Sequential(passing)(a),
        lambda a, _: [layers.Conv1D(2, 1)(a), 2 * a, ops.cast(a, "float32")],
        lambda a, _: [layers.RMSNormalization()(a), layers.TimeDistributed(layers.Dense(2))(a)],
        lambda a, b: [getattr(layers, name)()([a, b]) for name in merges],
        lambda a, b: [getattr(layers, name)()([a, 0.5 * b]) for name in merges],
        lambda a, b: [layers.Concatenate(1)([a, b]), layers.Maximum()([0.5 * a, b, a])],
        lambda a, b: layers.Softmax()(a[..., 0], mask=b[..., 0] > 0.2),
    )


def read_by_recurrent_layers(random):
    def beside_a_state(a, b):
        state, mask = layers.Dense(2)(b[:, 2]), (b[..., 0] > 0.2) | (np.arange(STEPS) == 2)
        layer = layers.GRU(2, return_sequences=True)
        return [layer(a, initial_state=state), layer(a, initial_state=state, mask=mask)]

    return on_two_masked_sequences(
        random,
        lambda a, _: layers.LSTM(2, return_sequences=True, return_state=True)(a),
        lambda _, b: layers.GRU(2)(
            layers.SimpleRNN(2, return_sequences=True, go_backwards=True)(b)
        ),
        lambda a, _: layers.Bidirectional(layers.GRU(2, return_sequences=True))(a),
        lambda _, b: layers.Bidirectional(layers.LSTM(2))(b),
        lambda a, _: layers.SimpleRNN(2, zero_output_for_mask=True)(a),
        beside_a_state,
    )


def read_by_attention(random):
    def residual(a, _):
        own = layers.Dense(3)(a)  # which loses its mask to the attention
        attended, shares = layers.MultiHeadAttention(2, 2)(own, own, return_attention_scores=True)
        return [attended, shares, layers.Add()([own, attended])]

    return on_two_masked_sequences(
        random,
        residual,
        lambda a, b: layers.Attention()([a, b], use_causal_mask=True),
        lambda a, b: layers.AdditiveAttention()([b, a]),
        lambda a, b: layers.MultiHeadAttention(2, 2)(2 * a, layers.Dense(2)(b)),
        lambda a, b: layers.GroupQueryAttention(2, 2, 1)(2 * a, b, a),
    )


def reaching_the_loss(random):
    stack = [layers.Embedding(9, 3, mask_zero=True), layers.Dense(4, "softmax")]
    model = keras.Sequential([keras.Input((STEPS,)), *stack])
    model.compile(keras.optimizers.SGD(0.5), "sparse_categorical_crossentropy", metrics=["acc"])
    data = {"x": padded_ids(random), "y": random.integers(0, 4, (RAGGED_ROWS, STEPS))}
    return Case(model, data, epochs=2)


CASES = by_name(
    passed_dropped_and_merged, read_by_recurrent_layers, read_by_attention, reaching_the_loss
)
