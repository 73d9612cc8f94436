"""The lists that choose samples: rows from Python, splits, groups and classes."""

import array
import json
import pickle
import subprocess
import sys
import textwrap

import h5py
import numpy as np
import pandas as pd
import pytest

import stoker
from tests.support.files import write

ROWS = 150_000  # more than two blocks of a list
MANY = 6_000_000
MEMORY = 64 << 20


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("lists") / "data.h5", {"y": np.arange(ROWS, dtype="i4")})


@pytest.fixture(scope="module")
def long_path(tmp_path_factory):
    label = np.random.default_rng(0).integers(0, 5, MANY, "u1")
    datasets = {"label": label, "price": np.arange(MANY, dtype="f4")}
    return write(tmp_path_factory.mktemp("lists") / "long.h5", datasets)


def rows_of(loader):
    return np.concatenate([batch.indices for batch in loader])


def in_order(path, fields=None, **keys):
    return stoker.Loader(path, fields, shuffle=False, batch_size=1 << 16, **keys)


def mask_of(rows):
    return np.isin(np.arange(ROWS), rows)


FORMS = {
    "array": lambda rows: rows,
    "narrow and swapped": lambda rows: rows.astype(">i4"),
    "backwards": lambda rows: rows[::-1],
    "floats": lambda rows: rows.astype("f8"),
    "list": lambda rows: rows.tolist(),
    "list of scalars": list,
    "set": lambda rows: set(rows.tolist()),
    "generator": lambda rows: (int(row) for row in rows),
    "array.array": lambda rows: array.array("q", rows.tolist()),
    "series": lambda rows: pd.Series(rows, rows[::-1] / 2),
    "index": pd.Index,
    "mask": mask_of,
    "strided mask": lambda rows: np.repeat(mask_of(rows), 2)[::2],
    "list of booleans": lambda rows: list(mask_of(rows)),
    "series of booleans": lambda rows: pd.Series(mask_of(rows)),
}


def test_rows_in_any_form_make_the_same_stream(path):
    rows = np.flatnonzero(np.random.default_rng(1).random(ROWS) < 0.6)
    with in_order(path) as parent:
        states = set()
        for name, form in FORMS.items():
            with parent.derive(rows=form(rows)) as loader:
                assert loader.spec["rows"] == rows.tolist(), name
                states.add(json.dumps(loader.state_dict()))
        assert len(states) == 1
        np.testing.assert_array_equal(rows_of(parent.derive(rows=rows)), rows)
    assert stoker.inspect(path, rows=range(5, ROWS, 5))["plan"]["samples"] == ROWS // 5 - 1


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_a_pickle_keeps_the_rows_as_they_were_given(path, protocol):
    rows = np.r_[0, 2:300, 100_000:ROWS:7]
    given = rows.copy()
    loader = in_order(path, rows=given)
    given[:] = 0
    np.testing.assert_array_equal(rows_of(pickle.loads(pickle.dumps(loader, protocol))), rows)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"rows": np.array([3, -1])}, "must be a whole number, 0 or more, not -1"),
        ({"rows": np.array([0.5])}, "not 0.5"),
        ({"rows": [1, True]}, "not True"),
        ({"rows": [True, 1]}, "must be true or false, not 1"),
        ({"rows": [2**64]}, "must be a whole number"),
        ({"rows": [2**64 - 1]}, "which no data has"),
        ({"rows": [2**62, 0]}, "but the data has 150,000"),
        ({"rows": np.nonzero(np.ones(4))}, "not a list"),
        ({"rows": np.ones((4, 2), bool)}, "not a list"),
        ({"rows": np.ma.masked_equal([1, 2], 2)}, "not None"),
        ({"rows": np.r_[0:ROWS, 7]}, "lists row 7 twice"),
        ({"rows": np.int64(3)}, "a list of row numbers, or a field"),
        ({"sample_by": {"weights": np.ones(9)}}, "has 9, but the stream has 150,000 rows"),
        ({"group": np.broadcast_to(1, 10**10)}, "has over 10,000,000 values"),
    ],
)
def test_what_is_no_list_of_rows_is_refused(path, keys, words):
    with pytest.raises(stoker.SpecError, match=words):
        stoker.Loader(path, **keys)


