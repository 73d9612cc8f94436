"""A Loader's `map` and `map_batch`."""

import json
import pickle
import random
import time

import h5py
import numpy as np
import pytest

import stoker
from tests.python.conftest import ROWS
from tests.support.files import write
from tests.support.processes import is_alive, report_of, wait_until

LENGTHS = [3, 1, 6, 0, 2, 5, 4, 2]
LISTS = [10 * row + np.arange(1, length + 1, dtype="f4") for row, length in enumerate(LENGTHS)]
PICTURES = [np.arange(h * w * 2, dtype="i2").reshape(h, w, 2) for h, w in [(2, 5), (4, 1), (3, 3)]]
FACTS = {"n": {"info": "extent", "of": "x"}, "mask": {"info": "mask", "of": "x"}}


def same(sample, rng):
    return sample


def draw(sample, rng):
    return {"y": sample["y"], "drawn": rng.random()}


def doubled(batch, rng=None):
    return {**batch, "y": 2 * batch["y"]}


def repeated(sample, rng):
    return {**sample, "x": np.concatenate([sample["x"]] * 2)}


def joined(batches, name):
    return np.concatenate([batch[name] for batch in batches]).tolist()


def padded(rows, shape=None, fill=0):
    shape = shape or np.max([row.shape for row in rows], axis=0)
    rows = [row[tuple(map(slice, shape))] for row in rows]
    for place, row in enumerate(rows):
        widths = [(0, rest) for rest in np.subtract(shape, row.shape)]
        if fill == "edge":
            rows[place] = np.pad(row, widths, "edge" if row.size else "constant")
        else:
            rows[place] = np.pad(row, widths, constant_values=fill)
    return np.stack(rows)


def assert_same(batches, expected):
    for batch, other in zip(batches, expected, strict=True):
        assert list(batch) == list(other)
        for name in batch:
            np.testing.assert_array_equal(batch[name], other[name], name, strict=True)
        for name in stoker.Batch.__slots__:
            np.testing.assert_array_equal(getattr(batch, name), getattr(other, name), name)


@pytest.fixture(scope="module", autouse=True)
def host(path):
    """While one is open, the libraries are imported once for all workers."""
    with stoker.Loader(path, map=same, workers=1) as loader:
        next(iter(loader))
        yield


@pytest.fixture(scope="module")
def ragged(tmp_path_factory):
    path = tmp_path_factory.mktemp("map") / "ragged.h5"
    with h5py.File(path, "w") as file:
        file["flat"], file["offsets"] = np.concatenate(LISTS), np.cumsum([0, *LENGTHS])
        lists = file.create_dataset("lists", len(LISTS), h5py.vlen_dtype("f4"))
        for row, values in enumerate(LISTS):
            lists[row] = values
        for row, picture in enumerate(PICTURES):
            file[f"pictures/{row}"] = picture
    return path


def lists(path, keys=(), **options):
    fields = {"x": {"dataset": "lists", "ragged": True, **dict(keys)}, **FACTS}
    return stoker.Loader(path, fields, **{"batch_size": 4, "workers": 1, **options})


def test_map_then_map_batch_then_transform(path, data):
    def first(sample, rng):
        assert type(sample) is dict
        assert isinstance(sample["y"], np.int64)
        sample["x"] += 1
        return {**sample, "name": f"row {sample['y']}", "list": [1.5, 2]}

    def second(batch, rng):
        assert isinstance(batch, stoker.Batch)
        return {**batch, "x": batch["x"] * 3, "rows": batch.indices}

    fields = {"x": {"scale": 0.5}, "y": "y"}
    code = {"map": first, "map_batch": second, "transform": doubled}
    with stoker.Loader(path, fields, **code) as loader, stoker.Loader(path) as plain:
        for _ in range(2):
            expected = [
                batch.with_fields(
                    {
                        "x": (data["x"][batch.indices] / 2 + 1) * 3,
                        "y": 2 * batch.indices,
                        "name": np.array([f"row {row}" for row in batch.indices]),
                        "list": np.tile([1.5, 2], (len(batch.indices), 1)),
                        "rows": batch.indices,
                    }
                )
                for batch in plain
            ]
            assert_same(list(loader), expected)


def draws(path, epochs=2, **keys):
    with stoker.Loader(path, ["y"], map=draw, **keys) as loader:
        return [(row, drawn) for _ in range(epochs) for row, drawn in pairs_in(list(loader))]


