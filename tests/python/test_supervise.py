"""`supervise` of a function that returns an iterator. keras_cases.py has Sequences."""

import functools
import itertools
import os
import pickle
import random
from collections import namedtuple

import h5py
import numpy as np
import pytest

import stoker
from tests.python.conftest import ROWS
from tests.support.processes import is_alive, wait_until, worker_pids


def numbers(count=10):
    yield from range(count)


def noise():
    for _ in range(6):
        yield np.random.random(), random.random()


@pytest.fixture(scope="module", autouse=True)
def host():
    """While one is open, the libraries are imported once for all workers."""
    batches = stoker.supervise(numbers)
    list(batches)
    yield
    batches.close()


class Source:
    def __iter__(self):
        return numbers(3)

    __call__ = __iter__


@pytest.mark.parametrize(
    "function",
    [numbers, functools.partial(numbers, 0), lambda: [None, 0, (), None], Source, Source()],
    ids=["generator", "empty", "list", "class", "object"],
)
def test_each_loop_calls_the_function_again(function):
    batches = stoker.supervise(function)
    assert [list(batches) for _ in range(3)] == [list(function())] * 3


def test_one_worker_runs_all_loops_whatever_workers_says():
    batches = stoker.supervise(lambda: (os.getpid() for _ in range(9)), workers=4)
    assert [*batches, *batches] == worker_pids(batches) * 18
    assert batches.stats()["batches"] == 18


def test_batches_keep_their_structure_and_stay_right(path, data):
    Pair = namedtuple("Pair", "inputs label")
    buffer = np.empty((7, 16, 300), "f4")

    def read():
        for start in range(0, ROWS, 7):
            buffer[...] = file["x"][start : start + 7][..., None]
            yield Pair({"x": buffer}, f"from {start}")

    with h5py.File(path) as file:
        batches = list(stoker.supervise(read))
    assert {type(batch) for batch in batches} == {Pair}
    assert [batch.label for batch in batches] == [f"from {start}" for start in range(0, ROWS, 7)]
    np.testing.assert_array_equal(
        np.concatenate([batch.inputs["x"] for batch in batches]),
        np.repeat(data["x"][..., None], 300, 2),
    )


def test_loops_that_are_endless_or_left_early_keep_their_own_places():
    batches = stoker.supervise(itertools.count)
    first, second = iter(batches), iter(batches)
    assert list(itertools.islice(first, 100)) == list(range(100))
    for count in range(1, 20):
        assert list(itertools.islice(batches, count)) == list(range(count))
    del batches
    assert [(next(first), next(second)) for _ in range(9)] == [(100 + n, n) for n in range(9)]


def test_a_loop_that_was_left_is_closed_in_the_worker(tmp_path):
    def careful():
        try:
            yield from itertools.count()
        finally:
            (tmp_path / "closed").touch()

    batches = stoker.supervise(careful)
    assert [next(iter(batches)) for _ in range(2)] == [0, 0]
    assert (tmp_path / "closed").exists()


def test_each_loop_sees_the_functions_objects_as_they_then_are():
    values = np.arange(100_000)
    batches = stoker.supervise(lambda: iter(values[:3]))
    assert list(batches) == [0, 1, 2]
    values[1] = 7
    assert list(batches) == [0, 7, 2]


def test_an_exception_comes_after_the_batches_before_it():
    def failing():
        yield from range(3)
        raise KeyError("the fourth")

    batches = stoker.supervise(failing)
    for _ in range(2):
        loop = iter(batches)
        assert list(itertools.islice(loop, 3)) == [0, 1, 2]
        with pytest.raises(KeyError, match=r"(?s)the fourth.*for its batch 3.*in failing"):
            next(loop)
        assert list(loop) == []
    assert batches.stats()["restarts"] == 0


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "for its batch 0"),
        (lambda: None, stoker.SpecError, "<lambda> must return an iterator, not NoneType"),
        (lambda: next(iter(())), stoker.Error, "StopIteration"),
        (lambda size: [size], TypeError, "missing 1 required"),
        (lambda: [numbers()], TypeError, "(?s)generator.*as the batch was sent back"),
    ],
)
def test_a_function_that_gives_no_batch_is_an_error(function, kind, words):
    with pytest.raises(kind, match=words):
        list(stoker.supervise(function))


def test_noise_follows_the_programs_seed_and_differs_between_loops_and_functions():
    def loops(seed):
        np.random.seed(seed)
        one, other = stoker.supervise(noise), stoker.supervise(noise)
        return [*one, *one, *other]

    drawn = loops(0)
    assert loops(0) == drawn
    assert len(np.unique(drawn + loops(1))) == 2 * 18 * 2


def test_a_held_generator_goes_on_as_it_would_have():
    def make_function():
        rng = np.random.default_rng(0)
        return lambda: (rng.random() for _ in range(5))

    batches, plain = stoker.supervise(make_function()), make_function()
    assert [*batches, *batches] == [*plain(), *plain()]


def test_a_held_generator_does_not_start_again_when_the_function_changes():
    rng, settings = np.random.default_rng(0), {}
    batches = stoker.supervise(lambda: (rng.random() for _ in range(settings["count"])))
    drawn = [value for settings["count"] in (3, 4, 3) for value in batches]
    assert len(set(drawn)) == 10


def test_closing_ends_the_worker_and_a_pickle_has_its_own():
    batches = stoker.supervise(numbers)
    loop = iter(batches)
    next(loop)
    (pid,), copy = worker_pids(batches), pickle.loads(pickle.dumps(batches))
    batches.close()
    wait_until(lambda: not is_alive(pid))
    with pytest.raises(stoker.Error, match="closed"):
        list(loop)
    assert list(copy) == list(range(10))


@pytest.mark.parametrize(
    ("source", "keys", "words"),
    [
        (numbers(), {}, "Give the function that makes it"),
        (iter([1]), {}, "Give the function that makes it"),
        ([1, 2], {}, "a list can't be supervised"),
        (Source, {"workers": -1}, '"workers"'),
        (Source, {"hang_timeout": "long"}, '"hang_timeout"'),
    ],
)
def test_what_cannot_be_supervised_is_refused(source, keys, words):
    with pytest.raises(stoker.SpecError, match=words):
        stoker.supervise(source, **keys)


def test_what_has_workers_is_refused(path):
    with stoker.Loader(path) as loader:
        for source in (loader, stoker.supervise(numbers)):
            with pytest.raises(stoker.SpecError, match="has supervised workers already"):
                stoker.supervise(source)
