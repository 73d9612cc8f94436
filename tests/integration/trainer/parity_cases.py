"""Models that the trainer and Keras must train alike. `CASES` has a function for each by name."""

import functools

import keras
import numpy as np
from keras import layers, optimizers, regularizers
from keras.optimizers import schedules

from tests.support.parity import (
    BATCH,
    RAGGED_ROWS,
    ROWS,
    Case,
    adam,
    flat_join,
    normal,
    rmsprop,
    unsettle,
)

OPTIMIZERS = {
    "sgd": lambda: optimizers.SGD(0.05, momentum=0.9),
    "rmsprop": rmsprop,
    "adam": adam,
    "adamw": lambda: adam(optimizers.AdamW, weight_decay=0.5),
}


def image_classifier_on_bytes_without_a_channel_axis(random, optimizer):
    model = keras.Sequential(
        [
            keras.Input((12, 11, 1)),
            layers.Conv2D(5, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(6, (2, 3), activation="relu"),
            layers.Flatten(),
            layers.Dense(8, activation="relu"),
            layers.Dense(4, activation="softmax"),
        ]
    )
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    data = {
        "x": random.integers(0, 4, (ROWS, 12, 11), "uint8"),
        "y": random.integers(0, 4, ROWS, "int64"),
    }
    return Case(model, data)


def five_inputs_and_two_outputs_with_the_jobs_own_settings(random):
    inputs = [keras.Input((30, 4)) for _ in range(5)]
    branches = [layers.MaxPooling1D(3)(layers.Conv1D(3, 4, activation="relu")(x)) for x in inputs]
    joined = layers.Concatenate()([layers.GlobalAveragePooling1D()(x) for x in branches])
    main = layers.Dense(1, name="main")(layers.Dense(6, activation="tanh")(joined))
    model = keras.Model(inputs, [main, layers.Dense(1, name="auxiliary")(joined)])
    model.compile("adam", ["mse", "mse"], loss_weights=[1, 0.3], metrics=[["mae"], ["mae"]])
    names = [f"x{i}" for i in range(5)]
    data = {name: random.normal(size=(RAGGED_ROWS, 30, 4)).astype("float32") for name in names}
    data["y"] = random.normal(size=RAGGED_ROWS)
    job = {"loss": "mse", "loss_weights": [1, 0.3], "optimizer": "adam", "metrics": ["mae"]}
    return Case(model, data, names, ["y", "y"], job, epochs=2)


def strides_padding_and_dilation_in_two_dimensions(random, optimizer):
    image = keras.Input((13, 10, 3))
    x = layers.Conv2D(4, (4, 3), strides=2, padding="same", use_bias=False)(image)
    x = layers.Conv2D(18, 2, dilation_rate=(2, 3), padding="same", activation="tanh")(x)
    x = layers.MaxPooling2D(2, strides=1, padding="same")(x)
    x = layers.AveragePooling2D((2, 3), padding="same")(x)
    pooled = [
        layers.GlobalMaxPooling2D(keepdims=True)(x),
        layers.GlobalAveragePooling2D(keepdims=True)(x),
    ]
    logits = layers.Dense(3)(layers.Flatten()(layers.Concatenate(axis=1)(pooled)))
    model = keras.Model(image, logits)
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, metrics=["acc", keras.metrics.CategoricalAccuracy(name="hits")])
    data = {
        "x": random.normal(size=(ROWS, 13, 10, 3)).astype("float16"),
        "y": np.eye(3, dtype=bool)[random.integers(0, 3, ROWS)],
    }
    return Case(model, data)