def pairs_in(batches):
    return list(zip(joined(batches, "y"), joined(batches, "drawn"), strict=True))


@pytest.fixture(scope="module")
def drawn(path):
    return draws(path, batch_size=29, workers=1)


def test_each_sample_pass_and_seed_has_its_own_rng(path, drawn):
    others = draws(path, seed=1) + drawn
    assert len({value for _, value in others}) == 4 * ROWS


@pytest.mark.parametrize(
    "keys",
    [
        {"workers": 0},
        {"workers": 2, "prefetch": 1},
        {"batch_size": 1000},
        {"batch_size": 7, "steps_per_epoch": 2, "epochs": 29},
    ],
    ids=str,
)
def test_rng_does_not_depend_on_how_samples_are_delivered(path, drawn, keys):
    assert draws(path, **keys) == drawn


def test_rng_does_not_depend_on_the_ranks(path, drawn):
    shares = [draws(path, batch_size=10, world_size=3, rank=rank, pad=False) for rank in range(3)]
    assert sorted(pair for share in shares for pair in share) == sorted(drawn)


def test_padding_is_still_counted(path):
    padding = 0
    for rank in range(2):
        keys = {"batch_size": 101, "world_size": 2, "rank": rank, "pad": True}
        with stoker.Loader(path, map=same, **keys) as loader, stoker.Loader(path, **keys) as plain:
            assert_same(batches := list(loader), plain)
            padding += batches[-1].padding
    assert padding == 1


def test_other_generators_are_seeded_for_each_batch(path):
    held = np.random.default_rng(0)

    def noise(batch, rng):
        return {"drawn": np.array([rng.random(), held.random(), random.random(), np.random.rand()])}

    def two_epochs(workers):
        with stoker.Loader(path, map_batch=noise, batch_size=29, workers=workers) as loader:
            return joined([*loader, *loader], "drawn")

    values = two_epochs(1)
    assert len(set(values)) == 4 * 14
    assert two_epochs(2) == values


def test_a_state_a_pickle_and_set_epoch_give_the_same_draws(path, drawn):
    with stoker.Loader(path, ["y"], map=draw, batch_size=29) as loader:
        list(loader)
        for batch in loader:
            if batch.number == 9:
                break
        state, saved = json.loads(json.dumps(loader.state_dict())), pickle.dumps(loader)
        loader.set_epoch(0)
        assert pairs_in(list(loader)) == drawn[:ROWS]
        loader.load_state_dict(state)
        assert pairs_in(list(loader)) == drawn[290:]
        loader.load_state_dict(state)
        with pickle.loads(pickle.dumps(loader)) as copy:
            assert pairs_in(list(copy)) == drawn[290:]
    with pickle.loads(saved) as copy:
        assert copy.map is draw
        assert set(pairs_in(list(copy))) < {*draws(path, 3)}


def test_a_peek_costs_no_batch(path, drawn):
    with stoker.Loader(path, ["y"], map=draw, batch_size=29) as loader:
        assert pairs_in([next(iter(loader))]) == drawn[:29]
        batches = list(loader)
    assert pairs_in(batches) == drawn[batches[0].epoch * ROWS :][:ROWS]


def test_take_is_mapped_and_leaves_a_loop_alone(path, drawn):
    with stoker.Loader(path, ["y"], map=draw, batch_size=29) as loader:
        batches, taken = [], []
        for batch in loader:
            batches.append(batch)
            taken.append(pairs_in([loader.take([5, 200, 7])]))
        assert pairs_in(batches) == drawn[:ROWS]
        assert [row for row, _ in taken[0]] == [5, 200, 7]
        assert taken == [taken[0]] * 7
        assert pairs_in([loader.take([7])]) == taken[0][2:]
        loader.set_epoch(1)
        assert pairs_in([loader.take([7])]) != taken[0][2:]


def test_each_epoch_sees_a_callable_as_it_then_is(path):
    class Shift:
        by = 0

        def __call__(self, sample, rng):
            return {"y": sample["y"] + self.by}

    shift = Shift()
    with stoker.Loader(path, map=shift, shuffle=False, workers=2) as loader:
        for shift.by in (0, 1000, 5):
            assert joined(loader, "y") == list(range(shift.by, shift.by + ROWS))
            shift.by = -1
            assert next(iter(loader))["y"][0] == -1


