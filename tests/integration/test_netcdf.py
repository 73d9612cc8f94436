"""Files that netCDF4 wrote, compared with what it reads."""

import netCDF4
import numpy as np
import pytest

import stoker
from tests.support.files import assert_same, deliver, deliver_names

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]
CF = {"dataset": "v", "decode": "cf"}


def add_variable(file, name, stored, dimensions, attributes=None, **options):
    for dimension, size in zip(dimensions, stored.shape, strict=True):
        if dimension not in file.dimensions:
            file.createDimension(dimension, size)
    variable = file.createVariable(name, stored.dtype, dimensions, **options)
    variable.setncatts(attributes or {})
    variable.set_auto_maskandscale(False)
    variable[...] = stored
    return variable


def write_variable(path, stored, attributes=None, coordinates=None, dimensions=None, **options):
    with netCDF4.Dataset(path, "w") as file:
        dimensions = dimensions or ("time", "y", "x")[: stored.ndim]
        add_variable(file, "v", stored, dimensions, attributes, **options)
        for name, places in (coordinates or {}).items():
            add_variable(file, name, np.asarray(places), (name,))
    return path


def draw_variable(random):
    """Stored values, attributes and options, in any mixture that writers use."""
    dtype = np.dtype(random.choice(TYPES))
    stored = random.integers(-20 if dtype.kind != "u" else 0, 100, (40, 3)).astype(dtype)
    stored[random.integers(40), 0] = netCDF4.default_fillvals[dtype.str[1:]]

    def some(count=None):
        return random.choice(stored[:, 1], count)

    options = {"zlib": bool(random.integers(2))}
    options["fill_value"] = [None, None, False, some()][random.integers(4)]
    attributes = {}
    if random.random() < 0.4:
        attributes["missing_value"] = [some(), some(3), 1e30][random.integers(3)]
    limits = [{}, {"valid_range": np.sort(some(2))}, {"valid_min": some()}, {"valid_max": some()}]
    attributes |= limits[random.integers(4)]
    real = random.choice([np.float32, np.float64])
    if random.random() < 0.4:
        attributes["scale_factor"] = real(random.choice([0.01, 2, 1e-5]))
    if random.random() < 0.3:
        attributes["add_offset"] = real(random.choice([273.15, -4]))
    if dtype.kind == "i" and dtype.itemsize < 8 and random.random() < 0.2:
        attributes["_Unsigned"] = "true"
    return stored, attributes, options


@pytest.mark.parametrize("seed", range(4))
def test_a_value_is_missing_exactly_where_netcdf4_masks_it(tmp_path, seed):
    random = np.random.default_rng(seed)
    path = tmp_path / "data.nc"
    drawn = {f"v{number}": draw_variable(random) for number in range(150)}
    with netCDF4.Dataset(path, "w") as file:
        for name, (stored, attributes, options) in drawn.items():
            add_variable(file, name, stored, ("time", "x"), attributes, **options)
    # What netCDF4 leaves unmasked of this is too large for a float to hold.
    fields = {name: {"decode": "cf", "dtype": "float64"} for name in drawn}
    with netCDF4.Dataset(path) as file:
        expected = {name: file[name][...] for name in drawn}
    for name, masked in list(expected.items()):
        if masked.dtype.kind in "iu" and (np.abs(masked.astype("f8")) > 2**53).any():
            del fields[name]
    with stoker.Loader(path, fields, shuffle=False, batch_size=40) as loader:
        (batch,) = loader
    for name in fields:
        about = f"{drawn[name][0].dtype} {drawn[name][1:]}"
        mask = np.ma.getmaskarray(expected[name])
        np.testing.assert_array_equal(np.isnan(batch[name]), mask, about)
        np.testing.assert_allclose(
            batch[name][~mask], expected[name].data[~mask], 3e-7, 1e-6, err_msg=about
        )


@pytest.mark.parametrize(
    ("stored", "attributes"),
    [
        (np.arange(2**30, 2**30 + 50, dtype="i4"), {"scale_factor": 0.001}),
        (np.arange(50, dtype="i2"), {"scale_factor": 1e-4, "add_offset": 1e6}),
        (np.arange(50) + 1.7e9, {"missing_value": -1.0}),
        (np.arange(2**24, 2**24 + 50, dtype="i4"), {"missing_value": np.int32(-1)}),
        (np.arange(2**60, 2**60 + 50, dtype="i8"), {"missing_value": -1}),
    ],
)
def test_no_precision_is_lost(tmp_path, stored, attributes):
    path = write_variable(tmp_path / "data.nc", stored, attributes)
    with netCDF4.Dataset(path) as file:
        expected = file["v"][...].data
    if stored.dtype == "i8":
        with pytest.raises(stoker.DataError, match=r'fit float64.*"dtype"'):
            deliver(path, CF)
        assert_same(deliver(path, CF | {"dtype": "int64"}), expected)
    else:
        assert_same(deliver(path, CF), expected.astype("f8"))


