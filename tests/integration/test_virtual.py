"""Virtual datasets."""

import time
import zlib

import h5py
import numpy as np
import pytest

import stoker
from tests.support.files import check_epoch, read, readers_of, values, write
from tests.support.processes import run_stoker

X = values((200, 6, 4), "i4")


def write_virtual(path, shape, *mappings, dtype=X.dtype):
    layout = h5py.VirtualLayout(shape, dtype)
    for place, source, taken in mappings:
        with h5py.File(source) as file:
            whole = h5py.VirtualSource(source.name, "x", file["x"].shape)
        layout[place] = whole if taken is None else whole[taken]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)
    return path


@pytest.fixture
def sources(tmp_path):
    zipped = write(tmp_path / "zipped.h5", {"x": X}, chunks=(16, 3, 4), compression=1)
    return write(tmp_path / "plain.h5", {"x": X + 1}), zipped


@pytest.mark.parametrize("shuffle", [False, "global", "pooled"])
def test_slices_of_whole_rows_are_read_directly(tmp_path, sources, shuffle):
    plain, zipped = sources
    one = write(tmp_path / "one.h5", {"x": X[0] + 2})
    path = write_virtual(
        tmp_path / "virtual.h5",
        (301, 6, 4),
        (np.s_[250:300], zipped, np.s_[7:57]),
        (np.s_[:200], zipped, None),
        (np.s_[200:250], plain, np.s_[100:150]),
        (300, one, None),
    )
    assert readers_of(path) == {"x": "direct"}
    check_epoch(stoker.Loader(path, shuffle=shuffle), {"x": read(path, "x")})


def test_windows_run_across_sources(tmp_path, sources):
    mappings = [(np.s_[:3], sources[0], np.s_[:3]), (np.s_[3:], sources[1], np.s_[9:12])]
    path = write_virtual(tmp_path / "virtual.h5", (6, 6, 4), *mappings)
    expected = np.stack([read(path, "x")[start : start + 4] for start in range(3)])
    check_epoch(stoker.Loader(path, window={"length": 4}), {"x": expected})


@pytest.mark.parametrize(
    ("shape", "place", "taken", "dtype"),
    [
        ((100, 6, 4), np.s_[:], np.s_[::2], "i4"),
        ((200, 3, 4), np.s_[:], np.s_[:, 1:4], "i4"),
        ((200, 6, 4), np.s_[:], None, "f8"),
    ],
    ids=["every other row", "some columns", "another type"],
)
def test_the_rest_is_left_to_libhdf5(tmp_path, sources, shape, place, taken, dtype):
    path = write_virtual(tmp_path / "virtual.h5", shape, (place, sources[1], taken), dtype=dtype)
    assert readers_of(path) == {"x": "libhdf5"}
    check_epoch(stoker.Loader(path), {"x": read(path, "x")})


def test_a_source_that_is_shorter_than_was_mapped_is_refused(tmp_path, sources):
    path = write_virtual(tmp_path / "virtual.h5", X.shape, (np.s_[:], sources[0], np.s_[:200]))
    write(sources[0], {"x": X[:150]})
    with pytest.raises(stoker.DataError, match=r"plain.h5 is \(150, 6, 4\), too small"):
        stoker.Loader(path)


def test_sources_are_found_beside_what_a_symbolic_link_leads_to(tmp_path, sources):
    path = write_virtual(tmp_path / "virtual.h5", X.shape, (np.s_[:], sources[1], None))
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/link.h5").symlink_to(path)
    check_epoch(stoker.Loader(tmp_path / "elsewhere/link.h5"), {"x": X})


@pytest.mark.parametrize("taken", [np.s_[:100], np.s_[::2]])
@pytest.mark.parametrize("filters", ["nbit", "scaleoffset", "scaleoffset gzip", "gzip"])
def test_a_short_chunk_is_seen_on_every_path(tmp_path, filters, taken):
    x = np.arange(200 * 24, dtype="i4").reshape(X.shape)
    stored, creation = h5py.h5t.STD_I32LE.copy(), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_chunk((50, 6, 4))
    if "nbit" in filters:
        stored.set_precision(17)
        creation.set_filter(h5py.h5z.FILTER_NBIT, h5py.h5z.FLAG_OPTIONAL)
    if "scaleoffset" in filters:
        creation.set_scaleoffset(h5py.h5z.SO_INT, 0)
    if "gzip" in filters:
        creation.set_deflate(1)
    source = tmp_path / "source.h5"
    with h5py.File(source, "w") as file:
        h5py.h5d.create(file.id, b"x", stored, h5py.h5s.create_simple(x.shape), creation)
        file["x"][...] = x
    path = write_virtual(tmp_path / "virtual.h5", (100, 6, 4), (np.s_[:], source, taken))
    check_epoch(stoker.Loader(path), {"x": x[taken]})

    with h5py.File(source, "r+") as file:
        chunk = file["x"].id.read_direct_chunk((50, 0, 0))[1]
        short = zlib.compress(zlib.decompress(chunk)[:-9]) if "gzip" in filters else chunk[:-9]
        file["x"].id.write_direct_chunk((50, 0, 0), short)
    for damaged in (source, path):
        with pytest.raises(stoker.DataError, match=r"corrupt chunk|chunk size is incorrect"):
            list(stoker.Loader(damaged))
        assert run_stoker("repack", damaged, "-o", tmp_path / "copy.h5").returncode == 1


def test_a_source_may_have_grown_since_it_was_mapped_whole(tmp_path, sources):
    path = write_virtual(tmp_path / "virtual.h5", X.shape, (np.s_[:], sources[0], None))
    write(sources[0], {"x": np.concatenate([X, X + 5])})
    check_epoch(stoker.Loader(path), {"x": X})
    write(sources[0], {"x": np.concatenate([X, X], 1)})
    with pytest.raises(stoker.DataError, match="not of the shape that it maps"):
        stoker.Loader(path)


def test_sources_are_looked_for_at_each_opening(tmp_path, monkeypatch):
    for version in "ab":
        (tmp_path / version).mkdir()
        source = write(tmp_path / version / "source.h5", {"x": X + ord(version)})
    mappings = [(np.s_[row : row + 1], source, np.s_[row : row + 1]) for row in range(len(X))]
    path = write_virtual(tmp_path / "virtual.h5", X.shape, *mappings)
    time.sleep(0.05)  # or the disk cache would keep nothing anyway
    for version in "ab":
        monkeypatch.setenv("HDF5_VDS_PREFIX", str(tmp_path / version))
        check_epoch(stoker.Loader(path), {"x": X + ord(version)})
