"""Seeded random files, against what H5Dread gives h5py."""

import ctypes
import os

import h5py
import hdf5plugin
import numpy as np
import pytest

import stoker
from tests.support.files import check_epoch, readers_of, values, write
from tests.support.processes import run_python

TYPES = ["u1", "<i2", ">i2", ">u4", "<i8", "<f2", ">f4", "<f4", ">f8", "?"]
DIRECT_FILTERS = [
    {},
    {"compression": 1},
    {"compression": 1, "shuffle": True, "fletcher32": True},
    {"compression": "lzf"},  # random values don't shrink, so chunks skip it
    dict(hdf5plugin.LZ4()),
    dict(hdf5plugin.Zstd()),
    dict(hdf5plugin.Blosc()),
    dict(hdf5plugin.Bitshuffle()),
]


def libhdf5_of_h5py():
    """For the one setting that h5py has no name for."""
    with open("/proc/self/maps") as maps:
        return ctypes.CDLL(
            next(line.split()[-1] for line in maps if "h5py" in line and "libhdf5-" in line)
        )


def create_dataset(file, name, rows, random):
    """Returns the field's keys and the reader that should serve it."""

    def pick(options):
        return options[random.integers(len(options))]

    shape = [int(extent) for extent in random.integers(1, 14, random.integers(0, 3))]
    axis = int(random.integers(len(shape) + 1)) if random.random() < 0.3 else 0
    shape.insert(axis, rows)
    dtype = np.dtype(pick(TYPES))
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options, reader = {"dcpl": creation}, "direct"
    storage = pick(["contiguous", "compact", *["chunked"] * 6])
    if storage == "compact" and np.prod(shape) * dtype.itemsize < 60_000:
        creation.set_layout(h5py.h5d.COMPACT)
        reader = "libhdf5"
    elif storage == "chunked":
        options["chunks"] = tuple(int(random.integers(1, extent + 1)) for extent in shape)
        options["maxshape"] = tuple(pick([extent, extent, extent + 3, None]) for extent in shape)
        if dtype.kind in "iu" and dtype.itemsize < 8 and random.random() < 0.15:
            options["scaleoffset"], reader = 0, "libhdf5"
        else:
            options |= pick(DIRECT_FILTERS)
        if random.random() < 0.2:
            creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)  # the implicit index
    data = values(shape, dtype, random.integers(99))
    if "scaleoffset" in options:
        data %= 16  # libhdf5 can't read back values that span their whole type
    options["fillvalue"] = data.flat[0]
    dataset = file.create_dataset(name, shape, dtype, **options)

    writes = pick(["all", "all", "some", "none"])
    if writes == "all":
        dataset[...] = data
    for _ in range(3 if writes == "some" else 0):
        part = tuple(slice(start := int(random.integers(extent)), start + 4) for extent in shape)
        dataset[part] = data[part]
    if writes == "none" and not options.get("chunks"):
        reader = "libhdf5"
    return {"axis": axis}, reader


@pytest.mark.parametrize("seed", range(int(os.environ.get("STOKER_TEST_SEEDS", 25))))
def test_a_random_file_reads_as_in_h5py_by_the_expected_path(tmp_path, seed):
    random = np.random.default_rng(seed)
    path, rows = tmp_path / "data.h5", int(random.integers(1, 90))
    libver = ["earliest", "v108", "v110"][seed % 3]
    with h5py.File(
        path, "w", libver=(libver, "v110"), userblock_size=[0, 512, 4096][seed // 3 % 3]
    ) as file:
        made = {f"d{index}": create_dataset(file, f"d{index}", rows, random) for index in range(30)}
    fields = {name: keys for name, (keys, _) in made.items()}
    with h5py.File(path) as file:
        expected = {
            name: np.moveaxis(file[name][...], keys["axis"], 0) for name, keys in fields.items()
        }
    for shuffle in (True, False):
        with stoker.Loader(path, fields, batch_size=7, shuffle=shuffle) as loader:
            check_epoch(loader, expected)
    assert readers_of(path, fields) == {name: reader for name, (_, reader) in made.items()}


def test_edge_chunks_that_are_stored_unfiltered(tmp_path):
    x = values((23, 11))
    with h5py.File(tmp_path / "data.h5", "w", libver=("v110", "v110")) as file:
        creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        creation.set_chunk((5, 4))
        creation.set_deflate(1)
        assert libhdf5_of_h5py().H5Pset_chunk_opts(ctypes.c_int64(creation.id), 2) == 0
        space = h5py.h5s.create_simple(x.shape)
        h5py.Dataset(h5py.h5d.create(file.id, b"x", h5py.h5t.IEEE_F32LE, space, creation))[...] = x
    with stoker.Loader(tmp_path / "data.h5") as loader:
        check_epoch(loader, {"x": x})
    assert readers_of(tmp_path / "data.h5") == {"x": "direct"}


def test_a_dataset_that_is_never_filled_has_no_stale_bytes(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["a"] = np.full((40, 9), 5, "f4")
        file.create_dataset("x", (40, 9), "f4", chunks=(4, 9), fill_time="never")[8:12] = 1
    expected = np.zeros((40, 9), "f4")
    expected[8:12] = 1
    check_epoch(stoker.Loader(tmp_path / "data.h5", {"x": {"decode": "raw"}}), {"x": expected})


def test_external_storage_is_read_and_must_be_whole(tmp_path):
    x = values((30, 4))
    external = [(str(tmp_path / "a.bin"), 8, 200), (str(tmp_path / "b.bin"), 0, 280)]
    path = write(tmp_path / "data.h5", {"x": x}, external=external)
    check_epoch(stoker.Loader(path), {"x": x})
    os.truncate(tmp_path / "b.bin", 100)
    with pytest.raises(
        stoker.DataError, match=r'"x" keeps its values in .*b.bin, which is too short'
    ):
        stoker.Loader(path)


def test_a_truncated_file_names_the_dataset(tmp_path):
    path = write(tmp_path / "data.h5", {"x": values((3000, 9))})
    os.truncate(path, 50_000)
    with pytest.raises(stoker.DataError, match=r'data.h5: .* to read "x" .*truncated'):
        stoker.Loader(path, ["x"])


def test_a_flag_left_by_a_dead_writer(tmp_path):
    script = """
        import os, sys, h5py
        file = h5py.File(sys.argv[1], "w", libver=("v110", "v110"))
        file["x"] = [1, 2]
        file.flush()
        os._exit(0)
    """
    run_python(script, tmp_path / "data.h5")
    with pytest.raises(stoker.DataError, match=r'data.h5: .* to read "x" .*h5clear -s'):
        stoker.Loader(tmp_path / "data.h5", ["x"])


def test_thousands_of_files_with_few_descriptors(tmp_path):
    layouts = [{}, {"chunks": (2, 700), "maxshape": (None, 1100)}, {"compression": 1}]
    for index in range(5000):
        x = np.full((index % 3, 1100), index, "f4")
        write(tmp_path / f"{index:04}.h5", {"x": x}, **layouts[index // 3 % 3] if len(x) else {})
    script = """
        import resource, sys, numpy as np, stoker
        from tests.support.files import check_epoch
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        rows = np.repeat(np.arange(5000, dtype="f4"), np.arange(5000) % 3)
        for keys in ({}, {"shuffle": "global", "memory": "40MiB", "batch_size": 300}):
            check_epoch(stoker.Loader(sys.argv[1], **keys), {"x": np.tile(rows[:, None], 1100)})
    """
    run_python(script, tmp_path / "*.h5")
