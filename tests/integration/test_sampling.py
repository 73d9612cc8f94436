"""Choosing samples, against a short NumPy reference."""

import os
import pickle

import h5py
import numpy as np
import pytest

import stoker
from tests.support.files import digests, write

FILE_ROWS = [700, 5, 795]
ROWS = sum(FILE_ROWS)
PLANS = {
    "global, cached": {"shuffle": "global"},
    "global, row by row": {"shuffle": "global", "memory": "44MiB"},
    "pooled": {"shuffle": "pooled", "memory": "44MiB"},
    "unshuffled": {"shuffle": False, "memory": "44MiB"},
}
COLUMNS = [0, 3, -1]


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    x = np.arange(ROWS, dtype="f4")[:, None] + np.arange(5000, dtype="f4") * 2000
    x[random.choice(ROWS, 25), random.choice([1, 3], 25)] = np.nan
    station = np.repeat(random.integers(0, 9, ROWS), random.integers(1, 120, ROWS))[:ROWS]
    return {
        "x": x,
        "station": station,
        "name": station.astype("S"),
        "good": random.random(ROWS) < 0.97,
    }


@pytest.fixture(scope="module")
def files(tmp_path_factory, data):
    directory = tmp_path_factory.mktemp("sampling")
    for index, rows in enumerate(np.split(np.arange(ROWS), np.cumsum(FILE_ROWS)[:-1])):
        part = {name: array[rows] for name, array in data.items()}
        part["name"] = (
            (part["name"].astype(object), {"dtype": h5py.string_dtype()}) if index else part["name"]
        )
        part["x"] = (part["x"], {"chunks": (3, 5000), "compression": "lzf"} if index else {})
        write(directory / f"{index}.h5", part)
    return directory / "*.h5"


def in_split(count, ranges):
    place = np.arange(count)
    return np.any(
        [(int(a * count + 1e-9) <= place) & (place < int(b * count + 1e-9)) for a, b in ranges], 0
    )


def reference_rows(data, keys):
    """The rows after `rows` and an unseeded `split`."""
    rows = (
        np.flatnonzero(data["good"])
        if keys.get("rows") == "good"
        else np.array(keys.get("rows", range(ROWS)))
    )
    groups, ranges = data["station"][rows], keys.get("split", [[0, 1]])
    if keys.get("split_by") == "groups":
        in_order = np.array(list(dict.fromkeys(groups)))
        return rows[np.isin(groups, in_order[in_split(len(in_order), ranges)])]
    if keys.get("split_by") == "within_groups":
        parts = [rows[groups == group] for group in set(groups)]
        return np.sort(np.concatenate([part[in_split(len(part), ranges)] for part in parts]))
    return rows[in_split(len(rows), ranges)]


def reference_samples(data, keys, field):
    """Maps each sample's first row to its values."""
    rows = reference_rows(data, keys)
    window = {"length": 1, "stride": 1, "sampling_rate": 1, **keys.get("window", {})}
    steps = np.arange(window["length"]) * window["sampling_rate"]
    place = np.searchsorted(np.cumsum(FILE_ROWS), rows, "right")
    if "group" in keys:
        place = place * 100 + data["station"][rows]
    samples = {}
    for run in np.split(rows, np.flatnonzero((np.diff(rows) > 1) | (np.diff(place) != 0)) + 1):
        for first in run[: max(len(run) - steps[-1], 0) : window["stride"]]:
            x = data["x"][first + steps[slice(*field.get("steps", [None]))]][:, COLUMNS]
            if field["missing"] != "drop" or not np.isnan(x).any():
                x = np.nan_to_num(x, nan=-1) if field["missing"] == -1 else x
                samples[first] = x if "window" in keys else x[0]
    return samples


def random_keys(random):
    def pick(*options):
        return options[random.integers(len(options))]

    keys = {"batch_size": int(random.integers(1, 12)), "seed": int(random.integers(99))}
    keys |= pick({}, {"rows": "good"}, {"rows": sorted(random.choice(ROWS, 1400, False).tolist())})
    keys |= pick({}, {"split": [[0, 0.9]]}, {"split": [[0.05, 0.3], [0.35, 1]]})
    if group := pick(None, "station", "name"):
        keys |= {"group": group, "split_by": pick("rows", "groups", "within_groups")}
    field = {"columns": COLUMNS, "missing": pick("keep", "drop", -1)}
    if pick(False, True, True):
        keys["window"] = {
            "length": pick(2, 5),
            "stride": pick(1, 1, 3, 12),
            "sampling_rate": pick(1, 2),
        }
        field |= pick({}, {"steps": [1, 2]}, {"steps": [0, -1]})
    return keys, field


