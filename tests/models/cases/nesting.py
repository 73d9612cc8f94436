"""Models in models and in wrappers."""

import keras
from keras import layers, regularizers

from tests.support.parity import RAGGED_ROWS, Case, adam, by_name, normal, side_by_side, unsettle


def functional(shape, *stack):
    x = y = keras.Input(shape)
    for layer in stack:
        y = layer(y)
    return keras.Model(x, y)


def shared_and_frozen_models_with_several_ports(random):
    a, b = keras.Input((3,), name="a"), keras.Input((2,), name="b")
    tower = keras.Sequential([layers.Dense(3, "tanh"), layers.BatchNormalization(momentum=0.5)])
    pair = keras.Model({"b": b, "a": a}, [layers.Dense(3)(b), tower(tower(a))])
    frozen = functional((3,), layers.Dense(2), layers.BatchNormalization())
    frozen.trainable = False
    x = keras.Input((3,))
    first, second = pair({"a": x, "b": frozen(x)})
    third, _ = pair({"b": layers.Dense(2)(second), "a": first})
    head = functional((3,), functional((3,), layers.Dense(3)))
    model = keras.Model(x, [head(head(third)), layers.Dense(3, name="side")(second)])
    unsettle(model, random)
    model.compile(adam(), ["mse", "mae"])
    data = {"x": normal(random, RAGGED_ROWS, 3), "y": normal(random, RAGGED_ROWS, 3)}
    return Case(model, data, "x", ["y", "y"], epochs=2)


def layers_and_models_shared_between_models(random):
    """Keras itself can't load what it saves of this one, but it can load what we do."""
    dense, other = layers.Dense(3, "tanh"), layers.Dense(3)
    block = functional((3,), layers.Dense(3), layers.BatchNormalization(momentum=0.5))
    return side_by_side(
        random,
        (3,),
        lambda x: keras.Sequential([layers.Dense(3), dense])(dense(dense(x))),
        lambda x: functional((3,), dense, block)(functional((3,), other, block)(x)),
        lambda x: functional((3,), other, other)(layers.Dense(3)(x)),
        keras.Sequential([keras.Sequential([layers.Dense(3), other]), functional((3,), other)]),
    )


def a_layer_shared_before_in_and_after_a_model(random):
    """Keras leaves the first use unmarked. It marks the two others as it would a first two."""
    dense = layers.Dense(3, "tanh")
    return side_by_side(
        random, (3,), lambda x: functional((3,), dense)(dense(functional((3,), dense)(x)))
    )


def calls_pinned_to_inference(random):
    """Keras leaves `training` false for all that follows, so nothing here follows that minds it."""
    base = keras.Sequential([layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.5)])
    return side_by_side(
        random,
        (2, 3),
        lambda x: base(x, training=False),
        lambda x: layers.BatchNormalization()(x, training=False),
        lambda x: layers.Dropout(0.5)(x, training=False),
        lambda x: layers.GRU(2, dropout=0.5, recurrent_dropout=0.5)(x, training=False),
        lambda x: layers.MultiHeadAttention(2, 2, dropout=0.5)(x, x, training=False),
    )


def time_distributed_layers_and_models(random):
    over_time = layers.TimeDistributed
    penalized = layers.Dense(2, activity_regularizer="l2")
    encoder = keras.Sequential([layers.Conv1D(2, 2), layers.Flatten(), penalized])
    normalizing = [layers.Dense(2, "tanh", activity_regularizer="l1"), layers.BatchNormalization()]
    return side_by_side(
        random,
        (3, 4, 2),
        over_time(encoder),
        over_time(functional((4, 2), *normalizing)),
        over_time(layers.LSTM(2)),
        over_time(over_time(layers.Dense(2, activity_regularizer="l1"))),
        over_time(layers.Dense(2, trainable=False)),
    )


def activity_regularizers(random):
    def penalty():
        return {"activity_regularizer": regularizers.L1L2(0.02, 0.03)}

    twice = layers.Dense(3, "tanh", trainable=False, **penalty())
    return side_by_side(
        random,
        (4, 3),
        lambda x: twice(twice(x)),
        layers.Conv1D(2, 2, **penalty()),
        layers.LayerNormalization(**penalty()),
        layers.LSTM(2, return_state=True, **penalty()),
        layers.Bidirectional(layers.SimpleRNN(2, **penalty()), **penalty()),
        lambda x: layers.MultiHeadAttention(2, 2, use_gate=True, **penalty())(x, x),
        lambda x: layers.GroupQueryAttention(2, 2, 1, **penalty())(x, x),
    )


CASES = by_name(
    shared_and_frozen_models_with_several_ports,
    layers_and_models_shared_between_models,
    a_layer_shared_before_in_and_after_a_model,
    calls_pinned_to_inference,
    time_distributed_layers_and_models,
    activity_regularizers,
)