def shared_and_frozen_layers_with_named_inputs_and_outputs(random, optimizer):
    left, right = keras.Input((15, 2), name="left"), keras.Input((15, 2), name="right")
    shared = layers.Conv1D(4, 3, dilation_rate=2, padding="causal", activation="relu")
    frozen = layers.Dense(4, trainable=False, kernel_initializer="orthogonal")
    x = layers.Concatenate()([shared(left), frozen(shared(right))])
    steps = layers.Conv1D(3, 2, strides=2, padding="same", activation="softmax", name="s")(x)
    x = layers.GlobalMaxPooling1D()(layers.AveragePooling1D(2)(x))
    flag = layers.Dense(1, activation="sigmoid", name="f")(x)
    model = keras.Model({"right": right, "left": left}, {"steps": steps, "flag": flag})
    model.compile(
        optimizer,
        {"steps": "sparse_categorical_crossentropy", "flag": "binary_crossentropy"},
        loss_weights={"steps": 0.5, "flag": 2},
        metrics={"steps": ["accuracy"], "flag": ["accuracy", "mse"]},
    )
    data = {
        "a": random.normal(size=(ROWS, 15, 2)).astype("float32"),
        "b": random.integers(-2, 3, (ROWS, 15, 2), "int16"),
        "classes": random.integers(0, 3, (ROWS, 8), "uint8"),
        "yes": random.integers(0, 2, (ROWS, 1), "int32"),
    }
    return Case(model, data, {"left": "a", "right": "b"}, {"steps": "classes", "flag": "yes"})


def every_activation(random, optimizer):
    names = "linear relu leaky_relu relu6 elu selu gelu silu sigmoid tanh softplus softsign"
    activations = [layers.Activation(name) for name in [*names.split(), "exponential", "softmax"]]
    activations += [layers.ReLU(), layers.ReLU(6), layers.ReLU(negative_slope=0.1)]
    activations += [layers.ReLU(1.5, 0.2, 0.5), layers.ReLU(2)]
    activations += [layers.LeakyReLU(), layers.ELU(0.5), layers.Softmax()]
    features = keras.Input((5,))
    joined = layers.Concatenate()([f(layers.Dense(3)(features)) for f in activations])
    model = keras.Model(features, [layers.Dense(2, name=name)(joined) for name in "ab"])
    model.compile(optimizer, [keras.losses.BinaryCrossentropy(from_logits=True), "mae"])
    data = {"x": 2 * random.normal(size=(ROWS, 5)), "y": random.random((ROWS, 2))}
    return Case(model, data, "x", ["y", "y"])


def recurrent(random, optimizer, cell):
    sequence = keras.Input((6, 3))
    penalties = {"kernel_regularizer": "l2", "recurrent_regularizer": regularizers.L2(0.03)}
    x = cell(5, return_sequences=True, **penalties)(sequence)
    x = cell(4, return_sequences=True, go_backwards=True, use_bias=False, activation="relu")(x)
    x = cell(17, bias_regularizer="l1")(x)
    model = keras.Model(sequence, layers.Dense(2)(x))
    unsettle(model, random)
    model.compile(optimizer, keras.losses.Huber(0.7))
    return Case(model, {"x": normal(random, ROWS, 6, 3), "y": normal(random, ROWS, 2)})


def lstm(random, optimizer):
    return recurrent(random, optimizer, layers.LSTM)


def gru(random, optimizer):
    return recurrent(random, optimizer, layers.GRU)


def bidirectional_shared_and_frozen_cells(random, optimizer):
    sequence = keras.Input((4, 3))
    shared = layers.GRU(3, return_sequences=True, activation=None)
    x = layers.LSTM(3, return_sequences=True, trainable=False)(shared(sequence))
    x = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(shared(x))
    x = layers.Bidirectional(layers.GRU(3), merge_mode="ave")(x)
    model = keras.Model(sequence, x)
    unsettle(model, random)
    model.compile(optimizer, "mse")
    return Case(model, {"x": normal(random, ROWS, 4, 3), "y": normal(random, ROWS, 3)})


