"""A model that the trainer and Keras must train alike. Choose Keras's back end before importing."""

from dataclasses import dataclass, field

import h5py
import keras
import numpy as np
from keras import layers, optimizers

BATCH = 16
ROWS = 5 * BATCH
RAGGED_ROWS = 40  # leaves a short last batch
TRAIN = {"files": "train.h5", "batch_size": BATCH, "shuffle": False}


@dataclass
class Case:
    """`inputs` and `targets` are nests of keys of `data`. The job is unshuffled."""

    model: keras.Model
    data: dict
    inputs: object = "x"
    targets: object = "y"
    job: dict = field(default_factory=dict)  # further keys
    fit: dict = field(default_factory=dict)  # what says the same to Keras's `fit`
    epochs: int = 1  # with several, each is validated too

    def held_out(self):
        return {name: values[::-1][:20] for name, values in self.data.items()}

    def pick(self, data):
        """JAX has no int64, and its newer releases warn of one."""
        data = {name: x.astype("int32") if x.dtype == "int64" else x for name, x in data.items()}
        return keras.tree.map_structure(data.get, (self.inputs, self.targets))

    def write_files(self, folder):
        """Returns the job that reads them."""
        for name, data in (("train.h5", self.data), ("test.h5", self.held_out())):
            with h5py.File(folder / name, "w") as file:
                file.update(data)
        self.model.save(folder / "start.keras")
        job = {"train": TRAIN, "model": "start.keras", "epochs": self.epochs}
        if self.epochs > 1:
            job["validation"] = {"files": "test.h5"}
        return job | {"inputs": self.inputs, "targets": self.targets} | self.job

    def fit_in_keras(self):
        """Returns the history."""
        options = {"batch_size": BATCH, "epochs": self.epochs, "shuffle": False} | self.fit
        if self.epochs > 1:
            options["validation_data"] = self.pick(self.held_out())
        return self.model.fit(*self.pick(self.data), verbose=0, **options).history

    def predictions_of(self, model):
        """For test.h5, by the outputs' names."""
        outputs = model.predict(self.pick(self.held_out())[0], verbose=0)
        if isinstance(outputs, dict):
            return outputs
        names = (
            [model.layers[-1].name] if isinstance(model, keras.Sequential) else model.output_names
        )
        return dict(zip(names, keras.tree.flatten(outputs), strict=True))


# A larger epsilon keeps these from blowing up the rounding in a gradient that is nearly zero.
def adam(kind=optimizers.Adam, learning_rate=0.01, **options):
    return kind(learning_rate, beta_1=0.8, beta_2=0.99, epsilon=1e-4, **options)


def rmsprop(learning_rate=0.003, **options):
    return optimizers.RMSprop(learning_rate, rho=0.8, epsilon=1e-5, **options)


def normal(random, *shape):
    return random.normal(size=shape).astype("float32")


def flat_join(tensors):
    return layers.Concatenate()([layers.Flatten()(x) for x in tensors])


def unsettle(model, random):
    """Moves the weights off their first zeros and ones, where a mix-up would not show."""
    model.set_weights([w + random.uniform(0.05, 0.2, w.shape) for w in model.get_weights()])


def side_by_side(random, shape, *branches):
    """Tries many layers in one case. Each branch is a function of a tensor with samples of `shape`.

    Weights come before the branches and after, so a wrong gradient shows, as does a wrong place.
    """
    x = keras.Input(shape)
    mixed = layers.Dense(shape[-1])(x)
    ends = keras.tree.flatten([branch(mixed) for branch in branches])
    model = keras.Model(x, layers.Dense(2)(flat_join(ends)))
    for weight in model.trainable_weights:
        if np.ptp(values := weight.numpy()) == 0:
            weight.assign(values + random.uniform(0.05, 0.2, weight.shape))
    model.compile(optimizers.SGD(0.02, momentum=0.5), "log_cosh")
    data = {"x": normal(random, RAGGED_ROWS, *shape), "y": normal(random, RAGGED_ROWS, 2)}
    return Case(model, data)


def by_name(*makers):
    """A table of cases. Each is a function of a NumPy generator that returns a Case."""
    return {make.__name__: make for make in makers}


def assert_same_variables(ours, theirs):
    for our, their in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(our.numpy(), their.numpy(), 1e-4, 2e-5, err_msg=their.path)


def assert_parity(space, case, keep=None):
    """Trains a compiled model both ways. `keep` gets what Keras made of it."""
    model, job = case.model, case.write_files(space.path)
    report = space.train(job)
    expected = case.fit_in_keras()
    if keep:
        keep(space.path, case, job, expected)
    history = space.history()
    assert history == report["history"]
    assert history.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(history[name], values, 1e-4, 1e-6, err_msg=name)

    ours = keras.saving.load_model(space.output / "model.keras")
    assert_same_variables(ours.weights, model.weights)
    assert_same_variables(ours.optimizer.variables, model.optimizer.variables)
    assert report["parameters"] == model.count_params()

    predicted = space.predict(job, "--on", space.path / "test.h5")
    for name, values in case.predictions_of(ours).items():
        np.testing.assert_allclose(predicted[name], values, 1e-4, 1e-5, err_msg=name)
    return report
