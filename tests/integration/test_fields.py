"""The keys that say where a field's values are: member, axis, decode, files and "*"."""

import h5py
import numpy as np
import pytest

import stoker
from tests.support.files import check_epoch, readers_of, values, write

RECORD = np.dtype(
    [
        ("id", ">i4"),
        ("name", "S5"),
        ("at", "<f4", (2, 3)),
        ("to", ">f8", (2, 3)),
        ("in", [("a", "u1"), ("b", "<i2")]),
    ]
)


def records(dtype, rows=41):
    table = np.zeros(rows, dtype)
    for seed, name in enumerate(["id", "at", "to"]):
        table[name] = values(table[name].shape, table[name].dtype, seed)
    table["in"]["a"], table["in"]["b"] = values((rows,), "u1"), values((rows,), "i2")
    table["name"] = b"abc"
    return table


@pytest.mark.parametrize("options", [{}, {"chunks": (7,), "compression": 1, "shuffle": True}])
@pytest.mark.parametrize("text", ["S5", h5py.string_dtype()])
def test_members_of_records(tmp_path, options, text):
    table = records([(name, text if name == "name" else RECORD[name]) for name in RECORD.names])
    members = {
        "id": "id",
        "at": "at",
        "b": "in/b",
        "pair": ["in/a", "in/b"],
        "arrays": ["at", "to"],
        "one": ["id"],
    }
    expected = {
        "id": table["id"],
        "at": table["at"],
        "b": table["in"]["b"],
        "pair": np.stack([table["in"]["a"], table["in"]["b"]], -1),
        "arrays": np.stack([table["at"], table["to"]], -1),
        "one": table["id"][:, None],
    }
    fields = {name: {"dataset": "table", "member": member} for name, member in members.items()}
    loader = stoker.Loader(write(tmp_path / "data.h5", {"table": table}, **options), fields)
    check_epoch(loader, expected)
    assert readers_of(tmp_path / "data.h5", fields)["id"] == (
        "direct" if text == "S5" else "libhdf5"
    )


def test_complex_numbers_enums_and_array_types(tmp_path):
    z = values((20, 3)) + 1j * values((20, 3), seed=1)
    colours = np.arange(20, dtype=h5py.enum_dtype({str(n): n for n in range(20)}, ">i2"))
    path = write(tmp_path / "data.h5", {"c8": z, "c16": z.astype(">c16"), "colours": colours})
    with h5py.File(path, "a") as file:
        file.create_dataset("vectors", (20,), "(3,)f4")[...] = z.real
    expected = {
        "c16": z.astype("c16"),
        "c8": z,
        "colours": np.arange(20, dtype="i2"),
        "vectors": z.real,
    }
    check_epoch(stoker.Loader(path), expected)
    fields = {"parts": {"dataset": "c8", "member": ["r", "i"]}, "c16": {"dtype": "complex64"}}
    check_epoch(stoker.Loader(path, fields), {"parts": np.stack([z.real, z.imag], -1), "c16": z})


@pytest.mark.filterwarnings("ignore:.*in chunks of")
@pytest.mark.parametrize("keys", [{}, {"memory": "40MiB"}, {"memory": "40MiB", "shuffle": False}])
@pytest.mark.parametrize("options", [{}, {"chunks": (30, 40, 100), "compression": 1}])
def test_samples_along_the_last_axis_as_matlab_saves_them(tmp_path, keys, options):
    x = np.arange(30 * 40 * 5000, dtype="f4").reshape(30, 40, 5000)
    path = write(tmp_path / "data.mat", {"x": x}, {"userblock_size": 512}, **options)
    check_epoch(stoker.Loader(path, {"x": {"axis": -1}}, **keys), {"x": np.moveaxis(x, -1, 0)})


def test_each_file_is_unpacked_by_its_own_attributes(tmp_path):
    stored = np.array([0, 100, -1, -2], "i2")
    for name, scale in [("a", 0.5), ("b", 2.0)]:
        with h5py.File(tmp_path / f"{name}.nc", "w") as file:
            file["t"] = stored
            file["t"].attrs.update(
                scale_factor=scale, add_offset=[10.0], _FillValue=stored[2:3], _Unsigned="true"
            )
    decoded = np.array([10, 60, np.nan, 32777, 10, 210, np.nan, 131078], "f4")
    fields = {"t": {"decode": "cf"}, "raw": {"dataset": "t", "decode": "raw"}}
    check_epoch(stoker.Loader(tmp_path / "*.nc", fields), {"t": decoded, "raw": np.tile(stored, 2)})