@pytest.mark.parametrize("key", ["map", "map_batch", "transform"])
def test_derive_must_be_told_each_function(path, key):
    with (
        stoker.Loader(path, **{key: doubled}) as loader,
        pytest.raises(stoker.SpecError, match=f"Say {key}=loader.{key} for the same"),
    ):
        loader.derive()
        with loader.derive(**{key: None}) as without:
            assert joined(without, "y") == list(range(ROWS))
        with loader.derive(**{key: getattr(loader, key)}) as alike:
            loader.close()
            assert joined(alike, "y") == list(range(0, 2 * ROWS, 2))


@pytest.mark.parametrize("source", [{}, {"dataset": "flat", "offsets": "offsets"}], ids=str)
def test_map_sees_ragged_rows_unpadded(ragged, source):
    def check(sample, rng):
        expected = LISTS[sample["row"]]
        np.testing.assert_array_equal(sample["x"], expected, strict=True)
        assert sample["n"] == len(expected)
        assert sample["mask"].tolist() == [True] * len(expected)
        return {"names": list(sample)}

    x = {"dataset": "lists", "ragged": [9], "fill": -1, **source}
    with stoker.Loader(ragged, {"x": x, **FACTS, "row": {"info": "row"}}, map=check) as loader:
        assert joined(loader, "names") == [["x", "n", "mask", "row"]] * len(LISTS)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"fill": -1},
        {"fill": "edge"},
        {"fill": float("nan")},
        {"fill": float("-inf"), "ragged": [12]},
        {"ragged": [4], "cut": True},
        {"ragged": [7], "cut": True, "fill": "edge"},
    ],
    ids=str,
)
def test_what_map_returns_is_padded_by_the_fields_keys(ragged, keys):
    shape = keys.get("ragged")
    with lists(ragged, keys, map=repeated) as loader:
        batches = [*loader, loader.take([3, 1]), loader.take([3])]
    for batch in batches:
        rows = [np.tile(LISTS[row][: shape and shape[0]], 2) for row in batch.indices]
        masks = padded([np.ones(len(row), bool) for row in rows], shape)
        expected = padded(rows, shape, keys.get("fill", 0))
        np.testing.assert_array_equal(batch["x"], expected, strict=True)
        np.testing.assert_array_equal(batch["mask"], masks, strict=True)
        assert batch["n"].tolist() == masks.sum(1).tolist()


LAYOUTS = {
    "pictures": {"x": {"dataset": "pictures/*", "ragged": True}},
    "pictures in a shape": {"x": {"dataset": "pictures/*", "ragged": [5, 6], "fill": "edge"}},
    "pictures in a height": {"x": {"dataset": "pictures/*", "ragged": [3], "cut": True}},
    "a channel of pictures": {"x": {"dataset": "pictures/*", "ragged": True, "columns": [1]}},
    "lists with a channel": {"x": {"dataset": "lists", "ragged": True, "channel_axis": -1}},
    "lists with a first channel": {"x": {"dataset": "lists", "ragged": [7], "channel_axis": 0}},
    "normalized lists": {"x": {"dataset": "lists", "ragged": True, "normalize": "standard"}},
    "edges of lists": {"x": {"dataset": "lists", "ragged": True, "fill": "edge"}},
    "rows of one shape": {"x": {"dataset": "pictures/0", "ragged": [7]}},
}
WINDOWS = {
    "rows": None,
    "windows": {"length": 2},
    "padded windows": {"length": 2, "pad": [0, 1]},
}


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_map_that_does_nothing_changes_nothing(ragged, layout, window):
    keys = {"fields": LAYOUTS[layout] | FACTS, "window": WINDOWS[window], "batch_size": 3}
    with (
        stoker.Loader(ragged, **keys, workers=0) as plain,
        stoker.Loader(ragged, **keys, workers=0, map=same) as loader,
    ):
        assert_same([*loader, loader.take([0])], [*plain, plain.take([0])])


def test_several_padded_axes_may_change(ragged):
    def turn(sample, rng):
        return {**sample, "x": sample["x"].swapaxes(0, 1) / np.float32(2)}

    with stoker.Loader(ragged, LAYOUTS["pictures"] | FACTS, map=turn) as loader:
        (batch,) = loader
    turned = [PICTURES[row].swapaxes(0, 1) / np.float32(2) for row in batch.indices]
    np.testing.assert_array_equal(batch["x"], padded(turned), strict=True)
    assert batch["n"].tolist() == [list(picture.shape[:2]) for picture in turned]
    masks = padded([np.ones(picture.shape[:2], bool) for picture in turned])
    np.testing.assert_array_equal(batch["mask"], masks, strict=True)


