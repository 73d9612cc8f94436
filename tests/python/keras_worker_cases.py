"""Keras with supervised Sequences and `map`. test_keras.py runs these once for each back end."""

import itertools
import os
from collections import Counter

import h5py
import keras
import numpy as np
import pytest
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

import stoker
from tests.python.conftest import ROWS
from tests.python.keras_cases import FIELDS, fit


@pytest.mark.parametrize("shape", [(-1, 3), (-1, 1, 3)])
def test_what_map_makes_of_ragged_rows_may_differ_from_the_first_two(tmp_path, host, shape):
    lengths = [4, 4, 4, 4, 7, 2, 3, 1]
    with h5py.File(tmp_path / "lists.h5", "w") as file:
        file["x"], file["offsets"] = np.ones((sum(lengths), 1), "f4"), np.cumsum([0, *lengths])

    def widen(sample, rng):
        return {"x": np.tile(sample["x"], (2, 3)).reshape(shape), "y": 6.0 * len(sample["x"])}

    steps = keras.Input((None, *shape[1:]))
    model = keras.Model(steps, keras.ops.sum(steps, axis=tuple(range(1, 1 + len(shape)))))
    model.compile(loss="mse")
    fields = {"x": {"offsets": "offsets", "ragged": True}}
    keys = {"batch_size": 2, "shuffle": False, "workers": 1}
    with stoker.Loader(tmp_path / "lists.h5", fields, map=widen, **keys) as loader:
        assert model.evaluate(loader.keras("x", "y"), verbose=0) == 0


def test_fit_gets_what_map_makes_in_each_epoch(path, host):
    def halve(sample, rng):
        return {"half": sample["x"] // 2, "y": sample["y"]}

    with stoker.Loader(path, FIELDS, batch_size=29, map=halve, workers=2) as loader:
        epochs, _ = fit(loader.keras("half", "y"), epochs=2)
    np.testing.assert_array_equal(epochs[1][0], 2 * np.bincount(np.arange(ROWS) // 2, None, ROWS))


X = np.random.default_rng(0).normal(size=(48, 3)).astype("f4")
Y = (X[:, :1] > 0).astype("f4")


class Slices(keras.utils.Sequence):
    def __init__(self, **options):
        super().__init__(**options)
        self.order = np.arange(len(X))

    def __len__(self):
        return 12

    def rows(self, index):
        return self.order[4 * index : 4 * index + 4]

    def __getitem__(self, index):
        return X[self.rows(index)], Y[self.rows(index)]


class Reshuffled(Slices):
    def on_epoch_end(self):
        np.random.shuffle(self.order)


class WithoutSuper(Reshuffled):
    def __init__(self):
        self.order = np.arange(len(X))


class Endless(keras.utils.PyDataset):
    num_batches = None

    def __getitem__(self, index):
        rows = np.random.default_rng(index).integers(len(X), size=4)
        return X[rows], Y[rows]


class InBackEnd(Slices):
    def __init__(self):
        super().__init__()
        self.layer = keras.layers.ReLU()

    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return keras.ops.negative(self.layer(x)), keras.ops.convert_to_tensor(y)


@pytest.fixture(scope="module")
def host():
    """While one is open, Keras is imported once for all workers."""
    sequence = stoker.supervise(Slices(), 1)
    sequence[0]
    yield
    sequence.close()


@pytest.fixture(scope="module")
def model():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.SGD(0.5), "binary_crossentropy")
    return model


def trained(model, train, **options):
    """The weights and the losses, which depend on the order of the batches."""
    model.set_weights([np.full_like(weights, 0.1) for weights in model.get_weights()])
    np.random.seed(0)
    history = model.fit(train, epochs=3, verbose=0, **options).history
    return [weights.tolist() for weights in model.get_weights()], history


@pytest.mark.filterwarnings("ignore:Your `PyDataset` class should call")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Slices, {}),
        (Reshuffled, {}),
        (Reshuffled, {"shuffle": False}),
        (Slices, {"steps_per_epoch": 6}),  # TensorFlow's prefetching would race with a shuffle
        (Reshuffled, {"class_weight": {0: 1.0, 1: 3.0}}),
        (WithoutSuper, {}),
        (Endless, {"steps_per_epoch": 5, "shuffle": False}),
        (InBackEnd, {}),
    ],
)
def test_fit_on_a_supervised_sequence_ends_with_the_same_weights(host, model, kind, options):
    supervised = stoker.supervise(kind(), 2)
    assert trained(model, supervised, **options) == trained(model, kind(), **options)


