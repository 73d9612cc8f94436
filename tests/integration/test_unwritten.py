"""Rows that were never written are no data, unless their writer said what they hold."""

import itertools

import h5py
import numpy as np
import pytest

import stoker
from tests.support.files import deliver, write
from tests.support.processes import run_stoker

RAW = {"decode": "raw"}


def write_half(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (8,), "i4", chunks=(2,), **options)[:4] = [1, 2, 3, 4]
    return path


def write_virtual(path, source, taken):
    layout = h5py.VirtualLayout((8,), "i4")
    layout[taken] = h5py.VirtualSource(source, "x", (8,))[taken]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)
    return path


@pytest.mark.parametrize("options", [{}, {"compression": 1}, {"scaleoffset": 0}])
def test_chunks_that_were_never_written(tmp_path, options):
    path = write_half(tmp_path / "data.h5", **options)
    for source in (path, write_virtual(tmp_path / "virtual.h5", path, np.s_[:])):
        with pytest.raises(stoker.DataError, match=r'never written at row 4.*"raw"'):
            deliver(source, "x")
        assert deliver(source, RAW).tolist() == [1, 2, 3, 4, 0, 0, 0, 0]
        assert deliver(source, "x", rows=range(4)).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("fill", [0, -1])
def test_a_writers_own_fill_value_is_data(tmp_path, fill):
    path = write_half(tmp_path / "data.h5", fillvalue=fill)
    assert deliver(path, "x").tolist() == [1, 2, 3, 4, *[fill] * 4]


def test_a_contiguous_dataset_that_was_never_written(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_dataset("x", (8,), "i4")
    with pytest.raises(stoker.DataError, match="never written"):
        stoker.Loader(tmp_path / "data.h5")
    assert deliver(tmp_path / "data.h5", RAW).tolist() == [0] * 8


def test_a_virtual_dataset_with_holes(tmp_path):
    path = write_virtual(tmp_path / "virtual.h5", write_half(tmp_path / "data.h5"), np.s_[:3])
    with pytest.raises(stoker.DataError, match="a part was never written"):
        stoker.Loader(path)
    assert deliver(path, RAW).tolist() == [1, 2, 3, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("keys", [{}, {"shuffle": "pooled"}, {"window": {"length": 2}}])
def test_rows_that_are_left_out_do_no_harm_under_any_plan(tmp_path, keys):
    paths = [write_half(tmp_path / "a.h5"), tmp_path / "b.h5", write_half(tmp_path / "d.h5")]
    paths.insert(2, write_virtual(tmp_path / "c.h5", paths[0], np.s_[1:4]))
    with h5py.File(paths[1], "w") as file:
        file.create_dataset("x", (8,), "i4")
    rows = [0, 1, 2, 3, 17, 18, 19, 24, 25, 26, 27]
    with stoker.Loader(paths, rows=rows, **keys) as loader:
        assert {value for batch in loader for value in batch["x"].flat} == {1, 2, 3, 4}
    for more in ([4], [8, 9], [16]):
        with pytest.raises(stoker.DataError, match="never written at row"):
            list(stoker.Loader(paths, rows=rows + more, **keys))


def test_a_virtual_dataset_is_judged_by_just_what_it_takes(tmp_path):
    source = write_half(tmp_path / "data.h5")
    holed = write_virtual(tmp_path / "holed.h5", source, np.s_[:3])

    def write_mappings(*mappings):
        layout = h5py.VirtualLayout((4,), "i4")
        for place, path, taken in mappings:
            layout[place] = h5py.VirtualSource(path, "x", (8,))[taken]
        with h5py.File(tmp_path / "virtual.h5", "w") as file:
            file.create_virtual_dataset("x", layout)
        return tmp_path / "virtual.h5"

    sound = write_mappings((np.s_[:2], source, np.s_[0:4:2]), (np.s_[2:], holed, np.s_[1:3]))
    assert deliver(sound, "x").tolist() == [1, 3, 2, 3]
    for mappings in [
        [(np.s_[:2], source, np.s_[:2]), (np.s_[:2], source, np.s_[2:4])],
        [(np.s_[:], source, np.s_[::2])],
        [(np.s_[:], holed, np.s_[:4])],
    ]:
        with pytest.raises(stoker.DataError, match="a part was never written"):
            stoker.Loader(write_mappings(*mappings))


def test_a_growing_virtual_dataset_with_one_source_behind(tmp_path):
    unlimited = h5py.h5s.UNLIMITED
    layout = h5py.VirtualLayout((4, 2), "i4", (None, 2))
    with h5py.File(tmp_path / "data.h5", "w") as file:
        for column, rows in enumerate([4, 3]):
            source = file.create_dataset(
                f"c{column}", data=np.ones((rows, 1), "i4"), maxshape=(None, 1)
            )
            layout[:unlimited, column : column + 1] = h5py.VirtualSource(source)[:unlimited, :]
        file.create_virtual_dataset("x", layout)
    assert deliver(tmp_path / "data.h5", "x", rows=range(3)).tolist() == [[1, 1]] * 3
    with pytest.raises(stoker.DataError, match="never written"):
        deliver(tmp_path / "data.h5", "x")


def test_repacking_does_not_make_them_data(tmp_path):
    paths = [write_half(tmp_path / "data.h5"), tmp_path / "copy.h5", tmp_path / "again.h5"]
    for source, copy in itertools.pairwise(paths):
        assert run_stoker("repack", source, "-o", copy).returncode == 0
        with pytest.raises(stoker.DataError, match=r'repacked from .* never written.*"raw"'):
            stoker.Loader(copy)
        assert deliver(copy, RAW, rows=range(4)).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("options", [{}, {"scaleoffset": 0}])
@pytest.mark.parametrize("chunk", [77, 11])
def test_a_chunk_that_is_listed_but_lost_is_not_taken_for_unwritten(tmp_path, chunk, options):
    path = write(
        tmp_path / "data.h5", {"x": np.arange(77)}, chunks=(chunk,), fillvalue=-1, **options
    )
    content = bytearray(path.read_bytes())
    first_key = content.index(b"TREE\x01") + 24
    content[first_key + 8] = 77  # the row at which it starts
    path.write_bytes(content)
    with pytest.raises(stoker.DataError, match="lists other chunks"):
        deliver(path, "x")
