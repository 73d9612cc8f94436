"""Recurrent layers that take their steps one by one."""

from keras import layers

from tests.support.parity import by_name, side_by_side


def states_given_and_returned(random):
    def continued(make):
        def branch(x):
            first, *state = make(return_state=True)(x)
            return [first, *make(return_sequences=True, return_state=True)(x, initial_state=state)]

        return branch

    return side_by_side(
        random,
        (3, 2),
        continued(lambda **options: layers.LSTM(3, **options)),
        continued(lambda **options: layers.GRU(2, go_backwards=True, **options)),
        continued(lambda **options: layers.SimpleRNN(2, **options)),
        continued(lambda **options: layers.Bidirectional(layers.LSTM(2, **options))),
    )


def other_cells_and_merges(random):
    cells = [layers.GRUCell(2), layers.LSTMCell(3), layers.SimpleRNNCell(2), layers.GRUCell(2)]
    backward = layers.GRU(2, go_backwards=True, return_sequences=True, reset_after=False)
    return side_by_side(
        random,
        (3, 2),
        layers.LSTM(2, "elu", "hard_sigmoid", use_bias=False),
        layers.GRU(3, "softsign", None, return_sequences=True),
        layers.GRU(2, reset_after=False, use_bias=False, recurrent_constraint="unit_norm"),
        layers.SimpleRNN(3, "relu", go_backwards=True, return_sequences=True),
        layers.RNN(layers.LSTMCell(2, trainable=False)),
        layers.RNN(cells, return_sequences=True, go_backwards=True),
        layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True), None, None, backward),
        layers.Bidirectional(layers.RNN(layers.GRUCell(2)), "mul"),
        layers.Bidirectional(layers.SimpleRNN(2), "sum"),
    )


def convolutional_cells(random):
    def with_state(x):
        layer = layers.ConvLSTM1D(2, 2, dilation_rate=2, padding="same", return_state=True)
        x = layers.Reshape((2, -1, 2))(x)
        return layer(x, initial_state=layer(x)[1:])

    return side_by_side(
        random,
        (2, 4, 3, 2),
        layers.ConvLSTM2D(2, (3, 2), strides=(2, 1), return_sequences=True, go_backwards=True),
        with_state,
        lambda x: layers.ConvLSTM3D(1, 2, use_bias=False)(x[..., None]),
        layers.Bidirectional(layers.ConvLSTM2D(1, 2, activation="relu")),
    )


CASES = by_name(states_given_and_returned, other_cells_and_merges, convolutional_cells)
