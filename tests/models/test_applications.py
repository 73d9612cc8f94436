"""The nets of keras.applications, each at its smallest input. Most need `--all-applications`.

Among millions of ReLUs, rounding puts a few on the other side of 0, and each of those moves every
earlier gradient a little. Batch norm magnifies that from step to step. So these take one step:
what the forward pass gives must agree closely, and each weight's update within a share of itself.
"""

import keras
import numpy as np
import pytest
from keras import applications, layers

from tests.models.nets import silence
from tests.support.parity import BATCH, Case

ALWAYS = {
    "ResNet50": {},
    "MobileNetV2": {"alpha": 0.35},
    "EfficientNetB0": {},
}
ON_DEMAND = {
    "VGG16": {},
    "ResNet50V2": {},
    "DenseNet121": {},
    "InceptionV3": {"input_shape": (75, 75, 3)},
    "Xception": {"input_shape": (71, 71, 3)},
    "MobileNet": {"alpha": 0.25},
    "MobileNetV3Small": {},
    "NASNetMobile": {},
    "EfficientNetV2B0": {},
}

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def application(name, **options):
    options = {"weights": None, "classes": 3, "input_shape": (32, 32, 3)} | options
    return getattr(applications, name)(classifier_activation=None, **options)


def case_of(model, random):
    silence(model)
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0  # so that the statistics show the values at each depth
            # Fewer values near a ReLU's corner, and less to magnify.
            layer.beta.assign(random.uniform(0.5, 1.5, layer.beta.shape))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(1e-3), loss)
    takes_bytes = any(isinstance(layer, layers.Rescaling) for layer in model.layers)
    x = random.random((BATCH, *model.input_shape[1:]), "float32") * (255 if takes_bytes else 1)
    return Case(model, {"x": x, "y": random.integers(0, 3, BATCH)})


def size_of(values):
    return np.sqrt(np.mean(np.square(values, dtype="float64")))


def assert_same_updates(start, ours, theirs):
    updates = [size_of(their.numpy() - first) for first, their in zip(start, theirs, strict=True)]
    # A bias before a batch norm has no gradient but rounding's.
    noise = 1e-3 * np.median([u for u, w in zip(updates, theirs, strict=True) if w.trainable])
    for update, our, their in zip(updates, ours, theirs, strict=True):
        rounding = noise + np.finfo("float32").eps * size_of(their.numpy())
        share = 0.05 if their.trainable else 1e-4
        assert size_of(our.numpy() - their.numpy()) <= share * update + rounding, their.path


@pytest.mark.parametrize(
    "name", [*ALWAYS, *(pytest.param(name, marks=pytest.mark.on_demand) for name in ON_DEMAND)]
)
def test_a_step_changes_each_weight_as_in_keras(space, random, name):
    case = case_of(application(name, **(ALWAYS | ON_DEMAND)[name]), random)
    start, job = case.model.get_weights(), case.write_files(space.path)
    report = space.train(job)
    loss = case.fit_in_keras()["loss"]
    ours = keras.saving.load_model(space.output / "model.keras")
    assert report["history"]["loss"] == pytest.approx(loss, rel=1e-4)
    assert_same_updates(start, ours.weights, case.model.weights)

    predicted = space.predict(job, "--on", space.path / "test.h5")
    for output, logits in case.predictions_of(ours).items():
        assert size_of(predicted[output] - logits) <= 1e-4 * size_of(logits)


@pytest.mark.parametrize(
    ("name", "own_class"),
    [("ConvNeXtTiny", "LayerScale"), ("InceptionResNetV2", "CustomScaleLayer")],
)
@pytest.mark.on_demand
def test_one_with_a_class_of_its_own_is_refused_by_that_name(space, random, name, own_class):
    (space.path / "model.json").write_text(application(name, input_shape=(75, 75, 3)).to_json())
    job = {"train": {"files": "absent.h5"}, "model": "model.json", "inputs": "x", "targets": "y"}
    line = space.failure(job | {"loss": "sparse_categorical_crossentropy"}, status=2)
    assert own_class in line
    assert "Loader.keras()" in line
