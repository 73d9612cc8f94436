"""The kinds of net in TensorFlow's time-series tutorial, and a temporal convolutional one."""

from keras import Input, layers

from tests.models.nets import functional, nets_by_name, sequential


def hidden():
    return [layers.Dense(8, "relu"), layers.Dense(8, "relu")]


def four_steps():
    return [layers.Dense(20, kernel_initializer="zeros"), layers.Reshape([4, 5])]


def linear(draw):
    return sequential(draw.normal(1, 5), draw.normal(1, 1), "mse", layers.Dense(1))


def dense(draw):
    return sequential(draw.normal(1, 5), draw.normal(1, 1), "mse", *hidden(), layers.Dense(1))


def multi_step_dense(draw):
    stack = [layers.Flatten(), *hidden(), layers.Dense(1), layers.Reshape([1, -1])]
    return sequential(draw.normal(3, 5), draw.normal(1, 1), "mse", *stack)


def convolution(draw):
    stack = [layers.Conv1D(8, (3,), activation="relu"), layers.Dense(8, "relu"), layers.Dense(1)]
    return sequential(draw.normal(3, 5), draw.normal(1, 1), "mse", *stack)


def lstm(draw):
    stack = [layers.LSTM(8, return_sequences=True), layers.Dense(1)]
    return sequential(draw.normal(6, 5), draw.normal(6, 1), "mse", *stack)


def residual(draw):
    x = Input((6, 5))
    change = layers.Dense(5, kernel_initializer="zeros")(layers.LSTM(8, return_sequences=True)(x))
    return functional(x, x + change, draw.normal(6, 5), draw.pixels(6, 5), "mse")


def multi_step_convolution(draw):
    x = Input((6, 5))
    project, reshape = four_steps()
    y = reshape(project(layers.Conv1D(8, 3, activation="relu")(x[:, -3:, :])))
    return functional(x, y, draw.normal(6, 5), draw.normal(4, 5), "mse")


def multi_step_lstm(draw):
    return sequential(draw.normal(6, 5), draw.normal(4, 5), "mse", layers.LSTM(8), *four_steps())


def autoregressive(draw):
    h = x = Input((6, 5))
    cell, project = layers.LSTM(8, return_state=True), layers.Dense(5)
    steps, state = [], None
    for _ in range(4):
        h, *state = cell(h, initial_state=state)
        h = layers.Reshape((1, 5))(project(h))
        steps.append(h)
    y = layers.concatenate(steps, axis=1)
    return functional(x, y, draw.normal(6, 5), draw.normal(4, 5), "mse")


def temporal_convolution(draw):
    h = x = Input((24, 3))
    for rate in 1, 2, 4:
        branch = h
        for _ in range(2):
            branch = layers.Conv1D(6, 3, padding="causal", dilation_rate=rate)(branch)
            branch = layers.SpatialDropout1D(0.1)(layers.Activation("relu")(branch))
        skip = h if h.shape[-1] == 6 else layers.Conv1D(6, 1)(h)
        h = layers.Activation("relu")(layers.add([skip, branch]))
    return functional(x, layers.Dense(1)(h[:, -1, :]), draw.normal(24, 3), draw.normal(1), "mse")


CASES = nets_by_name(
    linear,
    dense,
    multi_step_dense,
    convolution,
    lstm,
    residual,
    multi_step_convolution,
    multi_step_lstm,
    autoregressive,
    temporal_convolution,
)
