"""Keys whose meeting could give wrong values in silence, or refuse sound files."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

import stoker


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name.replace("__", "/")] = values
    return path


def whole(files, fields, **keys):
    with stoker.Loader(files, fields, shuffle=False, batch_size=1000, **keys) as loader:
        return {name: values.tolist() for name, values in next(iter(loader)).items()}


def save_with_scales(path, scales, **datasets):
    """`datasets` have the names of their axes after the first."""
    with h5py.File(path, "w") as file:
        for name, values in scales.items():
            file.create_dataset(name, data=values).make_scale(name)
        for name, axes in datasets.items():
            file[name] = np.ones((2, *(len(scales[axis]) for axis in axes)))
            for place, axis in enumerate(axes, 1):
                file[name].dims[place].attach_scale(file[axis])
    return path


def save_cells(path, genes, counts, is_valid):
    cells = anndata.AnnData(np.float32([counts]), var=pd.DataFrame(index=list(genes)))
    cells.layers["ok"] = cells.obsm["ok"] = np.int8([is_valid])
    cells.write_h5ad(path)
    return path


@pytest.mark.parametrize("per", ["stream", "part"])
def test_a_constant_mask_is_cut_as_its_field_is(per):
    x, land = np.arange(1.0, 25).reshape(4, 6), np.arange(24).reshape(4, 6) % 5 > 1
    fields = {"x": {"where": {"dataset": "land", "per": per}}}
    boxes = whole(save("a.h5", x=x, land=land), fields, patch={"shape": [2, 3]})["x"]
    assert boxes == [(x * land)[i : i + 2, j : j + 3].tolist() for i in (0, 2) for j in (0, 3)]


def test_a_mask_has_the_columns_of_its_field():
    first = save_cells("a.h5ad", "abc", [1, 2, 3], [1, 0, 0])
    second = save_cells("b.h5ad", "cba", [6, 5, 4], [0, 0, 1])
    names = {"columns": ["c", "b", "a"]}
    assert whole([first, second], {"X": {"where": "layers/ok"}})["X"] == [[1, 0, 0], [4, 0, 0]]
    chosen = {"where": {"dataset": "layers/ok", **names}, **names}
    assert whole(first, {"X": chosen})["X"] == [[0, 0, 1]]
    for files, field in (
        (first, {"where": "layers/ok", **names}),
        ([first, second], {"where": "obsm/ok"}),
    ):
        with pytest.raises(stoker.DataError, match='the same "columns"'):
            whole(files, {"X": field})


def test_taking_within_a_loop_gives_its_own_random_boxes():
    path = save("a.h5", x=np.arange(1000))
    with stoker.Loader(path, patch={"shape": [4], "random": 4}, batch_size=2) as loader:
        for _ in range(2):
            for batch in loader:
                np.testing.assert_array_equal(loader.take(batch.indices)["x"], batch["x"])


@pytest.mark.parametrize("first", [{"dataset": "/grid", "per": "part"}, "/labels"])
def test_rows_are_not_inherited_by_other_files_whatever_the_first_field(first):
    for path in "a.h5", "b.h5":
        save(path, grid=[1], labels=np.arange(6), p0__x=np.arange(3), p1__x=np.arange(3))
    with (
        stoker.Loader("a.h5", {"first": first, "x": "x"}, parts="p*", rows=[0, 1]) as train,
        train.derive(files="b.h5") as valid,
    ):
        assert next(iter(valid)).indices.tolist() == list(range(6))


def test_ragged_rows_agree_in_the_coordinates_of_their_other_axes():
    def clip(path, times, latitudes):
        return save_with_scales(path, {"t": times, "lat": latitudes}, x=("t", "lat"))

    files = [clip("a.h5", [0, 1], [0, 1, 2]), clip("b.h5", [5, 6, 7], [0, 1, 2])]
    assert np.shape(whole(files, {"x": {"ragged": True}})["x"]) == (4, 3, 3)
    with pytest.raises(stoker.DataError, match="coordinates along axis 2"):
        whole([*files, clip("c.h5", [0, 1], [2, 1, 0])], {"x": {"ragged": True}})


def test_stacked_datasets_have_their_axes_in_one_order():
    scales = {"lat": [0, 1], "lon": [5, 6]}
    path = save_with_scales("a.h5", scales, u=("lat", "lon"), v=("lon", "lat"))
    with pytest.raises(stoker.DataError, match='"join" to "position"'):
        whole(path, {"x": {"dataset": ["u", "v"]}})
    assert np.shape(whole(path, {"x": {"dataset": ["u", "v"]}}, join="position")["x"]) == (2,) * 4


@pytest.mark.parametrize("offsets", [[0, 2, 3], [2, 3, 6]])
def test_offsets_that_lack_an_end_are_warned_about(offsets):
    with pytest.warns(UserWarning, match="leave out its first or its last values"):
        whole(save("a.h5", x=np.arange(6), o=offsets), {"x": {"offsets": "o", "ragged": True}})


def test_what_goes_by_position_is_not_inherited_by_other_rows():
    path = save("a.h5", y=[7, 8], p2__x=[20], p10__x=[100], q__x=[1, 2])
    for labels, keys, words in [
        (np.int8([7, 8]), {"sort": "numeric"}, 'other "sort"'),
        ("/y", {"parts": "q"}, "lies outside the parts"),
    ]:
        with (
            stoker.Loader(path, {"x": "x", "y": labels}, parts="p*", sort="bytes") as train,
            pytest.raises(stoker.SpecError, match=words),
        ):
            train.derive(**keys)


def test_a_part_with_two_names_is_refused():
    path = save("a.h5", a__x=[1], b__x=[2], latest=h5py.SoftLink("/b"))
    with pytest.raises(stoker.DataError, match='"latest" is another name of "b"'):
        whole(path, ["x"], parts="*")


def test_a_state_knows_which_axis_makes_the_parts():
    path = save("a.h5", x=np.eye(4))
    with (
        stoker.Loader(path, {"x": {"axis": [0, 1]}}) as by_line,
        stoker.Loader(path, {"x": {"axis": [1, 0]}}) as by_column,
        pytest.raises(stoker.SpecError, match="other data"),
    ):
        by_column.load_state_dict(by_line.state_dict())


def test_the_steps_of_a_long_window_count_towards_memory():
    path = save("a.h5", x=np.ones(10**6, "i2"), ok=np.ones(10**6, bool))
    with pytest.raises(stoker.SpecError, match='"memory" is 64'):
        stoker.Loader(path, {"x": {"where": "ok"}}, window={"length": 10**6}, memory="64MiB")


def test_files_of_a_field_need_no_parts():
    np.save("y.npy", [7, 8])
    fields = {
        "x": "x",
        "y": {"files": "y.npy"},
        "mean": {"files": save("mean.h5", mean=3), "dataset": "/mean", "per": "stream"},
    }
    found = whole(save("a.h5", p0__x=[1], p1__x=[2]), fields, parts="p*")
    assert found == {"x": [1, 2], "y": [7, 8], "mean": [3, 3]}


def test_parts_along_an_axis_have_names_and_may_end_unwritten():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (2, 8), "i4", chunks=(2, 4))[:, :4] = [[1], [2]]
    fields = {"x": {"axis": [0, 1]}, "y": {"values": {"[0]": 5, "[1]": 6}}}
    assert whole("a.h5", fields, rows=[0, 3, 8]) == {"x": [1, 1, 2], "y": [5, 5, 6]}
    with pytest.raises(stoker.DataError, match="never written at row 12"):
        whole("a.h5", fields, rows=[0, 12])