@pytest.mark.parametrize("name", ["missing_value", "valid_min", "valid_max", "scale_factor"])
def test_decode_must_be_said_where_it_matters(tmp_path, name):
    stored = np.arange(9, dtype="f4")
    path = write_variable(tmp_path / "data.nc", stored, {name: np.float32(4)})
    with pytest.raises(stoker.DataError, match=f'"{name}".*"decode"'):
        deliver(path, "v")
    assert_same(deliver(path, {"dataset": "v", "decode": "raw"}), stored)


@pytest.mark.parametrize("options", [{}, {"chunksizes": [2], "zlib": True}])
def test_what_was_never_written_is_missing_without_being_asked(tmp_path, options):
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as file:
        file.createDimension("time", 6)
        file.createVariable("v", "f4", ["time"], **options)[:3] = [1, 2, 3]
    assert_same(deliver(tmp_path / "data.nc", "v"), np.array([1, 2, 3, *[np.nan] * 3], "f4"))


def test_a_variable_that_lags_its_unlimited_dimension_is_not_paired_short(tmp_path):
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as file:
        file.createDimension("time", None)
        file.createVariable("a", "f4", ["time"])[:5] = 1
        file.createVariable("b", "f4", ["time"])[:3] = 1
    with pytest.raises(stoker.DataError, match='"b" has 3 rows but "a" has 5'):
        stoker.Loader(tmp_path / "data.nc")


def test_gaps_can_be_dropped_filled_or_refused_in_whole_numbers(tmp_path):
    path = write_variable(tmp_path / "data.nc", np.array([7, -9, 8], "i8"), fill_value=-9)
    whole = CF | {"dtype": "int64"}
    assert deliver(path, whole | {"missing": "drop"}).tolist() == [7, 8]
    assert deliver(path, whole | {"missing": -1}).tolist() == [7, -1, 8]
    with pytest.raises(stoker.DataError, match="row 1"):
        deliver(path, whole)


def test_large_ids_stay_apart_as_groups(tmp_path):
    ids = np.repeat(np.arange(4) + 2**60, 5)
    path = write_variable(tmp_path / "data.nc", ids, fill_value=-1)
    keys = {"group": CF, "split": [0, 0.5], "split_by": "groups"}
    assert_same(deliver(path, CF | {"dtype": "int64"}, **keys), ids[:10])


def test_a_dimension_without_a_variable_is_no_data(tmp_path):
    path = write_variable(tmp_path / "data.nc", np.ones((4, 4), "f4"))
    assert list(stoker.Loader(path).spec["fields"]) == ["v"]
    with pytest.raises(stoker.DataError, match="dimension that has no variable"):
        deliver(path, "time")


def test_a_variable_may_have_the_name_of_another_dimension(tmp_path):
    stored = np.arange(12, dtype="f4").reshape(4, 3)
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as file:
        add_variable(file, "x", stored, ("time", "x"))
    assert_same(deliver(tmp_path / "data.nc", "x"), stored)


def test_characters_strings_enums_and_flags_are_classes(tmp_path):
    names = ["rain", "sun", "rain", "fog"]
    codes = np.array([2, 5, 2, 1], "u1")
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as file:
        characters = np.array(names, "S4").view("S1").reshape(4, 4)
        add_variable(file, "characters", characters, ("time", "letter"))
        file.createVariable("strings", str, ["time"])[:] = np.array(names, object)
        weather = file.createEnumType("u1", "weather", {"rain": 2, "sun": 5, "fog": 1, "none": 9})
        file.createVariable("enum", weather, ["time"], fill_value=9)[:] = codes
        flags = {"flag_values": np.array([1, 2, 5], "u1"), "flag_meanings": "fog rain sun"}
        add_variable(file, "flags", codes, ("time",), flags)
    for name in ["characters", "strings"]:
        assert deliver_names(tmp_path / "data.nc", name) == names
    for name in ["enum", "flags"]:
        field = {"dataset": name, "classes": ["sun", "rain", "fog"]}
        assert deliver_names(tmp_path / "data.nc", field) == names
    assert_same(deliver(tmp_path / "data.nc", "flags"), codes)