def residual_net_with_batch_normalization(random, optimizer):
    image = keras.Input((8, 7, 3))
    x = layers.Rescaling([0.01, 0.02, 0.005], offset=-1)(image)
    x = layers.BatchNormalization(momentum=0.8, center=False)(x)
    x = layers.Conv2D(18, 3, padding="same", use_bias=False, kernel_regularizer="l2")(x)
    x = layers.ReLU()(layers.BatchNormalization(momentum=0.5, gamma_regularizer="l2")(x))
    branch = layers.Conv2D(18, 1, activation="tanh")(x)
    branch = layers.BatchNormalization(trainable=False, beta_regularizer="l2")(branch)
    x = layers.GlobalAveragePooling2D()(layers.Add()([x, branch]))
    x = layers.BatchNormalization(epsilon=0.1, scale=False)(layers.Dropout(0)(x))
    model = keras.Model(image, layers.Dense(4, activation="softmax")(x))
    unsettle(model, random)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    pixels = random.integers(0, 256, (ROWS, 8, 7, 3), "uint8")
    return Case(model, {"x": pixels, "y": random.integers(0, 4, ROWS)})


def reshaping_and_merging(random, optimizer):
    features = keras.Input((5,))
    penalty = regularizers.L1L2(0.01, 0.02)
    a, b = (layers.Dense(12, kernel_regularizer=penalty)(features) for _ in range(2))
    a = layers.Reshape((-1, 2, 3))(layers.Rescaling(1.5, 0.25)(a))
    b = layers.Identity()(layers.Reshape((2, 2, 3))(b))
    merged = [layers.Add()([a, b, a]), layers.Subtract()([a, b]), layers.Average()([b, a, b])]
    merged += [a + b, b - a]
    bent = [layers.PReLU(alpha_regularizer="l2")(a), layers.PReLU(shared_axes=[1, 2])(b)]
    bent += [layers.Softmax(axis=1)(a), layers.Softmax(axis=-2)(b)]
    model = keras.Model(features, layers.Dense(2)(flat_join(merged + bent)))
    unsettle(model, random)
    model.compile(optimizer, "log_cosh")
    return Case(model, {"x": normal(random, ROWS, 5), "y": normal(random, ROWS, 2)})


def small_net(outputs=2, activation=None):
    hidden = layers.Dense(70, activation="tanh")
    return keras.Sequential([keras.Input((5,)), hidden, layers.Dense(outputs, activation)])


def optimizer_option(random, make_optimizer):
    model = small_net()
    model.compile(make_optimizer(), "mse")
    return Case(model, {"x": normal(random, ROWS, 5), "y": 3 * normal(random, ROWS, 2)})


def regression_scores(random):
    features = keras.Input((5,))
    outputs = [layers.Dense(3, "softplus", name=name)(features) for name in "abc"]
    model = keras.Model(features, outputs)
    rmse, log_cosh = keras.metrics.RootMeanSquaredError(), keras.metrics.LogCoshError()
    metrics = [
        [rmse, "mape"],
        ["msle"],
        [log_cosh, "RootMeanSquaredError"],
    ]
    model.compile(adam(), ["huber", "mape", "msle"], loss_weights=[1, 0.01, 2], metrics=metrics)
    data = {"x": normal(random, RAGGED_ROWS, 5), "y": random.uniform(0.2, 4, (RAGGED_ROWS, 3))}
    return Case(model, data, "x", ["y"] * 3, epochs=2)


def with_class_weights(model, data):
    job = {"class_weight": {"0": 0.25, "1": 3}}
    return Case(model, data, job=job, fit={"class_weight": {0: 0.25, 1: 3}}, epochs=2)


def weighted_binary_classes(random):
    model = small_net(1, "sigmoid")
    metrics = ["accuracy", "precision", keras.metrics.Recall(0.45), "auc"]
    metrics.append(keras.metrics.AUC(9, name="coarse"))
    model.compile(adam(), keras.losses.BinaryCrossentropy(label_smoothing=0.2), metrics=metrics)
    x = normal(random, RAGGED_ROWS, 5)
    return with_class_weights(model, {"x": x, "y": (x[:, 0] + x[:, 1] ** 3 > 0).astype("int8")})


