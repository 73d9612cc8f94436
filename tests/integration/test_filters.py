"""Filtered chunks read as in h5py, with no plug-in, and damaged ones are errors.

hdf5plugin teaches only this process's libhdf5. Workers are other programs, with their own.
"""

import struct
import subprocess
import zlib

import blosc2
import h5py
import hdf5plugin
import numpy as np
import pytest
import tables

import stoker
from tests.support.files import check_epoch, read, readers_of, write

# A filter's number, and the values that a writer gives it.
FILTERS = {
    "deflate": (1, (1,)),
    "shuffle": (2, ()),
    "fletcher32": (3, ()),
    "lzf": (32000, ()),
    "blosc": (32001, (0, 0, 0, 0, 5, 1, 1)),
    "lz4": (32004, (0,)),
    "lz4 in small blocks": (32004, (40,)),
    "bitshuffle": (32008, (0, 0)),
    "bitshuffle in small blocks": (32008, (24, 0)),
    "bitshuffle with lz4": (32008, (0, 2)),
    "bitshuffle with lz4 in small blocks": (32008, (8, 2)),
    "bitshuffle with zstd": (32008, (0, 3, 3)),
    "zstd": (32015, (3,)),
    "bzip2": (307, (1,)),
    "blosc2": (32026, (0, 0, 0, 0, 5, 1, 1)),
}
COMPRESSORS = ["lzf", "blosc", "lz4", "bitshuffle with lz4", "bitshuffle with zstd", "zstd"]
COMPRESSORS += ["bzip2", "blosc2"]


@pytest.fixture(autouse=True)
def no_plugins(monkeypatch, tmp_path):
    monkeypatch.setenv("HDF5_PLUGIN_PATH", str(tmp_path / "plugins"))
    (tmp_path / "plugins").mkdir()


def pipeline(*names):
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    for name in names:
        number, settings = FILTERS[name]
        creation.set_filter(number, h5py.h5z.FLAG_OPTIONAL, settings)
    return creation