ONES = np.ones((2, 3, 3), "f4")
DAYS = "days since 2000-01-01"


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ({"attributes": {"units": "K"}}, {"attributes": {"units": "degC"}}, "units"),
        ({"attributes": {"units": DAYS}}, {"attributes": {"units": DAYS[:-1] + "2"}}, "units"),
        (
            {"attributes": {"units": DAYS}},
            {"attributes": {"units": DAYS, "calendar": "360_day"}},
            "calendar",
        ),
        ({"coordinates": {"y": [1.0, 2, 3]}}, {"coordinates": {"y": [3.0, 2, 1]}}, "coordinates"),
        ({"dimensions": ["t", "y", "x"]}, {"dimensions": ["t", "x", "y"]}, "axis of"),
        (
            {"attributes": {"flag_values": [0, 1], "flag_meanings": "sea land"}},
            {"attributes": {"flag_values": [0, 1], "flag_meanings": "land sea"}},
            "code",
        ),
    ],
)
def test_files_that_mean_other_things_are_not_joined(tmp_path, first, second, words):
    paths = [write_variable(tmp_path / "a.nc", ONES, **first)]
    paths.append(write_variable(tmp_path / "b.nc", ONES, **second))
    with pytest.raises(stoker.DataError, match=f'b.nc: "v" .*{words}.*a.nc.*"join"'):
        deliver(paths, "v")
    assert len(deliver(paths, "v", join="position")) == 4
    assert len(deliver([paths[1], paths[1]], "v")) == 4


def test_files_may_differ_in_times_packing_and_the_precision_of_their_grid(tmp_path):
    grid = np.array([0.1, 0.2, 0.3])
    paths = [
        write_variable(
            tmp_path / f"{number}.nc",
            np.full((2, 3), 4, "i2"),
            {"scale_factor": np.float32(scale), "units": "K"},
            {"time": [2 * number, 2 * number + 1], "y": grid.astype(dtype)},
        )
        for number, (scale, dtype) in enumerate([(0.5, "f4"), (2, "f8")])
    ]
    assert deliver(paths, CF)[:, 0].tolist() == [2, 2, 8, 8]


def test_a_derived_stream_must_have_its_parents_units(tmp_path):
    train = stoker.Loader(write_variable(tmp_path / "a.nc", ONES, {"units": "K"}), ["v"])
    with pytest.raises(stoker.DataError, match=r'"degC" as its units, but "K"'):
        train.derive(write_variable(tmp_path / "b.nc", ONES, {"units": "degC"}))


def test_fields_from_other_files_must_be_of_the_same_times(tmp_path):
    paths = [
        write_variable(tmp_path / f"{number}.nc", ONES, coordinates={"time": times})
        for number, times in enumerate([[6, 12], [6, 12], [12, 18]])
    ]
    stoker.Loader(paths[0], {"x": "v", "y": {"dataset": "v", "files": paths[1]}}).close()
    with pytest.raises(stoker.DataError, match="other labels or coordinates"):
        stoker.Loader(paths[0], {"x": "v", "y": {"dataset": "v", "files": paths[2]}})


def test_channels_go_by_the_names_of_their_coordinate(tmp_path):
    stored = np.arange(24, dtype="f4").reshape(2, 3, 4)
    for name, order in {"a": [0, 1, 2], "b": [2, 0, 1]}.items():
        with netCDF4.Dataset(tmp_path / f"{name}.nc", "w") as file:
            add_variable(file, "v", stored[:, order], ("time", "band", "x"))
            bands = np.array(["red", "green", "blue"], object)[order]
            file.createVariable("band", str, ["band"])[:] = bands
    both = np.concatenate([stored, stored])
    assert_same(deliver(tmp_path / "*.nc", "v"), both)
    field = {"dataset": "v", "channel_axis": 0, "columns": ["blue", "red"]}
    assert_same(deliver(tmp_path / "*.nc", field), both[:, [2, 0]])


def test_a_derived_stream_must_have_its_parents_coordinates(tmp_path):
    def write_levels(name, levels):
        return write_variable(tmp_path / name, ONES, coordinates={"y": levels})

    train = stoker.Loader(write_levels("a.nc", [500, 700, 850]), ["v"])
    train.derive(write_levels("b.nc", [500.0, 700, 850])).close()
    with pytest.raises(stoker.DataError, match="3 from 850 to 500"):
        train.derive(write_levels("c.nc", [850, 700, 500]))
    train.derive(tmp_path / "c.nc", join="position").close()


def write_times(path, dates, units, calendar):
    with netCDF4.Dataset(path, "w") as file:
        add_variable(file, "v", np.ones(len(dates), "f4"), ["time"])
        times = netCDF4.date2num(dates, units, calendar).astype("f8")
        add_variable(file, "time", times, ["time"], {"units": units, "calendar": calendar})
    return path


