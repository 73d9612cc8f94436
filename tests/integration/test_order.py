"""Which rows make which batch."""

import numpy as np
import pytest

import stoker
from tests.support.files import check_epoch, digests, values, write

ROWS = 6001
# Under these keys the 48 MB of "x" get each plan.
PLANS = {
    "global, row by row": {"shuffle": "global", "memory": "64MiB"},
    "global, cached": {},
    "pooled": {"shuffle": "pooled", "memory": "90MiB"},
    "unshuffled": {"shuffle": False, "memory": "90MiB"},
}


@pytest.fixture(scope="module")
def data():
    return {"x": values((ROWS, 500, 4)), "y": np.arange(ROWS)}


@pytest.fixture(scope="module")
def path(tmp_path_factory, data):
    x = (data["x"], {"chunks": (3, 500, 4), "compression": 1, "shuffle": True})
    return write(tmp_path_factory.mktemp("order") / "data.h5", {**data, "x": x})


@pytest.mark.parametrize("plan", PLANS)
def test_every_row_arrives_once_an_epoch_with_fields_aligned(path, data, plan):
    with stoker.Loader(path, batch_size=100, **PLANS[plan]) as loader:
        assert plan in repr(loader)
        first, second = check_epoch(loader, data), check_epoch(loader, data)
    if plan == "unshuffled":
        assert first == second == list(range(ROWS))
    else:
        assert first != second
        assert abs(np.corrcoef(first, range(ROWS))[0, 1]) < 0.15


@pytest.mark.parametrize("plan", PLANS)
def test_batches_are_the_same_whatever_the_workers_and_prefetch(path, plan):
    keys = {"batch_size": 50, **PLANS[plan]}
    if plan == "global, row by row":
        keys["memory"] = "80MiB"
    runs = []
    for workers, prefetch in [
        (1, 1),
        (2, "auto"),
        (3 if plan != "global, cached" else 5, 7),
        (0, 0),
    ]:
        with stoker.Loader(path, workers=workers, prefetch=prefetch, **keys) as loader:
            assert len(loader.stats()["workers"]) == max(workers, 1)
            runs.append(digests(loader, 150))
    assert all(run == runs[0] for run in runs)


def test_contiguous_batches_are_the_same_with_1_2_and_5_workers(tmp_path, data):
    path = write(tmp_path / "plain.h5", data)
    runs = []
    for workers in (1, 2, 5):
        with stoker.Loader(path, workers=workers) as loader:
            assert len(loader.stats()["workers"]) == workers
            runs.append(digests(loader, 400))
    assert runs[0] == runs[1] == runs[2]


@pytest.mark.parametrize("plan", PLANS)
def test_any_batch_can_be_reached_at_once(path, plan):
    with stoker.Loader(path, batch_size=100, **PLANS[plan]) as loader:
        straight = digests(loader, 183)
        for number in np.random.default_rng(0).integers(0, 180, 12).tolist():
            loader.load_state_dict({**loader.state_dict(), "next_batch": number})
            assert digests(loader, 3) == straight[number : number + 3]


@pytest.fixture
def ten_rows(tmp_path):
    return write(tmp_path / "ten.h5", {"y": np.arange(10)})


def rows_of(loader):
    return [batch["y"].tolist() for batch in loader]


def test_the_seed_fixes_the_order(ten_rows):
    orders = [rows_of(stoker.Loader(ten_rows, seed=seed)) for seed in (7, 7, 8)]
    assert orders[0] == orders[1] != orders[2]


def test_the_last_batch_is_short_unless_dropped(ten_rows):
    keys = {"batch_size": 4, "shuffle": False}
    assert rows_of(stoker.Loader(ten_rows, **keys)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert rows_of(stoker.Loader(ten_rows, drop_last=True, **keys)) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_an_epoch_of_steps_goes_on_where_the_last_stopped(ten_rows):
    loader = stoker.Loader(ten_rows, batch_size=4, shuffle=False, steps_per_epoch=2)
    assert len(loader) == 2
    assert rows_of(loader) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert rows_of(loader) == [[8, 9], [0, 1, 2, 3]]


def test_files_join_in_the_order_of_their_names(tmp_path):
    for name, first, rows in [("b", 3, 4), ("a", 0, 3), ("B", -2, 2), ("ab", 0, 0)]:
        write(tmp_path / f"{name}.h5", {"y": np.arange(first, first + rows)})
    loader = stoker.Loader(tmp_path / "*.h5", shuffle=False)
    assert rows_of(loader) == [list(range(-2, 7))]
    assert [name[-4] for name in loader.spec["files"]] == ["B", "a", "b", "b"]
