"""Layers as JSON, which may leave out what has a default, or hold what Keras would refuse."""

import keras
import numpy as np
import pytest

from tests.support.parity import BATCH, TRAIN, normal


def entry(name, /, **config):
    return {"class_name": name, "config": config}


def job_for(space, random, shape, *stack):
    space.write_data("train.h5", x=normal(random, BATCH, *shape), y=normal(random, BATCH))
    ending = [entry("Flatten"), entry("Dense", units=1, name="end")]
    model = entry("Sequential", layers=[entry("InputLayer", shape=shape), *stack, *ending])
    job = {"train": TRAIN, "model": model, "inputs": "x", "targets": "y", "loss": "mse"}
    return job | {"optimizer": {"name": "sgd", "learning_rate": 1e-9}}


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_keras_computes_the_same_from_the_defaults(space, random, axes):
    sized = ["ZeroPadding", "Cropping", "UpSampling", "MaxPooling"]
    stack = [entry(f"{name}{axes}D") for name in sized]
    stack += [entry(f"SpatialDropout{axes}D", rate=0.1), entry("Normalization", mean=0, variance=2)]
    stack.append(entry(f"Conv{axes}DTranspose", filters=3, kernel_size=2))
    if axes < 3:
        stack.append(entry(f"DepthwiseConv{axes}D", kernel_size=2, bias_constraint="non_neg"))
        stack.append(entry(f"SeparableConv{axes}D", filters=2, kernel_size=2))
    stack.append(entry(f"Conv{axes}D", filters=64, kernel_size=2))
    for kind in ("Group", "Layer", "RMS", "Unit"):
        stack += [entry(f"{kind}Normalization"), entry("Activation", activation="softplus")]
    stack += [entry("GaussianNoise", stddev=0.1), entry("ActivityRegularization")]
    job = job_for(space, random, [3] * axes + [2], *stack)
    space.train(job)
    x = normal(random, 4, *[3] * axes, 2)
    space.write_data("test.h5", x=x)
    predicted = space.predict(job, "--on", space.path / "test.h5")["end"]
    trained = keras.saving.load_model(space.output / "model.keras")
    np.testing.assert_allclose(predicted, trained.predict(x, verbose=0), 1e-4, 1e-5)


def test_weights_start_as_in_keras(space, random):
    """A kernel's fans come from the shape that Keras files it in."""
    wide = entry("VarianceScaling", scale=2, mode="fan_out")
    he = {"depthwise_initializer": "he_normal"}
    stack = [
        entry("Conv1D", filters=96, kernel_size=5, groups=4, kernel_initializer="he_uniform"),
        entry("DepthwiseConv1D", kernel_size=7, depth_multiplier=2, **he),
        entry("DepthwiseConv1D", kernel_size=7, depthwise_initializer=wide),
        entry("SeparableConv1D", filters=20, kernel_size=7, pointwise_initializer="normal"),
        entry("Conv1DTranspose", filters=60, kernel_size=3, kernel_initializer="lecun_normal"),
        entry("Dense", units=40, kernel_initializer="uniform"),
        entry("Dense", units=30, kernel_initializer=entry("Identity", gain=0.5)),
    ]
    space.train(job_for(space, random, [26, 16], *stack))
    ours = keras.saving.load_model(space.output / "model.keras")
    for our, their in zip(ours.weights, keras.models.clone_model(ours).weights, strict=True):
        assert our.numpy().std() == pytest.approx(their.numpy().std(), 0.2, 1e-6), our.path
    np.testing.assert_allclose(ours.layers[6].kernel.numpy(), 0.5 * np.eye(40, 30), 0, 1e-6)


def convolution(name="Conv2D", **config):
    return entry(name, **{"filters": 4, "kernel_size": 2} | config)


HUGE = 2**24
REFUSED = {
    'a divisor of "filters"': convolution(groups=3),
    "cannot divide 6 channels into 4 groups": convolution(groups=4),
    '"channels_last" or "channels_first"': convolution(data_format="NHWC"),
    'less than "strides"': convolution("Conv2DTranspose", output_padding=1),
    'where "dilation_rate" is not': convolution("Conv2DTranspose", strides=2, dilation_rate=2),
    "Shrink": convolution("Conv2DTranspose", strides=HUGE),
    "Shrink the model": entry("DepthwiseConv2D", kernel_size=2, depth_multiplier=2**30),
    "takes samples with 4 axes": convolution("Conv3D"),
    "only a matrix can be": convolution(kernel_initializer="identity"),
    "along axis 4": convolution(kernel_constraint=entry("MaxNorm", axis=4)),
    'the constraint "Mine"': convolution(kernel_constraint=entry("Mine")),
    '"max_value": null': convolution(kernel_constraint=entry("MaxNorm", max_value=None)),
    "cannot halve 3 values": entry("Dense", units=3, activation="glu"),
    "leaves nothing": entry("Cropping2D", cropping=[[2, 3], 0]),
    "2 numbers or pairs": entry("ZeroPadding2D", padding=[1, 2, 3]),
    "an array of more than": entry("UpSampling2D", size=HUGE, interpolation="bilinear"),
    '"interpolation": "bicubic"': entry("UpSampling2D", interpolation="bicubic"),
    "each axis of its input once": entry("Permute", dims=[1, 1, 7]),
    "takes samples with 1 axes": entry("RepeatVector", n=2),
    "takes two inputs": entry("Dot", axes=1),
    "names axis 3 twice": entry("LayerNormalization", axis=[3, -1]),
    "along axis 0": entry("UnitNormalization", axis=0),
    "into 32 groups": entry("GroupNormalization"),
    "misplaces its scale": entry("RMSNormalization", axis=1),
    "has no statistics": entry("Normalization"),
    'has no "variance"': entry("Normalization", mean=1),
    '0 or more for each "mean"': entry("Normalization", mean=1, variance=-1),
    "no more axes than": entry("Normalization", mean=[[1]], variance=[[1]]),
    "values in the shape (2": entry("Normalization", mean=[1, 2], variance=[1, 2]),
    "as long as those beside it": entry("Rescaling", scale=[[1], [1, 2]]),
    "values in the shape (3, 1, 1, 1)": entry("Rescaling", scale=[[[[1]]]] * 3),
    '"noise_shape" that does not fit': entry("Dropout", rate=0.5, noise_shape=[None, 6]),
    "from 0 to 1": entry("GaussianNoise", stddev=2),
}


@pytest.mark.parametrize("said", REFUSED)
def test_what_cannot_be_computed_is_refused(space, random, said):
    assert said in space.failure(job_for(space, random, [5, 4, 6], REFUSED[said]), status=2)
