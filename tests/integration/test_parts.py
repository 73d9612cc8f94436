"""Parts, padded windows, and fields that are no plain rows: attributes, `per` and `values`."""

import json
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest

import stoker
from tests.support.files import assert_same, digests, write

LENGTHS = {0: 5, 1: 0, 2: 3, 10: 8}
EPISODES = {"parts": "data/demo_*", "sort": "numeric"}

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def write_episodes(path, lengths=LENGTHS):
    """Step t of episode n has 100 n + t."""
    with h5py.File(path, "w") as file:
        for number, length in lengths.items():
            group = file.create_group(f"data/demo_{number}")
            group["t"] = 100 * number + np.arange(length)
            group["x"] = np.outer(group["t"], [1, -1]).astype("f4")
            group["ok"] = np.arange(length) % 2 == 0
            group["goal"] = [number, number]
            group["path"] = np.arange(number + 1)
            group.attrs.update(task=f"task {number % 2}", score=number or "", size=[length, 2])
        file["step"] = np.arange(sum(lengths.values()))
        file["limits"] = [-1.0, 1.0]
    return path


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_episodes(tmp_path_factory.mktemp("parts") / "episodes.h5")


def only_batch(files, fields, **keys):
    with stoker.Loader(files, fields, shuffle=False, batch_size=999, **keys) as loader:
        (batch,) = loader
        return batch


def by_row(values):
    """One for each episode, repeated for its rows."""
    return np.repeat(values, list(LENGTHS.values()), 0)


def test_parts_keep_the_order_of_a_list_and_empty_ones_keep_their_number(path):
    names = ["data/demo_2", "/data/demo_1", "data/demo_0"]
    fields = {"t": {}, "part": {"info": "part"}, "row": {"info": "row"}}
    with stoker.Loader([path, path], fields, parts=names, shuffle=False) as loader:
        assert loader.parts == [(str(path), name.lstrip("/")) for name in names] * 2
        (batch,) = loader
    assert batch["t"].tolist() == [200, 201, 202, 0, 1, 2, 3, 4] * 2
    assert batch["part"].tolist() == [0] * 3 + [2] * 5 + [3] * 3 + [5] * 5
    assert batch["row"].tolist() == [0, 1, 2, 0, 1, 2, 3, 4] * 2


def test_a_path_from_the_root_has_a_row_for_each_of_its_file(path):
    batch = only_batch([path, path], {"t": {}, "step": "/step"}, **EPISODES)
    assert batch["step"].tolist() == [*range(16)] * 2


def test_values_of_a_whole_part_or_stream_are_never_windowed(path):
    fields = {
        "t": {},
        "goal": {"per": "part"},
        "path": {"per": "part", "ragged": True, "fill": -1},
        "limits": {"dataset": "/limits", "per": "stream"},
        "size": {"attribute": "size"},
        "step": np.arange(16, dtype="i2"),
    }
    batch = only_batch(path, fields, window={"length": 3, "pad": [0, 2]}, **EPISODES)
    assert_same(batch["goal"], by_row([[number] * 2 for number in LENGTHS]))
    assert_same(batch["path"], by_row([[*range(n + 1), *[-1] * (10 - n)] for n in LENGTHS]))
    assert_same(batch["limits"], np.tile([-1.0, 1.0], (16, 1)))
    assert_same(batch["size"], by_row([[length, 2] for length in LENGTHS.values()]))
    assert_same(batch["step"][3:6], np.array([[3, 4, 0], [4, 0, 0], [5, 6, 7]], "i2"))


def test_attributes_give_classes_and_gaps(path):
    fields = {"t": {}, "task": {"attribute": "task"}, "score": {"attribute": "score"}}
    with stoker.Loader(path, fields, shuffle=False, **EPISODES) as loader:
        (batch,) = loader
        assert [loader.classes["task"][number] for number in batch["task"]] == ["task 0"] * 16
    np.testing.assert_array_equal(batch["score"], by_row([np.nan, 1, 2, 10]))
    fields["score"]["missing"] = "drop"
    assert only_batch(path, fields, **EPISODES).indices.tolist() == [*range(5, 16)]


