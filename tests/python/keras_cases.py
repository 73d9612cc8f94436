"""loader.keras() and supervised Sequences. test_keras.py runs these once for each back end."""

import itertools
import json
import os
from collections import Counter

import h5py
import keras
import numpy as np
import pytest
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

import stoker
from tests.python.conftest import ROWS

FIELDS = {"x": "x", "y": {"dataset": "y", "dtype": "float32", "shape": [1]}}


class Tally(keras.layers.Layer):
    """Counts, inside the model, how often each row is trained on, and at which step."""

    def build(self):
        self.counts = self.add_weight((ROWS,), "zeros", trainable=False)
        self.steps = self.add_weight((ROWS,), "zeros", trainable=False)
        self.step = self.add_weight((), "zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            seen = keras.ops.sum(keras.ops.one_hot(keras.ops.cast(x[:, 0], "int32"), ROWS), 0)
            self.counts.assign(self.counts + seen)
            self.steps.assign(self.steps * (1 - seen) + seen * self.step)
            self.step.assign(self.step + 1)
        return x

    def compute_output_shape(self, shape):
        return shape


def fit(dataset, **options):
    """Returns each epoch's counts and steps, and the history."""
    tally = Tally()
    model = keras.Sequential([keras.Input((16,)), tally, keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    epochs = []
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: epochs.append(
            (tally.counts.numpy().copy(), tally.steps.numpy().copy())
        )
    )
    history = model.fit(
        dataset, callbacks=[note, *options.pop("callbacks", [])], verbose=0, **options
    )
    return epochs, history.history


def test_each_epoch_trains_on_each_row_once_in_the_streams_own_order(path):
    train = stoker.Loader(path, FIELDS, batch_size=20)
    epochs, history = fit(
        train.keras("x", "y"), validation_data=train.derive().keras("x", "y"), epochs=3
    )
    reference = stoker.Loader(path, batch_size=20)
    for epoch, (counts, steps) in enumerate(epochs, 1):
        assert (counts == epoch).all()
        assert all((steps[batch.indices] == batch.number).all() for batch in reference)
    assert history["val_loss"] == pytest.approx([history["loss"][0]] * 3, rel=1e-4)


@pytest.mark.parametrize("batch_size", [ROWS, 102, 68])
def test_an_epoch_may_be_no_longer_than_keras_probes(path, batch_size):
    epochs, _ = fit(stoker.Loader(path, FIELDS, batch_size=batch_size).keras("x", "y"), epochs=3)
    assert [set(counts) for counts, _ in epochs] == [{1}, {2}, {3}]


@pytest.mark.parametrize("whose", ["keras", "stoker"])
def test_epochs_of_fewer_steps_go_on_through_the_pass(path, whose):
    steps = {"steps_per_epoch": 4}
    loader = stoker.Loader(path, FIELDS, batch_size=17, **(steps if whose == "stoker" else {}))
    epochs, _ = fit(loader.keras("x", "y"), epochs=6, **(steps if whose == "keras" else {}))
    assert epochs[0][0].sum() == 4 * 17
    assert (epochs[2][0] == 1).all()
    assert (epochs[5][0] == 2).all()
    assert (epochs[5][1] - epochs[2][1] != 12).any()


def test_a_fit_after_early_stopping_gets_a_new_epoch(path):
    loader = stoker.Loader(path, FIELDS, batch_size=20)
    dataset, valid = loader.keras("x", "y"), loader.derive().keras("x", "y")
    stopper = keras.callbacks.EarlyStopping(patience=1, min_delta=1)
    first, _ = fit(dataset, validation_data=valid, epochs=9, callbacks=[stopper])
    second, _ = fit(dataset, epochs=1)
    assert len(first) == 2
    assert (second[0][0] == 1).all()
    assert (second[0][1] != first[0][1]).any()


@pytest.mark.parametrize("x", [["x", "y"], {"a": "x", "b": "y"}])
def test_several_inputs_and_outputs_score_as_arrays_do(path, data, x):
    a, b = keras.Input((16,), name="a"), keras.Input((1,), name="b")
    joined = keras.layers.Concatenate()([a, b])
    inputs = [a, b] if isinstance(x, list) else {"a": a, "b": b}
    model = keras.Model(inputs, [keras.layers.Dense(1)(joined) for _ in range(2)])
    model.compile("adam", ["mse", "mae"])
    loader = stoker.Loader(path, {**FIELDS, "w": {"dataset": "y", "scale": 0.01}})
    model.fit(loader.keras(x, ["y", "y"], "w"), verbose=0)

    y = data["y"][:, None].astype("f4")
    arrays = [data["x"], y] if isinstance(x, list) else {"a": data["x"], "b": y}
    ordered = loader.derive()
    assert model.evaluate(ordered.keras(x, ["y", "y"], "w"), verbose=0) == pytest.approx(
        model.evaluate(arrays, [y, y], sample_weight=0.01 * y[:, 0], verbose=0), rel=1e-4
    )
    for _ in range(2):
        np.testing.assert_allclose(
            model.predict(ordered.keras(x), verbose=0), model.predict(arrays, verbose=0), atol=1e-3
        )


def test_a_wrapper_that_indexes_gets_each_row_once_in_a_new_order(path):
    class Wrapper(keras.utils.PyDataset):
        inner = stoker.Loader(path, FIELDS, batch_size=20).keras("x", "y")
        num_batches = len(inner)
        on_epoch_end = inner.on_epoch_end

        def __getitem__(self, index):
            return self.inner[index]

    epochs, _ = fit(Wrapper(), epochs=2, shuffle=False)
    assert [set(counts) for counts, _ in epochs] == [{1}, {2}]
    assert (epochs[1][1] - epochs[0][1] != 11).any()


def test_predicting_in_a_shuffled_order_must_be_asked_for(path):
    with pytest.raises(stoker.SpecError, match="shuffled order"):
        stoker.Loader(path).keras("x")
    assert len(stoker.Loader(path, shuffle=True).keras("x")) == 7


def test_an_unknown_field_is_refused_at_once(path):
    with pytest.raises(stoker.SpecError, match=r'no field "z". Choose among "x", "y"'):
        stoker.Loader(path).keras("x", "z")


class Log(keras.layers.Layer):
    """Notes the first row of each batch that is trained on."""

    def build(self):
        self.rows = self.add_weight((64,), "zeros", trainable=False)
        self.step = self.add_weight((), "zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            place = keras.ops.one_hot(keras.ops.cast(self.step, "int32"), 64)
            self.rows.assign(self.rows + place * x[0, 0])
            self.step.assign(self.step + 1)
        return x

    def compute_output_shape(self, shape):
        return shape


@pytest.fixture(scope="module")
def logged_fit():
    """One model serves many runs, so it is compiled once."""
    log = Log()
    model = keras.Sequential([keras.Input((16,)), log, keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse")

    def run(dataset, **options):
        log.rows.assign(np.zeros(64))
        log.step.assign(0)
        model.fit(dataset, verbose=0, **options)
        return log.rows.numpy()[: int(log.step.numpy())].tolist()

    run.model = model
    return run


def open_four_steps(path):
    return stoker.Loader(path, FIELDS, batch_size=50, drop_last=True)


def first_rows(path, count):
    batches = itertools.chain.from_iterable(itertools.repeat(open_four_steps(path)))
    return [batch.indices[0] for batch in itertools.islice(batches, count)]


class StateSaver(keras.callbacks.Callback):
    def __init__(self, loader):
        super().__init__()
        self.loader, self.saved = loader, []

    def save(self, steps_done, epoch):
        self.saved.append((steps_done, epoch, json.loads(json.dumps(self.loader.state_dict()))))

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch, self.done = epoch, self.saved[-1][0] if self.saved else 0

    def on_train_batch_end(self, batch, logs=None):
        self.save(self.done + batch + 1, self.epoch)

    def on_epoch_end(self, epoch, logs=None):
        self.save(self.saved[-1][0], epoch + 1)


@pytest.mark.parametrize("steps", [None, 3])
def test_a_fit_resumed_from_any_step_equals_the_unbroken_one(path, logged_fit, steps):
    loader, options = open_four_steps(path), {"epochs": 3, "steps_per_epoch": steps}
    next(iter(loader))
    saver = StateSaver(loader)
    unbroken = logged_fit(loader.keras("x", "y"), callbacks=[saver], **options)
    assert unbroken == first_rows(path, 3 * (steps or 4))
    resumed = open_four_steps(path)
    for done, epoch, state in saver.saved:
        resumed.load_state_dict(state)
        next(iter(resumed))
        logged_fit.model.evaluate(resumed.keras("x", "y"), verbose=0)
        rest = logged_fit(resumed.keras("x", "y"), initial_epoch=epoch, **options)
        assert rest == unbroken[done:], (done, epoch)

    resumed.load_state_dict(saver.saved[0][2])
    assert logged_fit(resumed.keras("x", "y"), **options) == unbroken[1:]


def test_initial_epoch_is_that_epoch_of_the_stream(path, logged_fit, tmp_path):
    unbroken = first_rows(path, 12)
    dataset = open_four_steps(path).keras("x", "y")
    assert logged_fit(dataset, initial_epoch=1, epochs=3, validation_data=dataset) == unbroken[4:]

    backup = keras.callbacks.BackupAndRestore(tmp_path, delete_checkpoint=False)
    for epochs in (2, 3):  # the log is among the weights that it restores
        seen = logged_fit(open_four_steps(path).keras("x", "y"), epochs=epochs, callbacks=[backup])
    logged_fit.model._initial_epoch = None  # the callback leaves it set
    assert seen == unbroken


def test_scoring_the_training_data_first_leaves_fit_its_first_epoch(path, logged_fit):
    dataset = open_four_steps(path).keras("x", "y")
    logged_fit.model.evaluate(dataset, verbose=0)
    seen = logged_fit(dataset)
    seen += logged_fit(open_four_steps(path).keras("x", "y"), initial_epoch=1, epochs=2)
    assert seen == first_rows(path, 8)


def test_fits_with_epochs_of_other_lengths_go_on_from_each_other(path, logged_fit):
    dataset = open_four_steps(path).keras("x", "y")
    seen = logged_fit(dataset)
    seen += logged_fit(dataset, epochs=2, steps_per_epoch=7)
    seen += logged_fit(dataset, epochs=4, initial_epoch=2, steps_per_epoch=3)
    assert seen == first_rows(path, 24)


class Indexed(keras.utils.PyDataset):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.on_epoch_end = inner, inner.on_epoch_end

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index]


def test_a_wrapper_gets_initial_epoch_but_no_state_from_mid_epoch(path, logged_fit):
    loader = open_four_steps(path)
    wrapper = Indexed(loader.keras("x", "y"))
    assert logged_fit(wrapper, initial_epoch=1, epochs=3, shuffle=False) == first_rows(path, 12)[4:]
    state = {**loader.state_dict(), "next_batch": 2}
    loader.set_epoch(1)
    with pytest.raises(stoker.SpecError, match="no state can say"):
        logged_fit(wrapper, callbacks=[StateSaver(loader)])
    loader.load_state_dict(state)
    with pytest.raises(stoker.SpecError, match="from mid-epoch"):
        logged_fit(wrapper)


def test_predict_gives_the_rows_in_order_or_refuses(path, data):
    model = keras.Sequential([keras.Input((16,)), keras.layers.Identity()])
    shuffled = stoker.Loader(path, FIELDS)
    cut = shuffled.derive(steps_per_epoch=2)
    assert len(model.predict(cut.keras("x"), verbose=0)) == 64
    for source, words in [
        (shuffled.keras("x", "y"), "shuffled order"),
        (Indexed(shuffled.keras("x", "y")), "shuffled order"),
        (((batch["x"],) for batch in shuffled), "shuffled order"),
        (shuffled.derive(rows=[5, 2, 9]).derive().keras("x", "y"), 'Sort "rows"'),
        (cut.keras("x"), "middle of the rows"),
    ]:
        with pytest.raises(stoker.SpecError, match=words):
            model.predict(source, verbose=0)

    ordered = shuffled.derive()
    ordered.load_state_dict({**ordered.state_dict(), "next_batch": 3})
    np.testing.assert_array_equal(model.predict(ordered.keras("x"), verbose=0), data["x"])


def test_ragged_batches_may_differ_from_the_first_two(tmp_path):
    lengths = [4, 4, 4, 4, 7, 2, 3, 1]
    with h5py.File(tmp_path / "lists.h5", "w") as file:
        file["x"], file["offsets"] = np.ones((sum(lengths), 1), "f4"), np.cumsum([0, *lengths])
        file["y"] = np.float32(lengths)
    fields = {"x": {"offsets": "offsets", "ragged": True}, "y": "y"}
    steps = keras.Input((None, 1))
    model = keras.Model(steps, keras.ops.sum(steps, axis=1))
    model.compile(loss="mse")
    with stoker.Loader(tmp_path / "lists.h5", fields, batch_size=2, shuffle=False) as loader:
        assert model.evaluate(loader.keras("x", "y"), verbose=0) == 0
        assert model.predict(loader.keras("x"), verbose=0).ravel().tolist() == lengths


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
