"""The trainer draws other numbers than Keras, so the distributions are compared."""

import keras
import numpy as np
import pytest
from keras import layers

from tests.support.parity import TRAIN

SHAPE = (3, 2, 4000)
JOB = {"train": TRAIN, "model": "start.keras", "inputs": "x", "targets": "y"}


def save_probe(space, layer, x):
    """After one step of SGD from zeros, the last kernel is the mean of what `layer` gave."""
    probe = layers.Dense(1, use_bias=False, kernel_initializer="zeros", name="sum")
    model = keras.Sequential([keras.Input(x.shape[1:]), layer, layers.Flatten(), probe])
    model.compile(keras.optimizers.SGD(1.0), "mae")
    model.save(space.path / "start.keras")
    space.write_data("train.h5", x=x, y=np.full(len(x), 1e9))


def probed(space, **keys):
    space.train(JOB | keys, "--overwrite")
    return keras.saving.load_model(space.output / "model.keras").get_weights()[0].ravel()


def shared_axes(values):
    return [axis for axis in range(values.ndim) if not np.ptp(values, axis).any()]


@pytest.mark.parametrize(
    ("make_layer", "shape"),
    [
        (lambda: layers.Dropout(0.3), SHAPE),
        (lambda: layers.Dropout(0.3, noise_shape=(None, 1, None, 4000)), SHAPE),
        (lambda: layers.Dropout(0.3, noise_shape=(1, None, 1, None)), SHAPE),
        (lambda: layers.Dropout(0.3, noise_shape=(2, 4000)), SHAPE),
        (lambda: layers.SpatialDropout2D(0.3), SHAPE),
        (lambda: layers.SpatialDropout2D(0.3, "channels_first"), SHAPE[::-1]),
        (lambda: layers.SpatialDropout3D(0.3), (2, *SHAPE)),
        (lambda: layers.AlphaDropout(0.2), SHAPE),
        (lambda: layers.AlphaDropout(0.4, noise_shape=(None, None, 1, None)), SHAPE),
        (lambda: layers.GaussianDropout(0.3), SHAPE),
        (lambda: layers.GaussianNoise(0.7), SHAPE),
    ],
)
def test_values_are_distributed_as_in_keras(space, random, make_layer, shape):
    layer, x = make_layer(), np.full((1, *shape), 1.5, "float32")
    save_probe(space, layer, x)
    ours = probed(space).reshape(shape)
    theirs = keras.ops.convert_to_numpy(layer(x, training=True))[0]
    assert shared_axes(ours) == shared_axes(theirs)
    if len(levels := np.unique(theirs)) == 2:
        np.testing.assert_allclose(np.unique(ours), levels, 1e-6)
        assert np.mean(ours == ours.min()) == pytest.approx(layer.rate, abs=0.04)
    else:
        shares = [0.02, 0.16, 0.5, 0.84, 0.98]
        np.testing.assert_allclose(np.quantile(ours, shares), np.quantile(theirs, shares), 0, 0.08)
        assert abs(np.corrcoef(ours.ravel()[1:], ours.ravel()[:-1])[0, 1]) < 0.04

    # Outside training the layer is idle, and the kernel sums the input.
    predicted = space.predict(JOB, "--on", space.path / "train.h5")["sum"]
    assert predicted.item() == pytest.approx(1.5 * ours.sum(dtype="float64"), rel=1e-3)


@pytest.mark.parametrize(("batch", "levels"), [(None, 3), (1, 2)])
def test_a_noise_shape_tells_whether_samples_share_a_mask(space, batch, levels):
    save_probe(space, layers.Dropout(0.5, noise_shape=(batch, None)), np.ones((2, 300)))
    assert len(np.unique(probed(space))) == levels


def test_each_seed_and_step_has_its_own_mask(space):
    save_probe(space, layers.Dropout(0.3), np.ones((1, 300)))
    assert (probed(space) != probed(space, seed=1)).any()
    assert len(np.unique(probed(space, epochs=2))) == 3  # dropped twice, once or never
    assert '"seed" has changed' in space.failure(JOB | {"seed": 1}, "--resume", status=2)
