"""Every way of storing rows gives what h5py reads."""

import h5py
import numpy as np
import pytest

import stoker
from tests.support.files import check_epoch, read, values, write

SHAPE = (203, 30, 41)
LAYOUTS = {
    "contiguous": ({}, "direct"),
    "a chunk a row": ({"chunks": (1, 30, 41)}, "direct"),
    "tall chunks": ({"chunks": (50, 30, 41)}, "direct"),
    "tiles with edges": ({"chunks": (16, 7, 10)}, "direct"),
    "columns": ({"chunks": (203, 1, 1)}, "direct"),
    "chunks beyond the extent": ({"chunks": (300, 32, 64), "maxshape": (None, 32, 64)}, "direct"),
    "gzip": ({"compression": "gzip"}, "direct"),
    "gzip and shuffle": ({"chunks": (9, 30, 41), "compression": "gzip", "shuffle": True}, "direct"),
    "shuffle alone": ({"chunks": (5, 11, 41), "shuffle": True}, "direct"),
    "szip": ({"chunks": (8, 30, 41), "compression": "szip"}, "libhdf5"),
}


def reader_of(path, name="x"):
    datasets = stoker.inspect(path)["files"][0]["datasets"]
    return next(dataset["reader"] for dataset in datasets if dataset["name"] == name)


def check_file(path, names=("x",), **keys):
    expected = {name: read(path, name) for name in names}
    for shuffle in (True, False):
        with stoker.Loader(path, list(names), batch_size=17, shuffle=shuffle, **keys) as loader:
            check_epoch(loader, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_reads_as_in_h5py(tmp_path, layout):
    options, reader = LAYOUTS[layout]
    path = write(tmp_path / "data.h5", {"x": values(SHAPE)}, **options)
    assert reader_of(path) == reader
    check_file(path)


@pytest.mark.filterwarnings("ignore:.*in chunks of")
@pytest.mark.parametrize("shuffle", ["global", "pooled", False])
@pytest.mark.parametrize("chunks", [None, (40, 64, 9), (700, 8, 50)])
@pytest.mark.parametrize("compression", [None, 1])
def test_data_beyond_memory_reads_as_in_h5py(tmp_path, shuffle, chunks, compression):
    x = np.arange(1100 * 100 * 50, dtype="i4").reshape(1100, 100, 50)
    path = write(tmp_path / "data.h5", {"x": x}, chunks=chunks, compression=compression)
    with stoker.Loader(path, batch_size=64, shuffle=shuffle, memory="42MiB") as loader:
        check_epoch(loader, {"x": x})


@pytest.mark.parametrize("method", ["mapped", "buffered", "direct", "pread", "distant"])
@pytest.mark.parametrize("options", [{}, {"chunks": (1, 1501), "compression": 1}])
def test_every_way_of_reading_gives_the_same_rows(tmp_path, monkeypatch, method, options):
    monkeypatch.setenv("STOKER_IO", method)
    x = values((4000, 1501))
    path = write(tmp_path / "data.h5", {"x": x}, **options)
    with stoker.Loader(path, batch_size=700, shuffle="global", memory="44MiB") as loader:
        assert "row by row" in repr(loader)
        check_epoch(loader, {"x": x})


def test_rows_larger_than_one_read(tmp_path):
    path = write(tmp_path / "data.h5", {"x": values((5, 3, 700, 301)), "y": values((5, 1_300_001))})
    check_file(path, ["x", "y"])


@pytest.mark.parametrize("order", "<>")
def test_every_number_type_arrives_in_native_order(tmp_path, order):
    names = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "?"]
    datasets = {name: values((40, 5), order + name) for name in names}
    check_file(write(tmp_path / "plain.h5", datasets), names)
    check_file(write(tmp_path / "zipped.h5", datasets, compression=1, shuffle=True), names)


def test_each_file_may_have_its_own_layout_and_type(tmp_path):
    paths = [
        write(tmp_path / "0.h5", {"x": values((30, 6), "<i2")}),
        write(tmp_path / "1.h5", {"x": values((1, 6), ">u2")}, compression="gzip"),
        write(tmp_path / "2.h5", {"x": values((45, 6), ">i4")}, chunks=(7, 4)),
    ]
    check_file(paths)


@pytest.mark.parametrize("options", [{}, {"chunks": (4, 3)}, {"compression": 1}])
def test_a_user_block_moves_every_address(tmp_path, options):
    check_file(
        write(tmp_path / "data.h5", {"x": values((30, 7))}, {"userblock_size": 512}, **options)
    )


@pytest.mark.parametrize("user_block", [0, 512])
def test_what_was_never_written_is_the_fill_value(tmp_path, user_block):
    path = tmp_path / "data.h5"
    with h5py.File(path, "w", userblock_size=user_block) as file:
        file.create_dataset("x", (50, 8), "f4", chunks=(4, 4), fillvalue=7, compression=1)
        file["x"][10:21, 2:5] = 1
        file.create_dataset("y", (50,), "i2", fillvalue=-3)
    check_file(path, ["x", "y"])


def test_an_unlimited_axis_that_is_not_the_first(tmp_path):
    x = np.arange(24).reshape(4, 6)
    options = {"chunks": (2, 2), "maxshape": (4, None)}
    check_file(write(tmp_path / "data.h5", {"x": x}, {"libver": ("v110", "v110")}, **options))


def test_a_chunk_that_skipped_a_filter(tmp_path):
    path = write(tmp_path / "data.h5", {"x": values((8, 5))}, chunks=(2, 5), compression=1)
    with h5py.File(path, "a") as file:
        file["x"].id.write_direct_chunk((2, 0), np.full((2, 5), 3, "f4").tobytes(), filter_mask=1)
    assert read(path, "x")[2, 0] == 3
    check_file(path)


def test_links_and_virtual_datasets_lead_to_other_files(tmp_path):
    x = values((20, 3))
    write(tmp_path / "source.h5", {"x": x}, chunks=(3, 3), compression=1)
    layout = h5py.VirtualLayout(x.shape, x.dtype)
    layout[:] = h5py.VirtualSource("source.h5", "x", x.shape)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["external"] = h5py.ExternalLink("source.h5", "/x")
        file["soft"] = h5py.SoftLink("/external")
        file.create_virtual_dataset("virtual", layout)
    check_file(tmp_path / "data.h5", ["external", "soft", "virtual"])


def test_unsaid_fields_are_every_numeric_dataset(tmp_path):
    datasets = {"a/x": values((6, 2)), "count": 6, "names": [b"ab"] * 3, "y": values((6,), "u1")}
    with stoker.Loader(write(tmp_path / "data.h5", datasets)) as loader:
        check_epoch(loader, {"a/x": datasets["a/x"], "y": datasets["y"]})