def weighted_one_hot_classes(random):
    model = small_net(4)
    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
    metrics = [keras.metrics.TopKCategoricalAccuracy(2), keras.metrics.AUC(from_logits=True)]
    model.compile(adam(), loss, metrics=metrics)
    y = np.eye(4)[random.integers(0, 4, RAGGED_ROWS)]
    return with_class_weights(model, {"x": normal(random, RAGGED_ROWS, 5), "y": y})


def weighted_class_numbers(random):
    model = small_net(7, "softmax")
    metrics = ["sparse_top_k_categorical_accuracy", "sparse_categorical_crossentropy"]
    model.compile(adam(), "sparse_categorical_crossentropy", metrics=metrics)
    y = random.integers(0, 7, RAGGED_ROWS)
    return with_class_weights(model, {"x": normal(random, RAGGED_ROWS, 5), "y": y})


def smoothed_class_numbers(random, from_logits):
    model = small_net(7, None if from_logits else "softmax")
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits, label_smoothing=0.2)
    model.compile(adam(), loss)
    return Case(model, {"x": normal(random, ROWS, 5), "y": random.integers(0, 7, ROWS)})


def every_loss_and_metric_as_an_object(random):
    """Keras saves each option of an object, and none of a name."""
    errors = ["MeanSquaredError", "MeanAbsoluteError", "MeanAbsolutePercentageError"]
    errors += ["MeanSquaredLogarithmicError"]
    binary = ["BinaryCrossentropy", "BinaryAccuracy", "Precision", "Recall", "AUC"]
    classes = ["CategoricalCrossentropy", "CategoricalAccuracy", "TopKCategoricalAccuracy"]
    heads = [(name, [name], "y") for name in errors]
    heads += [("Huber", ["RootMeanSquaredError"], "y"), ("LogCosh", ["LogCoshError"], "y")]
    heads += [(binary[0], binary, "one_hot"), (classes[0], classes, "one_hot")]
    heads.append(("Sparse" + classes[0], ["Sparse" + name for name in classes], "number"))
    losses = [getattr(keras.losses, loss)() for loss, _, _ in heads] + [keras.losses.huber]
    metrics = [[getattr(keras.metrics, name)() for name in names] for _, names, _ in heads]
    metrics.append([keras.metrics.mean_absolute_error])
    features = keras.Input((5,))
    model = keras.Model(features, [layers.Dense(7, "softmax")(features) for _ in losses])
    model.compile(adam(), losses, metrics=metrics)
    number = random.integers(0, 7, ROWS)
    data = {"x": normal(random, ROWS, 5), "y": random.uniform(0.2, 1, (ROWS, 7))}
    data |= {"number": number, "one_hot": np.eye(7)[number]}
    return Case(model, data, "x", [target for _, _, target in heads] + ["y"])


def twin_towers_with_a_shared_normalization(random):
    tower = [layers.Dense(4, "tanh"), layers.BatchNormalization(momentum=0.5), layers.Dense(3)]
    inputs = [keras.Input((5,)) for _ in range(2)]
    ends = [functools.reduce(lambda x, layer: layer(x), tower, x) for x in inputs]
    model = keras.Model(inputs, layers.Subtract()(ends))
    model.compile(OPTIMIZERS["sgd"](), "mse")
    data = {"a": normal(random, ROWS, 5), "b": 1 + normal(random, ROWS, 5)}
    return Case(model, data | {"y": normal(random, ROWS, 3)}, ["a", "b"])


def last_batch_of_one_sample_and_one_step(random):
    stack = [keras.Input((1, 3)), layers.LSTM(4), layers.BatchNormalization(momentum=0.6)]
    model = keras.Sequential([*stack, layers.Dense(1)])
    model.compile(OPTIMIZERS["sgd"](), "mae")
    return Case(model, {"x": normal(random, 17, 1, 3), "y": normal(random, 17)}, epochs=2)