@pytest.mark.filterwarnings("ignore:.*(in chunks of|has rows of)")
@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("seed", range(int(os.environ.get("STOKER_TEST_SEEDS", 12))))
def test_random_keys_give_the_references_samples_once_across_ranks(files, data, plan, seed):
    random = np.random.default_rng([seed, list(PLANS).index(plan)])
    keys, field = random_keys(random)
    expected = reference_samples(data, keys, field)
    ranks = {"world_size": int(random.integers(1, 4)), "pad": bool(random.integers(2))}
    seen, lengths = [], set()
    for rank in range(ranks["world_size"]):
        with stoker.Loader(
            files, {"x": field}, rank=rank, **ranks, **keys, **PLANS[plan]
        ) as loader:
            lengths.add(len(loader))
            for batch in loader:
                np.testing.assert_array_equal(batch["x"], [expected[row] for row in batch.indices])
                seen += batch.indices[: len(batch.indices) - batch.padding].tolist()
    assert (seen if plan == "unshuffled" else sorted(seen)) == list(expected)
    assert len(lengths) == 1 or not ranks["pad"]


@pytest.mark.filterwarnings("ignore:.*(in chunks of|has rows of)")
@pytest.mark.parametrize("plan", PLANS)
def test_resuming_from_every_step_equals_the_unbroken_run(files, plan):
    keys = {"window": {"length": 3}, "rows": "good", "rank": 1, "world_size": 2, **PLANS[plan]}
    fields = {"x": {"columns": COLUMNS, "missing": "drop"}}
    unbroken, resumed = (stoker.Loader(files, fields, batch_size=40, **keys) for _ in range(2))
    assert plan in repr(unbroken)
    seen = digests(unbroken, 2 * len(unbroken) + 2)
    for step in range(2 * len(unbroken), 0, -1):
        resumed.load_state_dict({**unbroken.state_dict(), "next_batch": step})
        assert digests(resumed, 2) == seen[step : step + 2]


def rows_of(loader):
    return np.concatenate([batch.indices for batch in loader])


@pytest.mark.parametrize("split_by", ["rows", "groups", "within_groups"])
def test_seeded_folds_are_disjoint_and_complete(files, data, split_by):
    keys = {"group": "name", "split_by": split_by, "split_seed": 3, "rows": "good"}
    train = stoker.Loader(files, ["station"], split=[[0, 0.4], [0.6, 1]], **keys)
    valid = rows_of(train.derive(split=[0.4, 0.6]))
    assert sorted([*rows_of(train), *valid]) == np.flatnonzero(data["good"]).tolist()
    assert set(valid) != set(rows_of(train.derive(split=[0.4, 0.6], split_seed=4)))
    stations = data["station"]
    if split_by == "groups":
        assert not set(stations[valid]) & set(stations[rows_of(train)])
    elif split_by == "within_groups":
        sizes = np.bincount(stations[data["good"]])
        np.testing.assert_allclose(np.bincount(stations[valid]), 0.2 * sizes, atol=1)
    else:
        assert len(valid) == pytest.approx(0.2 * data["good"].sum(), abs=1)


@pytest.mark.filterwarnings("ignore:.*in chunks of")
@pytest.mark.parametrize("plan", ["global, cached", "global, row by row", "pooled"])
@pytest.mark.parametrize("sample_by", [{"balance": "name"}, {"weights": "station"}])
def test_sample_by_draws_in_proportion(files, data, plan, sample_by):
    loader = stoker.Loader(files, {"x": {"columns": [0]}}, sample_by=sample_by, **PLANS[plan])
    assert plan in repr(loader)
    passes = [list(loader) for _ in range(2)]
    assert all((batch["x"][:, 0] == batch.indices).all() for batch in passes[0])
    first, second = (np.concatenate([batch.indices for batch in batches]) for batches in passes)
    assert set(first) != set(second)
    stations = data["station"]
    sizes = np.bincount(stations)
    shares = (sizes > 0) * 1.0 if "balance" in sample_by else sizes * np.arange(len(sizes))
    np.testing.assert_allclose(np.bincount(stations[first]), ROWS * shares / shares.sum(), atol=5)
    assert rows_of(loader.derive()).tolist() == list(range(ROWS))