def rows(dtype="i4", shape=(23, 1013)):
    """The first rows compress well, and the last ones not at all."""
    dtype = np.dtype(dtype)
    x = (np.arange(np.prod(shape)) // 7 % 100).astype(dtype).reshape(shape)
    noise = np.random.default_rng(0).bytes(x[-8:].nbytes)
    x[-8:] = np.frombuffer(noise, dtype).reshape(x[-8:].shape)
    return x


def filtered(x, *names):
    return x, {"chunks": (5, x.shape[1]), "dcpl": pipeline(*names)}


def check_file(path, reader):
    datasets = stoker.inspect(path)["files"][0]["datasets"]
    assert {dataset["reader"] for dataset in datasets} == {reader}
    expected = {dataset["name"]: read(path, dataset["name"]) for dataset in datasets}
    with stoker.Loader(path, list(expected), batch_size=9) as loader:
        check_epoch(loader, expected)


def write_virtual(path, source):
    """Its rows are mapped in turns, so libhdf5 reads it."""
    with h5py.File(source) as sources, h5py.File(path, "w") as file:
        for name, dataset in sources.items():
            layout = h5py.VirtualLayout(dataset.shape, dataset.dtype)
            whole = h5py.VirtualSource(source.name, name, dataset.shape)
            layout[::2], layout[1::2] = whole[::2], whole[1::2]
            file.create_virtual_dataset(name, layout)
    return path


def check_both_ways(tmp_path, datasets):
    path = write(tmp_path / "data.h5", datasets)
    check_file(path, "direct")
    check_file(write_virtual(tmp_path / "virtual.h5", path), "libhdf5")


def change_chunk(path, change, row=5):
    with h5py.File(path, "a") as file:
        mask, stored = file["x"].id.read_direct_chunk((row, 0))
        assert mask == 0
        file["x"].id.write_direct_chunk((row, 0), change(stored))


def error_of(path):
    with pytest.raises(stoker.DataError) as error, stoker.Loader(path, ["x"]) as loader:
        list(loader)
    return str(error.value)


@pytest.mark.parametrize("level", ["portable", "avx2", "best"])
def test_every_filter_reads_as_in_h5py(tmp_path, monkeypatch, level):
    if level != "best":
        monkeypatch.setenv("STOKER_VECTOR", level)
    types = ["u1", "i2", ">i4", "u8"]
    check_both_ways(tmp_path, {f"{n} {t}": filtered(rows(t), n) for n in FILTERS for t in types})


def test_filters_combine_in_any_order(tmp_path):
    # Bitshuffle's writer wants whole elements, which any number of bytes are.
    datasets = {
        f"{first}, {second}": filtered(rows("u1"), first, second)
        for first in FILTERS
        for second in FILTERS
        if FILTERS[first][0] != FILTERS[second][0]
    }
    datasets["all"] = filtered(
        rows(), "bitshuffle", "shuffle", "lz4", "fletcher32", "lzf", "blosc", "zstd", "deflate"
    )
    check_both_ways(tmp_path, datasets)


def test_every_codec_and_shuffle_of_blosc(tmp_path):
    datasets = {
        f"{codec} {shuffle}": (
            rows(),
            {"chunks": (5, 1013), **hdf5plugin.Blosc(codec, shuffle=shuffle)},
        )
        for codec in ["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"]
        for shuffle in range(3)
    }
    check_both_ways(tmp_path, datasets)


def test_every_codec_and_filter_of_blosc2(tmp_path):
    datasets = {
        f"{codec} {shuffle} {x.ndim}": (
            x,
            {"chunks": (15, *x.shape[1:]), **hdf5plugin.Blosc2(codec, filters=shuffle)},
        )
        for codec in ["blosclz", "lz4", "lz4hc", "zlib", "zstd"]
        for shuffle in range(4)
        for x in (rows(), rows(shape=(23,)))
    }
    check_both_ways(tmp_path, datasets)


def test_blosc2_with_padded_blocks_and_chunks_of_zeros(tmp_path):
    def in_blocks_of(block_bytes, x, chunks):
        settings = (0, block_bytes, 0, 0, 5, 1, 1)
        return x, {"chunks": chunks, "compression": 32026, "compression_opts": settings}

    wide = rows("i2", (23, 90_001))
    datasets = {
        "wide": in_blocks_of(0, wide, (11, 70_001)),
        "tiles": in_blocks_of(256, rows("u8", (23, 13, 7, 5)), (9, 11, 7, 3)),
        "zeros": in_blocks_of(256, np.zeros((23, 30), "f4"), (7, 13)),
        "flat zeros": in_blocks_of(0, np.zeros(23, "f8"), (20,)),
    }
    check_both_ways(tmp_path, datasets)


@pytest.mark.parametrize("library", ["bzip2", "blosc2", "blosc2:lz4", "blosc2:zstd"])
def test_what_pytables_compresses(tmp_path, library):
    x = rows("i2", (301, 37, 29))
    records = np.zeros(len(x), [("label", "i8"), ("wide", "i2", (37, 29))])
    records["label"], records["wide"] = np.arange(len(x)), x
    path = tmp_path / "data.h5"
    with tables.open_file(path, "w", filters=tables.Filters(5, library)) as file:
        file.create_carray("/", "tiled", obj=x, chunkshape=(200, 35, 27))
        file.create_earray("/", "grown", obj=x[:100]).append(x[100:])
        file.create_table("/", "table", obj=records[:150], chunkshape=64).append(records[150:])
        checked = tables.Filters(5, library, fletcher32=True)
        file.create_carray("/", "checked", obj=x, filters=checked)
    fields = {name: name for name in ("tiled", "grown", "checked")}
    fields |= {name: {"dataset": "table", "member": name} for name in ("label", "wide")}
    assert set(readers_of(path, fields).values()) == {"direct"}
    with stoker.Loader(path, fields, batch_size=50) as loader:
        check_epoch(loader, dict.fromkeys(fields, x) | {"label": records["label"]})


def write_frames(path, arrays):
    """Each of blosc2's own arrays becomes the one chunk of a dataset."""
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            options = {"chunks": array.shape, **hdf5plugin.Blosc2()}
            dataset = file.create_dataset(name, array.shape, array.dtype, **options)
            dataset.id.write_direct_chunk((0, 0), array.to_cframe())
    return path


def test_frames_that_blosc2_wrote_itself(tmp_path):
    x = rows()
    grid = {"chunks": (10, 600), "blocks": (4, 250)}
    changed = blosc2.asarray(x, contiguous=True, **grid)
    changed[:3] = x[-3:]
    bytedelta = {
        "filters": [blosc2.Filter.SHUFFLE, blosc2.Filter.BYTEDELTA],
        "filters_meta": [0, 4],
    }
    arrays = {
        "pieces": blosc2.asarray(x, **grid),
        "changed": changed,
        "bytedelta": blosc2.asarray(x, cparams=bytedelta, **grid),
        "dictionary": blosc2.asarray(x, cparams={"use_dict": True}, **grid),
        "nans": blosc2.nans(x.shape, "f4", **grid),
        "wide nans": blosc2.nans(x.shape, "f8", **grid),
        "sevens": blosc2.full(x.shape, 7, "i2", **grid),
    }
    with stoker.Loader(write_frames(tmp_path / "data.h5", arrays), list(arrays)) as loader:
        check_epoch(loader, {name: array[...] for name, array in arrays.items()})


def test_a_frame_whose_values_were_never_set_is_an_error(tmp_path):
    path = write_frames(tmp_path / "data.h5", {"x": blosc2.uninit((9, 9), "i4")})
    assert "Blosc2 frame is damaged" in error_of(path)


def test_a_chunk_cannot_make_blosc2_look_for_a_plugin(tmp_path):
    def name_grok(stored):
        frame = bytearray(stored)
        piece = int.from_bytes(frame[11:15], "big")
        frame[piece + 2] = frame[piece + 2] & 0x1F | 6 << 5
        frame[piece + 22] = blosc2.Codec.GROK.value
        return bytes(frame)

    path = write(tmp_path / "data.h5", {"x": filtered(rows(), "blosc2")})
    change_chunk(path, name_grok)
    assert "names a plug-in of Blosc2's" in error_of(path)


def test_fletcher32_at_the_edges_of_its_arithmetic(tmp_path):
    datasets = {
        f"{byte} {size}": filtered(np.full((5, size), byte, "u1"), "fletcher32")
        for byte in (0, 1, 255)
        for size in (1, 2, 64, 26214, 70_001)
    }
    check_file(write(tmp_path / "data.h5", datasets), "direct")


def test_the_checksum_of_libhdf5_before_1_6_3_is_accepted(tmp_path):
    path = write(tmp_path / "data.h5", {"x": filtered(rows(), "fletcher32")})
    change_chunk(path, lambda stored: stored[:-4] + stored[-3:-5:-1] + stored[-1:-3:-1])
    check_file(path, "direct")


def test_a_wrong_checksum_is_an_error(tmp_path):
    path = write(tmp_path / "data.h5", {"x": filtered(rows(), "fletcher32")})
    change_chunk(path, lambda stored: b"\x55" + stored[1:])
    message = error_of(path)
    assert all(part in message for part in ("data.h5", '"x"', "row 5", "Fletcher-32"))


@pytest.mark.parametrize("name", COMPRESSORS)
def test_a_chunk_cut_short_is_an_error_either_way(tmp_path, name):
    path = write(tmp_path / "data.h5", {"x": filtered(rows(), name)})
    change_chunk(path, lambda stored: stored[:-3])
    assert 'data.h5: "x" has a corrupt chunk at row 5' in error_of(path)
    assert "corrupt chunk" in error_of(write_virtual(tmp_path / "virtual.h5", path))


@pytest.mark.parametrize("name", ["lz4", "bitshuffle with lz4"])
@pytest.mark.parametrize(
    ("offset", "field"),
    [(0, struct.pack(">Q", 2**63)), (8, struct.pack(">I", 12)), (12, struct.pack(">I", 2**31))],
    ids=["total", "block", "stored block"],
)
def test_an_impossible_size_in_the_framing_is_an_error(tmp_path, name, offset, field):
    path = write(tmp_path / "data.h5", {"x": filtered(rows(), name)})
    change_chunk(path, lambda stored: stored[:offset] + field + stored[offset + len(field) :])
    assert "has a corrupt chunk at row 5" in error_of(path)
    assert "corrupt chunk" in error_of(write_virtual(tmp_path / "virtual.h5", path))


def test_libhdf5_undoes_the_other_filters_and_mixes_them_with_ours(tmp_path):
    x = (np.arange(40 * 64) % 1000).astype("i4").reshape(40, 64)
    narrow = h5py.h5t.STD_I32LE.copy()
    narrow.set_precision(20)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        for first in ["szip", "nbit", "scaleoffset"]:
            for second in [None, *COMPRESSORS]:
                if second and second.startswith("bitshuffle"):
                    continue  # its writer refuses what isn't whole elements
                creation = pipeline()
                creation.set_chunk((8, 64))
                if first == "szip":
                    creation.set_szip(h5py.h5z.SZIP_NN_OPTION_MASK, 8)
                elif first == "nbit":
                    creation.set_filter(h5py.h5z.FILTER_NBIT, h5py.h5z.FLAG_OPTIONAL)
                else:
                    creation.set_scaleoffset(h5py.h5z.SO_INT, 0)
                if second:
                    creation.set_filter(
                        FILTERS[second][0], h5py.h5z.FLAG_OPTIONAL, FILTERS[second][1]
                    )
                stored = narrow if first == "nbit" else h5py.h5t.STD_I32LE
                space = h5py.h5s.create_simple(x.shape)
                name = f"{first} {second}"
                h5py.h5d.create(file.id, name.encode(), stored, space, creation)
                file[name][...] = x
                np.testing.assert_array_equal(file[name], x)
    check_file(tmp_path / "data.h5", "libhdf5")


# Filter 300 inverts every bit. libhdf5 needs nothing of a plug-in but these two functions.
PLUGIN = """
#include <stddef.h>
static size_t invert(unsigned flags, size_t count, const unsigned* values, size_t bytes,
                     size_t* capacity, void** buffer) {
  for (size_t i = 0; i < bytes; ++i) ((unsigned char*)*buffer)[i] ^= 0xff;
  return bytes;
}
static const struct {
  int version, id;
  unsigned encodes, decodes;
  const char* name;
  void *can_apply, *set_local, *filter;
} type = {1, 300, 1, 1, "invert", 0, 0, invert};
int H5PLget_plugin_type(void) { return 0; }
const void* H5PLget_plugin_info(void) { return &type; }
"""


def write_inverted(path, x):
    with h5py.File(path, "w") as file:
        options = {"chunks": x.shape, "compression": 300, "allow_unknown_filter": True}
        dataset = file.create_dataset("x", x.shape, x.dtype, **options)
        dataset.id.write_direct_chunk((0, 0), (~x).tobytes())
    return path


def write_series(path, pattern, shape):
    """A virtual dataset over as many files as there are."""
    space = h5py.h5s.create_simple((0, shape[1]), (h5py.h5s.UNLIMITED, shape[1]))
    space.select_hyperslab((0, 0), (h5py.h5s.UNLIMITED, 1), (shape[0], 1), shape)
    creation = pipeline()
    creation.set_virtual(space, pattern.encode(), b"x", h5py.h5s.create_simple(shape))
    with h5py.File(path, "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.STD_I32LE, space, creation)
    return path


def test_a_plugin_is_named_when_missing_and_used_when_on_the_path(tmp_path):
    x = rows()
    path = write_inverted(tmp_path / "data0.h5", x)
    virtual = write_virtual(tmp_path / "virtual.h5", path)
    series = write_series(tmp_path / "series.h5", "data%b.h5", x.shape)
    for source in (path, virtual, series):
        with pytest.raises(stoker.DataError, match=r"filter 300.*HDF5_PLUGIN_PATH") as error:
            stoker.Loader(source, ["x"])
        assert "data0.h5" in str(error.value)

    library = tmp_path / "plugins/libinvert.so"
    compiler = ["cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-"]
    subprocess.run(compiler, input=PLUGIN, text=True, check=True)
    for source in (path, virtual, series):
        with stoker.Loader(source, ["x"]) as loader:
            check_epoch(loader, {"x": x})


def test_a_sound_stream_of_too_few_bytes_is_an_error(tmp_path):
    path = write(tmp_path / "data.h5", {"x": filtered(rows(), "deflate")})
    change_chunk(path, lambda stored: zlib.compress(zlib.decompress(stored)[:100]))
    assert "it holds 100 bytes, not 20260" in error_of(path)


def test_sound_lzf_of_too_few_bytes_is_an_error_either_way(tmp_path):
    path = write(tmp_path / "data.h5", {"x": filtered(rows(), "lzf")})
    change_chunk(path, lambda stored: b"\x02abc")  # three bytes as they are
    assert "it holds 3 bytes, not 20260" in error_of(path)
    assert "chunk size is incorrect" in error_of(write_virtual(tmp_path / "virtual.h5", path))