def test_the_steps_of_a_window_are_padded_to_its_longest(ragged):
    def shapes(sample, rng):
        return {"x's": sample["x"].shape, "mask's": sample["mask"].shape}

    with lists(ragged, window={"length": 2}, shuffle=False, map=shapes) as loader:
        expected = [[2, max(LENGTHS[row : row + 2])] for row in range(len(LENGTHS) - 1)]
        assert joined(loader, "x's") == joined(loader, "mask's") == expected
        with loader.derive(map=repeated) as changed, pytest.raises(stoker.SpecError, match='"n"'):
            list(changed)


def test_a_mask_that_map_has_made_is_padded_as_it_is(ragged):
    with lists(ragged, {"fill": -1}, map=lambda s, _: {**s, "mask": s["x"] % 2 == 0}) as loader:
        for batch in loader:
            np.testing.assert_array_equal(batch["mask"], batch["x"] % 2 == 0)


@pytest.mark.parametrize(
    ("keys", "function", "words"),
    [
        ({"ragged": [6]}, repeated, r'"x" as large as \[12\], but "ragged" pads it to \[6\]'),
        (
            {"fill": -1},
            lambda s, _: {"x": s["x"].astype("u1")},
            'uint8, which can.t hold its "fill',
        ),
        ({}, lambda s, _: {"other": s["x"]}, r'"other" as \[3\] and as \[1\]'),
        ({}, lambda s, _: {"z": [1] if s["n"] > 1 else 1}, r'"z" as \[1\] and as \[\]'),
        ({}, lambda s, _: {"z": 1} if s["n"] else {}, '"z" for some samples'),
        ({}, lambda s, _: None, '"map" must return a dict of arrays, not NoneType'),
        ({}, lambda s, _: (s["x"], s["n"]), '"map" must return a dict of arrays, not tuple'),
        ({}, lambda s, _: {"z": None}, '"map" returned "z" as NoneType'),
        ({}, lambda s, _: {"z": {"n": s["n"]}}, '"map" returned "z" as dict'),
    ],
)
def test_wrong_returns_are_named(ragged, keys, function, words):
    with (
        lists(ragged, keys, map=function, shuffle=False) as loader,
        pytest.raises(stoker.SpecError, match=words),
    ):
        list(loader)


def test_wrong_functions_are_named(path):
    with pytest.raises(stoker.SpecError, match='"map" must be a function, not str'):
        stoker.Loader(path, map="flip")
    with (
        stoker.Loader(path, map_batch=lambda batch, rng: None) as loader,
        pytest.raises(stoker.SpecError, match='"map_batch" must return a dict'),
    ):
        list(loader)


def test_a_map_may_fill_one_buffer_again_and_again(path, data):
    buffer = np.empty(16, "f4")
    with stoker.Loader(path, map=lambda s, _: {"x": np.negative(s["x"], buffer)}) as loader:
        for batch in loader:
            np.testing.assert_array_equal(batch["x"], -data["x"][batch.indices])


def test_derive_may_add_or_drop_a_map_of_ragged_rows(ragged):
    with (
        lists(ragged, shuffle=False) as plain,
        lists(ragged, shuffle=False, map=repeated) as mapped,
    ):
        added, dropped = plain.derive(map=repeated), mapped.derive(map=None)
        assert_same(added, mapped)
        assert_same(dropped, plain)
        assert_same(mapped.derive(map=None, map_batch=same), plain.derive())


def test_the_extents_that_map_needs_show_nowhere(ragged):
    def fail(sample, rng):
        return sample["nothing"]

    with lists(ragged) as plain, lists(ragged, map=same, map_batch=same) as loader:
        assert loader.spec["fields"] == plain.spec["fields"]
        assert loader.state_dict() == plain.state_dict()
        assert repr(loader) == repr(plain)
        loader.load_state_dict(plain.state_dict())
        plain.load_state_dict(loader.state_dict())
        copy, derived = pickle.loads(pickle.dumps(loader)), loader.derive(map=same, map_batch=None)
        for batch in [*loader, *copy, *derived, loader.take([1]), loader.take([])]:
            assert list(batch) == ["x", "n", "mask"]
        state = loader.state_dict()
        unknown = {"x": {"dataset": "lists", "ragged": True}, "m": {"info": "mask", "of": "z"}}
        shown = [copy.spec, derived.spec, loader.stats(), report_of("status")]
        for wrong in [
            lambda: loader.derive(fields=["y"], map=same, map_batch=None),
            lambda: lists(ragged, {"scale": 2}, map=same, batch_size=3).load_state_dict(state),
            lambda: lists(ragged, {"ragged": [2]}, map=same),
            lambda: lists(ragged, {"dataset": "absent"}, map=same),
            lambda: stoker.Loader(ragged, unknown, map=same),
            lambda: list(lists(ragged, map=fail)),
        ]:
            with pytest.raises((stoker.Error, KeyError)) as caught:
                wrong()
            shown.append(str(caught.value))
    assert "<extent" not in str(shown)