def test_without_rows_of_its_own_a_part_is_one_sample(path):
    fields = {"goal": {"per": "part"}, "t": {"per": "part", "ragged": True}}
    batch = only_batch(path, fields | {"steps": {"info": "extent", "of": "t"}}, **EPISODES)
    assert batch["goal"][:, 0].tolist() == list(LENGTHS)
    assert batch["steps"].tolist() == list(LENGTHS.values())


@pytest.mark.parametrize("name", ["demo_{}", "data/demo_{}", "episodes.h5/data/demo_{}"])
def test_values_go_by_any_tail_of_a_parts_name(path, name):
    values = {name.format(number): [number, None] for number in reversed(LENGTHS)}
    batch = only_batch(path, {"t": {}, "y": {"values": values}}, **EPISODES)
    np.testing.assert_array_equal(batch["y"], by_row([[number, np.nan] for number in LENGTHS]))


def test_values_go_by_a_files_name_or_a_match(tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.h5", {"x": np.zeros(2), f"each/{name}1": 0, f"each/{name}2": 0})
    files = tmp_path / "*.h5"
    batch = only_batch(files, {"x": {}, "y": {"values": {"b": "cat", "a.h5": "dog"}}})
    assert batch["y"].tolist() == [1, 1, 0, 0]
    batch = only_batch(
        files, {"x": "each/*", "y": {"values": {"b2": 4, "a1": 1, "b1": 3, "a2": 2}}}
    )
    assert batch["y"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "i8", "u8", "f2", "f4", "f8"])
def test_an_array_keeps_its_type_and_its_bits(path, dtype):
    array = np.frombuffer(np.random.default_rng(0).bytes(32 * np.dtype(dtype).itemsize), dtype)
    array = (array.view("u1") > 99 if dtype == "?" else array).reshape(2, 16).T.copy(order="F")
    if array.dtype.kind == "f":
        array[:2] = [[np.nan, np.inf], [-np.inf, -0.0]]
    with stoker.Loader(path, {"t": {}, "y": array}, shuffle=False, **EPISODES) as loader:
        copies = pickle.loads(pickle.dumps(loader)), stoker.Loader(**loader.spec), loader.derive()
        for each in (loader, *copies):
            assert_same(next(iter(each))["y"], array.astype(array.dtype.newbyteorder("=")))


def test_pandas_gives_values(path):
    table = pd.DataFrame({"a": range(16), "b": range(1, 17)})
    kinds = pd.Series(pd.Categorical(["z", "a", None, "z"] * 4))
    batch = only_batch(path, {"t": {}, "table": {"values": table}, "kind": kinds}, **EPISODES)
    assert_same(batch["table"], table.to_numpy())
    assert batch["kind"].tolist() == [1, 0, -1, 1] * 4


def test_a_complex_attribute_is_never_taken_for_two_numbers(tmp_path):
    path = write(tmp_path / "a.h5", {"x": [1]})
    with h5py.File(path, "a") as file:
        file.attrs["z"] = 1j
    with pytest.raises(stoker.DataError, match="neither real numbers nor text"):
        stoker.Loader(path, {"x": {}, "z": {"attribute": "z"}})


def test_a_flat_array_in_a_file_of_its_own_labels_the_rows_of_all_parts(path, tmp_path):
    np.save(tmp_path / "labels.npy", np.arange(16))
    batch = only_batch(path, {"t": {}, "y": {"files": tmp_path / "labels.npy"}}, **EPISODES)
    assert_same(batch["y"], batch.indices)


def test_a_part_that_links_reach_twice_is_refused(tmp_path):
    path = write_episodes(tmp_path / "linked.h5")
    with h5py.File(path, "a") as file:
        file["data/demo_latest"] = h5py.SoftLink("/data/demo_10")
    with pytest.raises(stoker.Error, match="demo_latest"):
        stoker.Loader(path, ["t"], **EPISODES)


