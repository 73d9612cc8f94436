"""No state repeats or skips a batch."""

import itertools
import json
import pickle

import pytest

import stoker
from tests.python.released import make_states

STEPS = 7


def numbers_of(loader):
    return [batch.number for batch in loader]


def state_at(loader, next_batch):
    return {**loader.state_dict(), "next_batch": next_batch}


@pytest.mark.parametrize("saves_after_break", [False, True])
@pytest.mark.parametrize("is_pickled", [False, True])
def test_a_loop_that_names_its_epochs_resumes_from_every_step(path, saves_after_break, is_pickled):
    first, second = stoker.Loader(path), stoker.Loader(path)
    for epoch, steps in itertools.product(range(2), range(1, STEPS + 1)):
        first.set_epoch(epoch)
        for _ in itertools.islice(first, steps):
            state = first.state_dict()
        second.load_state_dict(first.state_dict() if saves_after_break else state)
        resumed = pickle.loads(pickle.dumps(second)) if is_pickled else second
        rest = []
        for later in range(epoch, 3):
            resumed.set_epoch(later)
            resumed.set_epoch(later)
            rest += numbers_of(resumed)
        assert rest == list(range(epoch * STEPS + steps, 3 * STEPS))


def test_a_loader_that_is_cycled_within_the_programs_epoch_resumes_from_every_step(path):
    def cycled(loader):
        loader.set_epoch(1)
        while True:
            yield from loader

    first, second = stoker.Loader(path), stoker.Loader(path)
    for batch in itertools.islice(cycled(first), 3 * STEPS):
        second.load_state_dict(first.state_dict())
        resumed = [batch.number for batch in itertools.islice(cycled(second), 2)]
        assert resumed == [batch.number + 1, batch.number + 2]


def test_an_epoch_that_a_state_had_finished_can_be_asked_for_afterwards(path):
    loader = stoker.Loader(path)
    loader.load_state_dict(state_at(loader, STEPS))
    for expected in ([], list(range(STEPS))):
        loader.set_epoch(0)
        assert numbers_of(loader) == expected


@pytest.mark.parametrize("start", [0, 3, STEPS])
def test_a_peek_leaves_a_loaded_state_alone(path, start):
    loader = stoker.Loader(path)
    loader.load_state_dict(state := state_at(loader, start))
    peeks = [next(iter(loader)).number for _ in range(3)]
    assert peeks[0] == start
    assert len(set(peeks)) == 3  # so a program that trains on nothing but peeks gets on
    assert loader.state_dict() == state | {"peeks": 3}

    put_aside = iter(loader)
    next(put_aside)
    assert numbers_of(loader) == list(range(start, start - start % STEPS + STEPS))


def peek_in_two_lines(loader):
    batches = iter(loader)
    return next(batches)


def with_progress_bar(loader):
    yield from loader


@pytest.mark.parametrize("names_epoch", [False, True])
@pytest.mark.parametrize("start", [3, STEPS])
@pytest.mark.parametrize(
    "peek",
    [
        lambda loader: next(iter(loader)),
        peek_in_two_lines,
        lambda loader: [peek_in_two_lines(loader) for _ in range(2)],
        lambda loader: next(enumerate(loader)),
        lambda loader: iter(loader).__next__(),
        lambda loader: next(iter(with_progress_bar(loader))),
    ],
)
def test_a_peek_however_spelt_loses_and_repeats_nothing(path, peek, start, names_epoch):
    loader = stoker.Loader(path)
    loader.load_state_dict(state_at(loader, start))
    peek(loader)
    if names_epoch:
        loader.set_epoch(start // STEPS)
    assert numbers_of(loader) == list(range(start, start - start % STEPS + STEPS))


def test_a_peek_has_a_batch_though_the_epoch_has_none_left(path):
    loader = stoker.Loader(path)
    loader.load_state_dict(state_at(loader, STEPS))
    loader.set_epoch(0)
    assert (next(iter(loader)).number, numbers_of(loader)) == (STEPS, [])


@pytest.mark.parametrize("take", [lambda loader: next(iter(loader)), peek_in_two_lines])
def test_a_program_that_trains_on_peeks_gets_on_across_its_restarts(path, take):
    state, seen = None, []
    for _ in range(4):
        loader = stoker.Loader(path)
        if state:
            loader.load_state_dict(state)
        seen += [take(loader).number for _ in range(3)]
        state = json.loads(json.dumps(loader.state_dict()))
    assert seen == sorted(set(seen))


@pytest.mark.parametrize("start", [3, STEPS - 1])
def test_a_loop_that_is_driven_by_next_goes_on_from_a_state(path, start):
    loader, seen = stoker.Loader(path), []
    loader.load_state_dict(state_at(loader, start))
    batches = iter(loader)
    while len(seen) < 2 * STEPS:
        try:
            seen.append(next(batches).number)
        except StopIteration:
            batches = iter(loader)
            seen.append(next(batches).number)
    assert seen == list(range(start, start + 2 * STEPS))


def test_a_peek_leaves_set_epoch_and_a_running_loop_alone(path):
    loader = stoker.Loader(path)
    loader.set_epoch(2)
    next(iter(loader))
    for number, batch in enumerate(loader, 2 * STEPS):
        next(iter(loader))
        assert (batch.number, loader.state_dict()["next_batch"]) == (number, number + 1)
    assert numbers_of(loader)[0] == 3 * STEPS


@pytest.mark.parametrize("epoch", [None, 0, 1])
def test_a_state_from_after_a_peek_goes_on_as_its_loader_does(path, epoch):
    loaders = [stoker.Loader(path), stoker.Loader(path)]
    next(iter(loaders[0]))
    loaders[1].load_state_dict(json.loads(json.dumps(loaders[0].state_dict())))
    next(iter(loaders[1]))  # the same script peeks again
    for loader in loaders:
        if epoch is not None:
            loader.set_epoch(epoch)
        first = STEPS * (1 if epoch is None else epoch)
        assert numbers_of(loader) == list(range(first, first + STEPS))


def test_the_states_of_release_6398c4e_resume(tmp_path):
    path = make_states.write_data(tmp_path / "data.h5")
    for saved in json.loads(make_states.STATES.read_text()):
        loader = make_states.open_stream(path, saved["stream"])
        loader.load_state_dict(saved["state"])
        assert make_states.next_rows(loader) == saved["next_rows"], saved["stream"]