def test_patches_and_classes_arrive_as_without_a_map(tmp_path):
    path = write(tmp_path / "image.h5", {"image": np.arange(63).reshape(7, 9)})
    with h5py.File(path, "a") as file:
        file.attrs["kind"] = "cat"
    fields = {"image": "image", "kind": {"attribute": "kind"}, "corner": {"info": "corner"}}
    keys = {"patch": {"shape": [8, 4], "random": 9}, "batch_size": 4}
    plain, loader = (stoker.Loader(path, fields, **keys, map=code) for code in (None, same))
    with plain, loader:
        assert_same([*loader, *loader, loader.take([2])], [*plain, *plain, plain.take([2])])
        assert loader.classes == {"kind": ["cat"]}


def test_torch_gets_tensors_of_what_map_makes(ragged):
    torch = pytest.importorskip("torch")
    with lists(ragged, map=repeated) as loader, lists(ragged, map=repeated) as reference:
        for tensors, batch in zip(loader.torch(), reference, strict=True):
            assert list(tensors) == list(batch)
            for name in batch:
                torch.testing.assert_close(tensors[name], torch.from_numpy(batch[name]))


def test_an_exception_has_its_traceback_and_sample_and_loses_no_batch(path, tmp_path):
    def picky(sample, rng):
        if sample["y"] == 77 and not (tmp_path / "mended").exists():
            raise LookupError("a bad row")
        return sample

    with stoker.Loader(path, map=picky, shuffle=False, workers=2) as loader:
        loop = iter(loader)
        batches = [next(loop), next(loop)]
        with pytest.raises(LookupError, match=r'(?s)a bad row.*"map", for sample 77.*in picky'):
            next(loop)
        assert loader.state_dict()["next_batch"] == 2
        (tmp_path / "mended").touch()
        assert joined([*batches, *loop], "y") == list(range(ROWS))


@pytest.mark.parametrize("key", ["map", "map_batch"])
def test_stop_iteration_does_not_end_the_epoch(path, key):
    with (
        stoker.Loader(path, **{key: lambda *_: next(iter(()))}) as loader,
        pytest.raises(stoker.Error, match=f'(?s)StopIteration.*in "{key}", for sample'),
    ):
        list(loader)


def test_closing_ends_both_crews_and_keeps_the_batches(path, data):
    loader = stoker.Loader(path, map=lambda s, _: {"x": np.tile(s["x"], 999)}, workers=1)
    loop = iter(loader)
    batch, stats = next(loop), loader.stats()
    pids = [worker["pid"] for worker in stats["workers"] + stats["readers"]]
    assert len(set(pids)) == 2
    loader.close()
    for use in (lambda: next(loop), lambda: list(loader), lambda: loader.take([0])):
        with pytest.raises(stoker.Error, match="closed"):
            use()
    wait_until(lambda: not any(map(is_alive, pids)))
    np.testing.assert_array_equal(batch["x"], np.tile(data["x"][batch.indices], 999))


def dawdle(batch, rng=None):
    time.sleep(0.05)
    return batch


@pytest.mark.parametrize(
    ("code", "account", "words"),
    [
        ({"map_batch": dawdle}, "python", "in Python code"),
        ({"transform": dawdle}, "transform", '"transform"'),
        ({"map": same, "transform": dawdle}, "transform", '"transform"'),
    ],
)
def test_time_in_python_is_counted_and_blamed(path, code, account, words):
    def is_blamed():
        assert len(list(loader)) == 7
        verdicts = [each for each in report_of("status")["streams"] if words in each["verdict"]]
        return verdicts and words in loader.stats()["verdict"]

    with stoker.Loader(path, workers=1, **code) as loader:
        wait_until(is_blamed)
        stats = loader.stats()
    assert stats["bottleneck"] == "python"
    assert stats["samples"] == stats["batches"] // 7 * ROWS
    assert stats["seconds"][account] >= 0.05 * stats["batches"]  # a sleep is never short
