"""loader.keras(). test_keras.py runs these once for each back end."""

import itertools
import json

import h5py
import keras
import numpy as np
import pytest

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
