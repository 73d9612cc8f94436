"""MATLAB's version 7.3."""

import h5py
import numpy as np
import pytest
from scipy import sparse

import stoker
from tests.support.files import assert_same, deliver


def add(group, name, data, kind="double", **flags):
    node = group.create_group(name) if data is None else group.create_dataset(name, data=data)
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    node.attrs.update({f"MATLAB_{flag}": value for flag, value in flags.items()})
    return node


def test_an_empty_array_has_no_rows(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w") as file:
        add(file, "x", np.array([0, 3], "u8"), empty=np.uint8(1))
        add(file, "y", np.ones(2))
    with h5py.File(tmp_path / "b.mat", "w") as file:
        add(file, "x", np.array([5.0, 6, 7]))
    assert deliver(tmp_path / "*.mat", "x").tolist() == [5, 6, 7]
    assert list(stoker.Loader(tmp_path / "a.mat").spec["fields"]) == ["y"]
    with pytest.raises(stoker.DataError, match="has no rows"):
        deliver(tmp_path / "a.mat", "x")


def test_complex_and_sparse_arrays_have_their_values_and_objects_are_refused(tmp_path):
    matrix = sparse.random(6, 9, 0.3, "csc", random_state=0)
    with h5py.File(tmp_path / "a.mat", "w") as file:
        add(file, "z", np.array([(1, 2)], [("real", "f8"), ("imag", "f8")]))
        add(file, "when", np.array([[0xDD000000, 2]], "u4"), "datetime", object_decode=3)
        group = add(file, "s", None, sparse=np.uint64(6))
        group.update(
            data=matrix.data, ir=matrix.indices.astype("u8"), jc=matrix.indptr.astype("u8")
        )
    assert deliver(tmp_path / "a.mat", "z").tolist() == [1 + 2j]
    assert_same(deliver(tmp_path / "a.mat", "s"), matrix.toarray().T)
    with pytest.raises(stoker.DataError, match="MATLAB datetime"):
        deliver(tmp_path / "a.mat", "when")