def test_a_sequence_may_have_asked_for_keras_workers(host, model):
    supervised = stoker.supervise(Reshuffled(workers=4, use_multiprocessing=True), 2)
    assert (supervised.workers, supervised.use_multiprocessing) == (1, False)
    assert trained(model, supervised) == trained(model, Reshuffled())


def test_validation_and_predictions_are_the_plain_ones(host, model, tmp_path):
    class InFile(Slices):
        def __init__(self, file):
            super().__init__()
            self.file, self.x = file, file["x"]

        def __getitem__(self, index):
            return self.x[self.rows(index)], self.file["y"][self.rows(index)]

    with h5py.File(tmp_path / "open.h5", "w") as file:
        file["x"], file["y"] = X, Y
        train, valid = stoker.supervise(Reshuffled()), stoker.supervise(InFile(file), 2)
        assert trained(model, train, validation_data=valid) == trained(
            model, Reshuffled(), validation_data=Slices()
        )
        assert model.evaluate(valid, verbose=0) == model.evaluate(Slices(), verbose=0)
        np.testing.assert_array_equal(
            model.predict(valid, verbose=0), model.predict(X, batch_size=4, verbose=0)
        )


def test_workers_read_ahead_in_the_order_that_keras_has_shuffled(host, model, tmp_path):
    class Logged(Slices):
        epoch = 0

        def on_epoch_begin(self):
            self.epoch += 1

        def __getitem__(self, index):
            with open(tmp_path / "made", "a") as log:
                print(self.epoch, index, file=log)
            return super().__getitem__(index)

    supervised, ahead = stoker.supervise(Logged(), 2), []

    def note(adapter, batch):
        ahead.append(len(supervised._errands))
        return batch

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PyDatasetAdapter, "_standardize_batch", note)
        trained(model, supervised)
    made = Counter((tmp_path / "made").read_text().splitlines())
    last = supervised.epoch
    assert [made[f"{last} {index}"] for index in range(12)] == [1] * 12
    assert [count > 0 for count in ahead[-12:]] == [True] * 11 + [False]


def test_fit_takes_the_iterator_of_a_supervised_function(host, model):
    def batches():
        return (Endless()[index] for index in itertools.count())

    options = {"steps_per_epoch": 5, "shuffle": False}
    supervised = iter(stoker.supervise(batches))
    assert trained(model, supervised, **options) == trained(model, batches(), **options)


def test_random_layers_draw_anew_for_each_batch_whatever_the_workers(host):
    class Noisy(Slices):
        def __init__(self):
            super().__init__()
            self.layers = [keras.layers.GaussianNoise(1.0, seed=seed) for seed in (1, None)]

        def __getitem__(self, index):
            drawn = [layer(np.zeros((1, 2), "f4"), training=True) for layer in self.layers]
            drawn.append(keras.random.normal((1, 2)))
            return [tuple(keras.ops.convert_to_numpy(each)[0].tolist()) for each in drawn]

    source = Noisy()
    one, two = (stoker.supervise(source, workers) for workers in (1, 2))
    drawn = [*one, *one]
    assert len({each for batch in drawn for each in batch}) == 3 * 24
    assert [*two, *two] == drawn


# The rest never reaches the back end.
on_one_back_end = pytest.mark.skipif(keras.backend.backend() != "jax", reason="run with JAX")