def test_arrays_of_text_group_and_balance(path):
    kind = np.array(["rare"] * 2 + ["usual"] * 14)
    keys = {"group": kind, "split_by": "groups", "split": [0, 0.5], **EPISODES}
    assert only_batch(path, ["t"], **keys).indices.tolist() == [0, 1]
    (batch,) = stoker.Loader(path, ["t"], sample_by={"balance": kind}, **EPISODES)
    assert (batch.indices < 2).sum() == pytest.approx(8, abs=1)


def test_seeded_folds_of_parts_are_whole_disjoint_and_complete(tmp_path):
    path = write_episodes(tmp_path / "many.h5", {number: 2 + number % 3 for number in range(20)})
    keys = {"split_by": "parts", "window": {"length": 2, "pad": [1, 0]}, **EPISODES}
    train = stoker.Loader(path, ["t"], split=[0, 0.75], split_seed=1, batch_size=99, **keys)
    valid, other = train.derive(split=[0.75, 1]), train.derive(split=[0.75, 1], split_seed=2)
    steps = [next(iter(loader))["t"][:, 1] for loader in (train, valid, other)]
    episodes = [set(own // 100) for own in steps]
    assert [len(own) for own in episodes] == [15, 5, 5]
    assert episodes[0] | episodes[1] == set(range(20))
    assert episodes[1] != episodes[2]
    assert sorted([*steps[0], *steps[1]]) == only_batch(path, ["t"], **EPISODES)["t"].tolist()


def test_a_derived_stream_takes_other_parts_but_no_list_of_values_for_them(path, tmp_path):
    fields = {"x": {"normalize": "standard"}, "t": {}}
    train = stoker.Loader(path, fields, parts=["data/demo_0"])
    (batch,) = train.derive(parts="data/demo_2")
    np.testing.assert_allclose(batch["x"][:, 0], (batch["t"] - 2) / np.sqrt(2), 1e-6)
    other = write_episodes(tmp_path / "other.h5", {0: 5, 7: 2})
    assert train.derive(files=other).parts == [(str(other), "data/demo_0")]
    by_pattern = stoker.Loader(path, ["t"], **EPISODES).derive(files=other)
    assert [name for _, name in by_pattern.parts] == ["data/demo_0", "data/demo_7"]

    listed = stoker.Loader(path, {"t": {}, "y": np.arange(8)}, parts=["data/demo_10"])
    for keys in ({"parts": ["data/demo_0", "data/demo_2"]}, {"files": other, "parts": "data/*"}):
        with pytest.raises(stoker.SpecError, match="values"):
            listed.derive(**keys)


def test_a_list_of_rows_is_not_kept_for_other_parts(path):
    train = stoker.Loader(path, ["t"], parts=["data/demo_0", "data/demo_2"], rows=[0, 6])
    assert next(iter(train.derive()))["t"].tolist() == [0, 201]
    for parts in (["data/demo_2", "data/demo_0"], "data/demo_10"):
        with pytest.raises(stoker.SpecError, match='"rows"'):
            train.derive(parts=parts)
    assert len(next(iter(train.derive(parts="data/demo_10", rows=None)))["t"]) == 8


@pytest.mark.parametrize(
    "change",
    [
        {"parts": ["data/demo_10", "data/demo_2", "data/demo_0"]},
        {"window": {"length": 3, "pad": [1, 0]}},
        {"window": {"length": 3, "pad": [0, 1], "across": True}},
    ],
)
def test_a_state_is_refused_by_a_stream_of_other_samples(path, change):
    keys = {"window": {"length": 3, "pad": [0, 1]}, "batch_size": 2, **EPISODES}
    with stoker.Loader(path, ["t"], **keys) as loader:
        digests(loader, 2)
        state = json.loads(json.dumps(loader.state_dict()))
    with pytest.raises(stoker.SpecError):
        stoker.Loader(path, ["t"], **keys | change).load_state_dict(state)


def test_series_that_are_too_short_for_a_window_are_said(path):
    with pytest.warns(UserWarning, match=r"(?s)short.*\bpad\b"):
        batch = only_batch(path, ["t"], window={"length": 4}, **EPISODES)
    assert batch["t"][:, 0].tolist() == [0, 1, 1000, 1001, 1002, 1003, 1004]
    assert stoker.inspect(path, ["t"], window={"length": 4}, **EPISODES)["plan"]["warnings"]
    for window in ({"length": 3}, {"length": 4, "pad": [1, 0]}, {"length": 4, "across": True}):
        only_batch(path, ["t"], window=window, **EPISODES)


def test_padding_is_no_gap_and_is_not_scaled(path):
    field = {"scale": 2, "offset": 1, "fill": -7, "missing": "error"}
    batch = only_batch(path, {"t": field}, parts="data/demo_2", window={"length": 3, "pad": [1, 1]})
    assert batch["t"].tolist() == [[-7, 401, 403], [401, 403, 405], [403, 405, -7]]


def test_weights_go_by_the_row_of_the_index_or_by_the_first_step(path):
    keys = {"parts": "data/demo_0", "window": {"length": 3, "pad": [1, 1]}}
    (batch,) = stoker.Loader(path, ["t"], sample_by={"weights": "ok"}, **keys)
    assert set(batch.indices) == {0, 2, 4}
    keys["window"] = {"length": 3, "pad": [1, 0]}
    (batch,) = stoker.Loader(path, {"ok": {"steps": [2, 3]}}, sample_by={"weights": "ok"}, **keys)
    assert set(batch.indices) == {1, 3}


def test_take_gives_any_samples_and_leaves_the_place_alone(path):
    def double(batch):
        batch["t"] *= 2

    keys = {"batch_size": 2, "transform": double, "rank": 1, "world_size": 2, **EPISODES}
    with stoker.Loader(path, ["t"], **keys) as loader:
        seen = []
        for batch in loader:
            seen.append(batch.indices.tolist())
            taken = loader.take(np.array([15, 0, 15, 6, 7], "u1"))
            assert taken["t"].tolist() == [2014, 0, 2014, 402, 404]
        assert loader.take(range(16))["t"].shape == (16,)
        assert loader.take([3] * 5000)["t"].tolist() == [6] * 5000
        assert loader.take([])["t"].shape == (0,)
        for wrong in ([16], [-1], [0.5], [[1]]):
            with pytest.raises((stoker.SpecError, TypeError)):
                loader.take(wrong)
    assert taken["t"].tolist() == [2014, 0, 2014, 402, 404]
    assert seen == [batch.indices.tolist() for batch in stoker.Loader(path, ["t"], **keys)]
    with pytest.raises(stoker.Error, match="closed"):
        loader.take([0])


def padded(pad, **window):
    return {"window": {"length": 3, "pad": pad, **window}}


@pytest.mark.parametrize(
    ("field", "keys", "words"),
    [
        ("t", {"parts": "data/run_*"}, '"parts".* matches nothing'),
        ("t", {"parts": ["data/demo_0", "data/demo_3"]}, "demo_3"),
        ("t", {"parts": ["data/demo_0", "/data/demo_0"]}, '"parts".*demo_0'),
        ("t", {"parts": []}, '"parts"'),
        ("t", {"parts": 3}, '"parts"'),
        ("u", {}, "demo_0"),
        ("/limits", {}, "limits"),
        ("goal", {}, '"per"'),
        ("/step", {"sort": None}, '"sort"'),
        ({"values": list(range(16))}, {"sort": None}, '"sort"'),
        ("t", {"sort": None, "window": {"length": 2, "across": True}}, '"sort"'),
        ("t", padded([2, 1]), "pad"),
        ("t", padded([-1, 0]), "pad"),
        ("t", padded(1), "pad"),
        ("t", padded([0, 0], across="yes"), "across"),
        (
            {"dataset": "ok", "steps": [0, 1]},
            padded([1, 0]) | {"sample_by": {"weights": "y"}},
            "pad",
        ),
        ({"dataset": "t", "fill": 0.5}, padded([1, 0]), '"fill"'),
        ({"dataset": "t", "fill": -1, "dtype": "uint16"}, padded([1, 0]), '"fill"'),
        ({"dataset": "t", "fill": "wrap"}, padded([1, 0]), "fill"),
        ({"dataset": "path", "per": "part"}, {}, '"ragged"'),
        ({"dataset": "goal", "per": "stream"}, {}, '"per"'),
        ({"dataset": "goal", "per": "row"}, {}, "per"),
        ({"dataset": "goal", "per": "part", "steps": [0, 1]}, padded([0, 2]), "steps"),
        ({"attribute": "tusk"}, {}, "tusk"),
        ({"attribute": "task", "classes": ["task 1"]}, {}, "task 0"),
        (np.ones(16, "c8"), {}, "complex"),
        ({"values": [1, 2]}, {}, "(?s)values.*16"),
        ({"values": [[1]] * 15 + [[1, 2]]}, {}, "values"),
        ({"values": [1] * 15 + ["a"]}, {}, "values"),
        ({"values": {"demo_0": 1, "demo_1": 1, "demo_2": 1}}, {}, "demo_10"),
        ({"values": [1] * 16, "dataset": "t"}, {}, "values"),
        ({"dataset": ["t", "x"]}, {}, "shape"),
        ({"dataset": []}, {}, "dataset"),
        ({"dataset": "t", "where": "x"}, {}, '"where"'),
        ({"dataset": "x", "where": "ok", "fill": "edge"}, {}, '"where"'),
        ({"dataset": "x", "axis": [0, 0]}, {}, "axis"),
        ({"dataset": "x", "axis": [0, 2]}, {}, "axis"),
        ({"dataset": "x", "axis": [0, 1, 2]}, {}, "axis"),
        ({"info": "prat"}, {}, "part"),
        ({"info": "corner"}, {}, '"patch"'),
        ({"info": "mask"}, {}, 'of" is missing'),
        ({"info": "mask", "of": "z"}, {}, '"of"|"z"'),
        ({"info": "mask", "of": "y"}, {}, '"of"'),
        ({"info": "part", "of": "t"}, {}, '"of"'),
        ({"info": "part", "dataset": "t"}, {}, '"info"'),
    ],
)
def test_a_refusal_names_what_to_mend(path, field, keys, words):
    with pytest.raises(stoker.Error, match=words):
        stoker.Loader(path, {"t": {}, "y": field}, **EPISODES | keys)


def test_a_name_in_values_may_not_serve_two_parts(path, tmp_path):
    files = [path, write_episodes(tmp_path / "other.h5")]
    with pytest.raises(stoker.Error, match="demo_0"):
        stoker.Loader(files, {"t": {}, "y": {"values": {"demo_0": 1}}}, parts="data/demo_0")


def test_default_fields_start_at_the_part(tmp_path):
    datasets = {f"run_{n}/{name}": np.arange(n) for n in (2, 3) for name in ("a", "in/b")}
    batch = only_batch(write(tmp_path / "runs.h5", datasets), None, parts="run_*")
    assert {name: array.tolist() for name, array in batch.items()} == {
        "a": [0, 1, 0, 1, 2],
        "in/b": [0, 1, 0, 1, 2],
    }


def test_default_fields_name_what_they_leave_out(tmp_path):
    path = write(tmp_path / "data.h5", {"x": np.arange(3), "names": np.array([b"a", b"b", b"c"])})
    with h5py.File(path, "a") as file:
        file.create_dataset("tokens", (3,), h5py.vlen_dtype("i4"))[0] = [1, 2]
    with pytest.warns(UserWarning, match='"fields".*"names", "tokens"'):
        assert list(only_batch(path, None)) == ["x"]
    only_batch(path, ["x"])


@pytest.mark.parametrize(
    ("name", "shape", "words"),
    [
        ("images/{}", lambda n: (8, 8), r"images/\*"),
        ("images/{}", lambda n: (8,), r"images/\*"),
        ("clips/utt{:03}", lambda n: (8 + n,), r"clips/\*"),
        ("case_{}/image", lambda n: (8, 8), r"\*/image|\"parts\""),
        ("data/demo_{}/actions", lambda n: (8 + n, 2), '"parts"'),
    ],
)
def test_default_fields_never_take_a_sample_for_a_field_in_silence(tmp_path, name, shape, words):
    path = write(tmp_path / "data.h5", {name.format(n): np.zeros(shape(n)) for n in range(40)})
    with pytest.raises((stoker.Error, UserWarning), match=words):
        stoker.Loader(path)