@pytest.mark.parametrize(
    "calendar", ["standard", "proleptic_gregorian", "julian", "noleap", "366_day", "360_day"]
)
def test_rows_pair_by_their_dates_whatever_they_count_from(tmp_path, calendar):
    dates = netCDF4.num2date(np.arange(4) * 30, "days since 2020-01-01", calendar)
    x = write_times(tmp_path / "x.nc", dates, "hours since 1-1-1 00:00:0.0", calendar)
    write_times(tmp_path / "y0.nc", dates[:2], "days since 2020-01-01", calendar)
    write_times(tmp_path / "y1.nc", dates[2:], "minute since 2020-03-01T06:30:00Z", calendar)
    stoker.Loader(x, {"x": "v", "y": {"dataset": "v", "files": tmp_path / "y*.nc"}}).close()

    later = netCDF4.num2date(np.arange(2) * 30, "days since 2021-06-01", calendar)
    same_numbers = write_times(tmp_path / "z.nc", later, "days since 2021-06-01", calendar)
    with pytest.raises(stoker.DataError, match=r"z.nc, beside .*y0.nc: .*other labels"):
        stoker.Loader(tmp_path / "y0.nc", {"x": "v", "y": {"dataset": "v", "files": same_numbers}})


@pytest.mark.parametrize("name", ["station", "station_name"])
def test_stations_go_by_names_that_are_characters_or_auxiliary(tmp_path, name):
    stored = np.arange(6, dtype="f4").reshape(2, 3)
    for path, order in {"a.nc": [0, 1, 2], "b.nc": [2, 0, 1]}.items():
        with netCDF4.Dataset(tmp_path / path, "w", format="NETCDF4_CLASSIC") as file:
            attributes = {"coordinates": f"lat {name}"}
            add_variable(file, "v", stored[:, order], ("time", "station"), attributes)
            add_variable(file, "lat", np.float32([60, 47, 42])[order], ["station"])
            names = np.array(["Oslo", "Bern", "Rom"], "S4")[order].view("S1").reshape(3, 4)
            add_variable(file, name, names, ("station", "letter"))
    assert_same(deliver(tmp_path / "*.nc", "v"), np.tile(stored, (2, 1)))
    assert deliver(tmp_path / "*.nc", {"dataset": "v", "columns": ["Rom"]}).sum() == 14


def test_a_curved_grid_must_be_the_same_in_all_files(tmp_path):
    for path, lat in {"a.nc": np.eye(3), "b.nc": np.eye(3), "c.nc": np.eye(3)[::-1]}.items():
        with netCDF4.Dataset(tmp_path / path, "w") as file:
            add_variable(file, "v", ONES, ("time", "y", "x"), {"coordinates": "lat"})
            add_variable(file, "lat", lat, ("y", "x"))
    assert len(deliver(tmp_path / "[ab].nc", "v")) == 4
    with pytest.raises(stoker.DataError, match=r"c.nc: .* coordinate lat"):
        deliver(tmp_path / "*.nc", "v")


def test_a_flag_that_is_masked_has_no_class(tmp_path):
    flags = {"flag_values": np.int16([0, 1, 2, 3]), "flag_meanings": "sea land none bad"}
    flags |= {"missing_value": np.int16(2), "valid_max": np.int16(2)}
    path = write_variable(tmp_path / "data.nc", np.int16([1, 2, 3, -32767, 0]), flags)
    assert deliver(path, CF | {"classes": ["sea", "land"]}).tolist() == [1, -1, -1, -1, 0]


def test_a_time_that_xarray_left_out_is_a_gap(tmp_path):
    path = write_variable(tmp_path / "data.nc", np.int64([4, -(2**63), 6]), {"units": DAYS})
    assert deliver(path, {"dataset": "v", "missing": "drop"}).tolist() == [4, 6]


@pytest.mark.parametrize(
    ("starts", "rows", "is_broken"),
    [
        ([0, 24, 48], 4, False),
        ([0, 48], 4, True),
        ([24, 0], 4, True),
        ([0, 18], 4, True),
        ([0, 6, 12], 1, False),
        ([0, 6, 18], 1, True),
    ],
)
def test_windows_cross_no_break_in_time(tmp_path, starts, rows, is_broken):
    paths = [tmp_path / f"{number}.nc" for number in range(len(starts))]
    for path, start in zip(paths, starts, strict=True):
        with netCDF4.Dataset(path, "w") as file:
            hours = 6.0 * np.arange(rows)
            add_variable(file, "v", start + hours, ("time",))
            units = f"hours since 2000-01-{1 + start // 24:02} {start % 24:02}:00"
            add_variable(file, "time", hours, ("time",), {"units": units})
    keys = {"window": {"length": 2, "across": True}, "batch_size": 99, "shuffle": False}
    if is_broken:
        with pytest.raises(stoker.DataError, match="break in time"):
            stoker.Loader(paths, ["v"], **keys)
        keys["join"] = "position"
    with stoker.Loader(paths, ["v"], **keys) as loader:
        (batch,) = loader
        assert (np.diff(batch["v"]) == 6).all() != is_broken