def open_in_a_new_process(path, keys):
    """Returns how far the consumer grew, and the number of samples or the refusal."""
    program = f"""
        import json, re
        import numpy as np
        import stoker

        def status(key):
            return int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

        random = np.random.default_rng(0)
        keys = dict({keys}, batch_size=1, memory={MEMORY})
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")  # resets the peak
        before = status("VmRSS")
        try:
            result = len(stoker.Loader({str(path)!r}, ["label"], **keys))
        except stoker.SpecError as error:
            result = str(error)
        print(json.dumps([status("VmHWM") - before, result]))
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


SEEDED = "split=[0, 0.5], split_seed=0"


@pytest.mark.parametrize(
    ("keys", "samples"),
    [
        (f"rows=np.arange({MANY}) % 3 > 0", MANY // 3 * 2),
        (f"rows=random.permutation({MANY})[::2]", MANY // 2),
        (SEEDED, MANY // 2),
        (
            f"{SEEDED}, group='label', split_by='within_groups'",
            pytest.approx(MANY // 2, abs=3),
        ),
    ],
)
def test_scattered_rows_take_little_memory(long_path, keys, samples):
    growth, result = open_in_a_new_process(long_path, keys)
    assert result == samples
    assert growth < MEMORY // 4


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("rows=range(1_000_000), sample_by={'balance': 'price'}", "classes, which is all"),
        (f"{SEEDED}, group='price', split_by='groups'", "groups, which is all"),
        ("sample_by={'weights': 'price'}", "too little for the list"),
        (f"rows=range(0, 1000 * {MANY}, 1000)", 'too little for "rows"'),
    ],
)
def test_lists_that_would_outgrow_memory_are_refused_before_they_do(long_path, keys, words):
    growth, result = open_in_a_new_process(long_path, keys)
    assert words in result
    assert growth < MEMORY * 3 // 4


@pytest.mark.parametrize("split_by", ["groups", "within_groups"])
def test_a_split_is_the_same_if_its_groups_are_read_twice(long_path, split_by):
    keys = {"rows": range(400_000), "split": [0, 0.6], "split_seed": 2, "split_by": split_by}
    once, twice = (
        rows_of(in_order(long_path, ["label"], group="label", memory=memory, **keys))
        for memory in ("2GiB", MEMORY)
    )
    np.testing.assert_array_equal(once, twice)
    assert len(once) == pytest.approx(240_000, rel=0.01)


def two_spellings(dtype):
    """Four values, of which the zero and the NaN are each stored in two ways."""
    values = np.array([0.0, np.nan, 1, np.inf, -0.0, np.nan, 1, np.inf], dtype)
    values.view(f"u{values.itemsize}")[5] = np.iinfo(f"u{values.itemsize}").max
    return values


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8"])
def test_equal_values_are_one_group_and_one_class(tmp_path, dtype):
    path = write(tmp_path / "a.h5", {"site": np.repeat(two_spellings(dtype), 50)})
    keys = {"group": "site", "split_by": "groups"}
    half = rows_of(in_order(path, split=[0, 0.5], **keys))
    assert np.unique(half // 50).tolist() == [0, 1, 4, 5]
    drawn = rows_of(stoker.Loader(path, sample_by={"balance": "site"}))
    np.testing.assert_allclose(np.bincount(drawn // 50 % 4), 100, atol=4)


def test_a_window_goes_on_from_zero_to_minus_zero(tmp_path):
    path = write(tmp_path / "a.h5", {"site": np.array([0.0, -0.0, 1, 1])})
    assert rows_of(in_order(path, group="site", window={"length": 2})).tolist() == [0, 2]


def test_decoded_labels_keep_their_precision(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["station"] = np.repeat(503_014_732 + np.arange(3, dtype="i4"), 2)
        file["station"].attrs.update(scale_factor=0.5, _FillValue=np.int32(-1))
    group = {"dataset": "station", "decode": "cf"}
    loader = in_order(tmp_path / "a.h5", {"y": group}, group=group, window={"length": 2})
    assert rows_of(loader).tolist() == [0, 2, 4]
