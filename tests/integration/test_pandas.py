"""Files that pandas wrote, in both of its formats."""

import h5py
import numpy as np
import pandas as pd
import pytest

import stoker
from tests.support.files import assert_same, check_epoch, deliver, deliver_names

either_format = pytest.mark.parametrize("form", ["fixed", "table"])


def frame(rows=50):
    numbers = np.arange(rows)
    return pd.DataFrame(
        {"a": numbers / 2, "n": numbers * 3, "größe": numbers / 4, "is": numbers % 2 == 0}
    )


def save(path, data, form, **options):
    data.to_hdf(path, key="df", format=form, **options)
    return path


@either_format
@pytest.mark.parametrize("options", [{}, {"complevel": 3, "complib": "blosc:lz4"}])
def test_a_frame_gives_its_columns_in_its_own_order_or_by_name(tmp_path, form, options):
    data = frame()
    path = save(tmp_path / "a.h5", data, form, **options)
    assert_same(deliver(path, "df"), data.to_numpy("f8"))
    names = ["größe", "a"]
    assert_same(deliver(path, {"dataset": "df", "columns": names}), data[names].to_numpy())
    assert_same(
        deliver(path, {"dataset": "df", "columns": [-1, 1]}), data.to_numpy("f8")[:, [3, 1]]
    )
    assert_same(deliver(path, "df/n"), data["n"].to_numpy())
    assert_same(deliver(path, {"dataset": "df", "member": "größe"}), data["größe"].to_numpy())
    assert_same(deliver(path, "df/a", rows="df/is"), data["a"].to_numpy()[::2])
    with pytest.raises(stoker.DataError, match='Did you mean "größe"'):
        deliver(path, "df/grösse")


@either_format
def test_files_with_columns_in_other_orders_are_aligned(tmp_path, form):
    data = frame()[["a", "größe"]]
    paths = [save(tmp_path / "a.h5", data, form)]
    paths.append(save(tmp_path / "b.h5", data[["größe", "a"]], form))
    table_block = {"dataset": "df/table", "member": "values_block_0"}
    for field in ["df", "df/block0_values" if form == "fixed" else table_block]:
        assert_same(deliver(paths, field), np.tile(data, (2, 1)))
    paths.append(save(tmp_path / "c.h5", data.rename(columns={"a": "b"}), form))
    with pytest.raises(stoker.DataError, match=r'c.h5: "df" has no column "a"'):
        deliver(paths, "df")


@either_format
def test_a_series_and_columns_that_are_numbered(tmp_path, form):
    data = pd.DataFrame(np.arange(12.0).reshape(4, 3), columns=[2, 0, 1])
    assert_same(deliver(save(tmp_path / "a.h5", data[0], form), "df"), data[0].to_numpy())
    path = save(tmp_path / "b.h5", data, form)
    assert_same(deliver(path, {"dataset": "df", "columns": ["0"]}), data[[0]].to_numpy())


@either_format
def test_a_time_that_is_missing_is_a_gap_and_units_must_agree(tmp_path, form):
    times = pd.DataFrame({"when": pd.to_datetime(["2020-01-01", None, "2021-01-01"])})
    path = save(tmp_path / "a.h5", times, form)
    known = deliver(path, {"dataset": "df/when", "missing": "drop"})
    assert_same(known, times["when"].dropna().to_numpy().view("i8"))
    with pytest.raises(stoker.DataError, match="row 1"):
        deliver(path, "df/when")
    other = save(tmp_path / "b.h5", times.astype("datetime64[s]"), form)
    with pytest.raises(stoker.DataError, match="unit of time"):
        deliver([path, other], "df/when")