def test_a_field_may_have_files_of_its_own(tmp_path):
    x = values((12, 2))
    write(tmp_path / "x0.h5", {"x": x[:5]})
    write(tmp_path / "x1.h5", {"x": x[5:]})
    fields = {"x": "x", "y": {"files": write(tmp_path / "labels.h5", {"y": np.arange(12)})}}
    loader = stoker.Loader(tmp_path / "x?.h5", fields)
    check_epoch(loader, {"x": x, "y": np.arange(12)})
    with pytest.raises(stoker.DataError, match=r'"y" has 12 rows but "x" has 5'):
        stoker.Loader(tmp_path / "x0.h5", fields)
    with pytest.raises(stoker.SpecError, match=r'"y" has "files" of its own'):
        loader.derive(files=[tmp_path / "x1.h5", tmp_path / "x0.h5"])


def write_groups(path, count):
    images = values((count, 5, 6), "u1") // 2  # libhdf5 1.14.5 can't undo a scale-offset of 8 bits
    with h5py.File(path, "w") as file:
        for index in np.random.default_rng(0).permutation(count):
            options = [{}, {"compression": 1}, {"chunks": (2, 4)}, {"scaleoffset": 0}][index % 4]
            file.create_dataset(f"case{index:04}/image", data=images[index], **options)
            file[f"case{index:04}/label"] = index
        file["about"] = "not a group"
    return images


def test_one_group_a_sample(tmp_path):
    images = write_groups(tmp_path / "data.h5", 1200)
    loader = stoker.Loader(tmp_path / "data.h5", {"x": "*/image", "y": "/*/label"})
    check_epoch(loader, {"x": images, "y": np.arange(1200)})


def test_groups_that_lack_different_fields_are_not_misaligned(tmp_path):
    write_groups(tmp_path / "data.h5", 5)
    with h5py.File(tmp_path / "data.h5", "a") as file:
        del file["case0001/image"], file["case0003/label"]
    with pytest.raises(
        stoker.DataError, match=r'"\*/label" matches "case0001", but "\*/image" has no'
    ):
        stoker.Loader(tmp_path / "data.h5", ["*/image", "*/label"])


@pytest.fixture(scope="module")
def oddities(tmp_path_factory):
    path = tmp_path_factory.mktemp("fields") / "data.h5"
    sparse = {f"sparse/{name}": [1] for name in ("data", "indices", "indptr")}
    write(
        path,
        {
            "table": records(RECORD),
            "x": values((4, 3)),
            "z": [1j],
            "g/a/v": [1],
            "g/b/v": [1, 2],
            **sparse,
        },
    )
    with h5py.File(path, "a") as file:
        file.create_dataset("ragged", (4,), h5py.vlen_dtype("f4"))
        file["dangling"] = h5py.ExternalLink("gone.h5", "/x")
    return path


@pytest.mark.parametrize(
    ("field", "words"),
    [
        (
            "table",
            'Name one or more of their members with "member": "id", "name", "at", "to", "in/a"',
        ),
        ({"dataset": "table", "member": "idd"}, 'no member "idd". Did you mean "id"?'),
        ({"dataset": "table", "member": ["id", "name"]}, "can't be stacked"),
        ({"dataset": "table", "member": ["id", "at"]}, "can't be stacked"),
        ({"dataset": "x", "member": "id"}, "holds float32, not records"),
        ({"dataset": "x", "axis": 2}, 'has 2 axes, so "axis" can\'t be 2'),
        ({"dataset": "x", "columns": [3]}, '"columns" has 3, but the last axis has 3'),
        ({"dataset": "x", "steps": [0, 1]}, '"steps" counts within a "window"'),
        ({"dataset": "z", "scale": 2}, "its values are complex"),
        ("ragged", "lists of varying length, which is ragged"),
        ("sparse", "is a sparse matrix"),
        ("dangling", "is a link that leads to no dataset"),
        ("g/*/v", 'Set "ragged" to true'),
        ("g/*/w", "matches no dataset"),
        ("*/v", "is a link that leads to no dataset"),
    ],
)
def test_what_cannot_be_a_field_says_what_it_is(oddities, field, words):
    with pytest.raises(stoker.Error) as refusal:
        stoker.Loader(oddities, {"field": field})
    assert words in str(refusal.value)