@on_one_back_end
def test_a_sequences_noise_follows_the_seed_the_epoch_and_the_index(host):
    class Noisy(Slices):
        rng = np.random.default_rng(0)

        def __getitem__(self, index):
            return np.random.random(), self.rng.random()

    def two_epochs(seed, workers):
        np.random.seed(seed)
        supervised = stoker.supervise(Noisy(), workers)
        backwards = [supervised[index] for index in range(11, -1, -1)]
        supervised.on_epoch_end()
        return backwards[::-1] + list(supervised)

    drawn = two_epochs(0, 1)
    assert len(np.unique(drawn)) == 2 * 24
    assert two_epochs(0, 2) == drawn != two_epochs(1, 2)


@on_one_back_end
def test_changes_to_a_sequence_reach_the_workers(host):
    class Cached(Slices):
        level, cache = 0, None

        def raise_level(self):
            self.level += 1

        def on_epoch_end(self):
            self.cache = None

        def __getitem__(self, index):
            if index >= len(self):
                raise IndexError("no such batch")
            self.cache = self.cache or np.random.random()
            return self.level, self.cache

    source = Cached()
    source.on_epoch_end()
    supervised = stoker.supervise(source, 1)
    first = supervised[0]
    supervised.on_epoch_end()
    assert supervised[0][1] != first[1]
    supervised.level = 5
    assert (source.level, supervised[1][0]) == (5, 5)
    supervised.raise_level()
    assert (supervised.level, supervised[2][0]) == (6, 6)
    with pytest.raises(IndexError, match=r"(?s)no such batch.*for index 12"):
        supervised[12]
    assert supervised[3][0] == 6
    with pytest.raises(stoker.SpecError, match="already"):
        stoker.supervise(supervised)


class Stateful(Slices):
    def __init__(self, next_index, **state):
        super().__init__()
        self.next_index = next_index
        vars(self).update(state)

    def __getitem__(self, index):
        rows = self.rows(self.next_index(self, index) % 12)
        return X[rows] + np.random.default_rng().normal(), rows


def by_number(self, index):
    self.pos = getattr(self, "pos", 0) + 1
    return self.pos - 1


def by_dict(self, index):
    self.state["pos"] += 1
    return self.state["pos"] - 1


def by_generator(self, index):
    self.it = self.it or (each for each in range(12))
    return next(self.it)


@on_one_back_end
@pytest.mark.parametrize(
    ("next_index", "state", "name"),
    [
        (by_number, {"pos": 0}, "pos"),
        (by_number, {}, "pos"),
        (by_dict, {"state": {"pos": 0}}, "state['pos']"),
        (by_generator, {"it": None}, "it"),
        (lambda self, _: next(self.it), {"it": iter(range(12))}, "it"),
        (lambda self, _: self.left.pop(0), {"left": list(range(12))}, "left"),
    ],
)
def test_a_cursor_is_refused_by_name(host, next_index, state, name):
    supervised = stoker.supervise(Stateful(next_index, **state), 2)
    for index in range(3):
        with pytest.raises(stoker.SpecError) as refusal:
            supervised[index]
        assert f"changes Stateful.{name}, and its next batch" in str(refusal.value)


@on_one_back_end
def test_a_cursor_may_be_looped_over_by_a_function(host):
    source = Stateful(by_number)
    batches = stoker.supervise(lambda: iter(source))
    assert np.concatenate([rows for _, rows in batches]).tolist() == list(range(48))


@on_one_back_end
def test_counters_caches_and_files_opened_late_are_no_cursors(host, path):
    def harmless(self, index):
        self.calls += 1
        self.pid, self.last = os.getpid(), index
        self.seen.append(index)
        if self.file is None:
            self.file, self.step = h5py.File(path), 1
        return self.cache.setdefault(index, int(self.file["y"][index])) * self.step

    source = Stateful(harmless, calls=0, seen=[], file=None, cache={}, step=0)
    supervised = stoker.supervise(source, 2)
    for _ in range(2):
        assert np.concatenate([rows for _, rows in supervised]).tolist() == list(range(48))