@pytest.mark.parametrize("data_columns", [None, True])
def test_a_tables_strings_and_categoricals_are_classes(tmp_path, data_columns):
    cities = [["Oslo", None, "Bern"], ["Zürich", "Oslo"]]
    paths = [
        save(
            tmp_path / f"{number}.h5",
            pd.DataFrame({"text": city, "other": "x", "kind": pd.Categorical(city), "a": 1.0}),
            "table",
            data_columns=data_columns,
        )
        for number, city in enumerate(cities)
    ]
    for column in ["df/text", "df/kind"]:
        assert deliver_names(paths, column) == cities[0] + cities[1]
    with pytest.raises(stoker.DataError, match="stack"):
        deliver(paths, {"dataset": "df", "columns": ["a", "kind"]})


@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
def test_pickled_columns_are_refused_and_the_others_serve(tmp_path):
    path = save(tmp_path / "a.h5", frame(3).assign(text=["a", "b", "c"]), "fixed")
    with pytest.raises(stoker.DataError, match=r'"text".*format="table"'):
        deliver(path, "df")
    assert deliver(path, "df/n").tolist() == [0, 3, 6]


def test_an_empty_frame_has_no_rows(tmp_path):
    paths = [save(tmp_path / f"{rows}.h5", frame(rows), "fixed") for rows in (0, 2)]
    for field in ["df", "df/a", "df/block0_values"]:
        assert len(deliver(paths, field)) == 2


@either_format
def test_two_frames_must_have_their_rows_in_one_order(tmp_path, form):
    data = frame().set_axis(np.arange(50) + 100)
    path = save(tmp_path / "a.h5", data, form)
    data.to_hdf(path, key="same", format=form)
    data[::-1].to_hdf(path, key="sorted", format=form)
    stoker.Loader(path, ["df/a", "same/n"]).close()
    with pytest.raises(stoker.DataError, match=r'another order.*"join"'):
        stoker.Loader(path, ["df/a", "sorted/n"])


@either_format
def test_the_levels_of_an_index_are_labels_and_not_columns(tmp_path, form):
    means = frame().assign(kind=["x", "y"] * 25).groupby(["kind", "n"])[["a", "größe"]].mean()
    path = save(tmp_path / "a.h5", means, form)
    means["a"].to_hdf(path, key="series", format=form)
    means[::-1].to_hdf(path, key="reversed", format=form)
    check_epoch(
        stoker.Loader(path, ["df", "series"]),
        {"df": means.to_numpy(), "series": means["a"].to_numpy()},
    )
    with pytest.raises(stoker.DataError, match="another order"):
        stoker.Loader(path, ["df", "reversed"])


@either_format
def test_rows_pair_by_their_times_in_any_unit(tmp_path, form):
    data = frame(3).set_axis(pd.date_range("2020-01-01", periods=3))
    path = save(tmp_path / "a.h5", data, form)
    data.set_axis(data.index.as_unit("s")).to_hdf(path, key="seconds", format=form)
    stoker.Loader(path, ["df/a", "seconds/n"]).close()


@either_format
@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
def test_no_column_is_lost_for_its_name(tmp_path, form):
    data = pd.DataFrame({np.int64(0): [1.0], "label": [3]})
    path = save(tmp_path / "a.h5", data, form)
    with pytest.raises(stoker.DataError, match="names are pickled"):
        deliver(path, "df")
    assert deliver(path, "df/label").tolist() == [3]


def test_columns_that_share_a_name_are_refused(tmp_path):
    path = save(tmp_path / "a.h5", pd.DataFrame([[1.0, 2.0]], columns=["a", "a"]), "table")
    with pytest.raises(stoker.DataError, match='several columns "a"'):
        deliver(path, "df")


def test_a_missing_string_may_have_a_spelling_for_each_block(tmp_path):
    path = save(tmp_path / "a.h5", pd.DataFrame({"text": ["nan", "_nan_"]}), "table")
    with h5py.File(path, "r+") as file:  # as pandas 3 notes it
        file["df/table"].attrs["values_block_0_nan_rep"] = np.bytes_("_nan_")
    assert deliver_names(path, "df/text") == ["nan", None]
