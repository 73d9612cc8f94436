"""Rows that were never written are no data, unless their writer said what they hold."""

import h5py
import numpy as np
import pytest

import stoker
from tests.support.files import deliver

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