def test_a_derived_stream_keeps_rows_only_for_the_same_files(tmp_path):
    paths = [write(tmp_path / f"{name}.h5", {"y": np.arange(5)}) for name in "ab"]
    train = stoker.Loader(paths[0], rows=np.arange(5) % 2 == 0, split=[0, 0.5])
    assert rows_of(train.derive()).tolist() == [0, 2, 4]
    assert rows_of(train.derive(files=paths[1])).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"window": {"length": 900}}, "spans 900 rows, but the longest run .* has 795"),
        ({"split": [0, 0.0001]}, '"split" takes none of 1,500 rows'),
        ({"split": [[0, 0.5], [0.4, 1]]}, "ranges that don't overlap"),
        ({"split": [0, 70]}, "between 0 and 1"),
        ({"rows": []}, "chooses no row"),
        ({"rows": [1500]}, "lists row 1,500, but the data has 1,500"),
        ({"rows": [1, 1]}, "lists row 1 twice"),
        ({"rows": [True, False]}, "for 2 rows, but the data has 1,500"),
        ({"rows": "x"}, "needs one number for each row"),
        ({"group": "station", "split": [0, 0.5]}, 'say what is split: "split_by"'),
        ({"split_by": "groups"}, 'there is no "group"'),
        ({"window": {"length": 2}, "split": [0, 0.5], "split_seed": 1}, "would scatter the rows"),
        ({"sample_by": {"weights": {"dataset": "station", "offset": -1}}}, "has the weight -1"),
        ({"sample_by": {"weights": {"dataset": "station", "scale": 0}}}, "every weight .* is 0"),
        ({"sample_by": {"balance": "station"}, "shuffle": False}, "draws at random"),
    ],
)
def test_a_stream_with_no_sample_or_no_sense_says_why(files, keys, words):
    with pytest.raises(stoker.Error, match=words):
        stoker.Loader(files, ["station"], **keys)


def test_a_derived_stream_knows_the_same_files_by_any_name(tmp_path, monkeypatch):
    path = write(tmp_path / "a.h5", {"y": np.arange(5), "z": np.arange(5)})
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/soft.hdf").symlink_to(path)
    (tmp_path / "sub/hard.hdf").hardlink_to(path)
    write(tmp_path / "sub/a.h5", {"y": np.arange(5)})
    monkeypatch.chdir(tmp_path)
    train = stoker.Loader("a*.h5", ["y"], rows=[1, 3])
    for name in ["./a.h5", path, "?.h5", "sub/../a.h5", "sub/soft.hdf", "sub/hard.hdf"]:
        assert rows_of(train.derive(files=name)).tolist() == [1, 3], name
    assert rows_of(train.derive(path, ["z"]).derive()).tolist() == [1, 3]
    assert len(rows_of(train.derive(rows=None))) == 5

    write(tmp_path / "a+.h5", {"y": -np.arange(5)})  # the glob would now start with it
    monkeypatch.chdir("sub")
    assert next(iter(train.derive()))["y"].tolist() == [1, 3]
    other = train.derive(files="a*.h5")
    assert len(rows_of(other)) == len(rows_of(pickle.loads(pickle.dumps(other)))) == 5


def test_rows_that_may_or_may_not_apply_to_derived_files_must_be_said(tmp_path):
    good = {"y": np.arange(4), "good": np.arange(4) % 2}
    a, b, c = (write(tmp_path / f"{name}.h5", good) for name in "abc")
    listed = stoker.Loader([a, b], ["y"], rows=[1, 6])
    masked = stoker.Loader([a, b], ["y"], rows="good")
    for parent, files in [(listed, b), (listed, [b, a]), (masked, [a, b, c]), (masked, c)]:
        with pytest.raises(stoker.SpecError, match='Say its "rows", or null'):
            parent.derive(files=files)
    assert rows_of(masked.derive(files=b)).tolist() == [1, 3]
    assert rows_of(masked.derive(files=c, rows="good")).tolist() == [1, 3]
    assert len(rows_of(masked.derive(files=c, rows=None))) == 4
    assert len(rows_of(masked.derive(files=write(tmp_path / "d.h5", {"y": np.arange(4)})))) == 4