def corners_and_ties(random):
    """One step with values right at them. Keras's other back ends have other slopes at some."""
    names = "relu relu6 leaky_relu elu selu hard_sigmoid hard_silu hard_tanh hard_shrink"
    features = keras.Input((4,))
    x = layers.Dense(4, kernel_initializer="identity")(features)
    ends = [layers.Activation(name)(x) for name in [*names.split(), "soft_shrink"]]
    ends += [layers.ReLU(6)(x), layers.ReLU(None, 0.2, 1)(x), layers.PReLU("ones")(x)]
    mirrored = layers.Rescaling(-1)(x)
    ends += [layers.Maximum()([x, mirrored]), layers.Minimum()([mirrored, x])]
    ends.append(layers.GlobalMaxPooling1D()(layers.Reshape((4, 1))(x)))
    model = keras.Model(features, layers.Dense(2)(layers.Concatenate()(ends)))
    model.compile(optimizers.SGD(0.01), "log_cosh")
    corners = random.choice([-3, -1, -0.5, 0, 0.5, 1, 3, 6], (BATCH, 4))
    return Case(model, {"x": corners, "y": normal(random, BATCH, 2)})


LAYER_FAMILIES = {
    "sgd": [residual_net_with_batch_normalization, strides_padding_and_dilation_in_two_dimensions],
    "rmsprop": [lstm, every_activation],
    "adam": [image_classifier_on_bytes_without_a_channel_axis, gru, reshaping_and_merging],
    "adamw": [
        shared_and_frozen_layers_with_named_inputs_and_outputs,
        bidirectional_shared_and_frozen_cells,
    ],
}

OPTIMIZER_OPTIONS = {
    "plain_sgd": optimizers.SGD,
    "nesterov": lambda: optimizers.SGD(0.02, momentum=0.7, nesterov=True, weight_decay=0.3),
    "centered": lambda: rmsprop(centered=True, momentum=0.6),
    "amsgrad": lambda: optimizers.Adam(0.01, beta_2=0.3, epsilon=1e-4, amsgrad=True),
    "usual_weight_decay": lambda: adam(optimizers.AdamW, 0.1),
    "clipnorm": lambda: optimizers.SGD(0.1, clipnorm=1.0),
    "global_clipnorm": lambda: optimizers.SGD(0.1, momentum=0.5, global_clipnorm=2.5),
    "clipvalue": lambda: adam(clipvalue=0.05),
    "cosine": lambda: adam(
        optimizers.AdamW, schedules.CosineDecay(0.002, 2, 0.3, warmup_target=0.02, warmup_steps=2)
    ),
    "exponential": lambda: rmsprop(schedules.ExponentialDecay(0.01, 2, 0.5, staircase=True)),
    "inverse_time": lambda: optimizers.SGD(schedules.InverseTimeDecay(0.05, 2, 0.5)),
    "polynomial": lambda: optimizers.SGD(schedules.PolynomialDecay(0.05, 3, 0.01, 2.0, True)),
    "piecewise": lambda: optimizers.SGD(schedules.PiecewiseConstantDecay([1, 3], [0.1, 0.0, 0.02])),
}


def family_case(random, family, optimizer):
    return family(random, OPTIMIZERS[optimizer]())


CASES = {
    f"{family.__name__}-{name}": functools.partial(family_case, family=family, optimizer=name)
    for name, families in LAYER_FAMILIES.items()
    for family in families
}
CASES |= {
    name: functools.partial(optimizer_option, make_optimizer=make)
    for name, make in OPTIMIZER_OPTIONS.items()
}
CASES |= {
    make.__name__: make
    for make in (
        five_inputs_and_two_outputs_with_the_jobs_own_settings,
        regression_scores,
        weighted_binary_classes,
        weighted_one_hot_classes,
        weighted_class_numbers,
        every_loss_and_metric_as_an_object,
        twin_towers_with_a_shared_normalization,
        last_batch_of_one_sample_and_one_step,
        corners_and_ties,
    )
}
CASES |= {
    f"smoothed_{name}": functools.partial(smoothed_class_numbers, from_logits=name == "logits")
    for name in ("logits", "probabilities")
}
