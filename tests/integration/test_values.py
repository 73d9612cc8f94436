"""scale, offset, shape and dtype."""

import numpy as np
import pytest

import stoker
from tests.support.files import check_epoch, values, write


@pytest.mark.parametrize("level", ["portable", "avx2", "best"])
@pytest.mark.parametrize("columns", [3, 5001])  # cached, and by row
def test_arithmetic_equals_numpy_in_double_precision(tmp_path, monkeypatch, level, columns):
    monkeypatch.setenv("STOKER_VECTOR", level)
    stored = {name: values((70, columns), name) for name in ["u1", "i2", "i8", "f2", "f4", "f8"]}
    fields = {name: {"dataset": name, "scale": 1 / 255, "offset": -0.3} for name in stored}
    expected = {name: (x.astype("f8") * (1 / 255) - 0.3).astype("f4") for name, x in stored.items()}
    check_epoch(stoker.Loader(write(tmp_path / "data.h5", stored), fields), expected)


def test_one_dataset_may_serve_several_fields(tmp_path):
    x = values((9, 28, 28), "u1")
    fields = {
        "image": {"dataset": "x", "shape": [28, 28, 1]},
        "flat": {"dataset": "/x", "shape": [784], "dtype": "float16"},
        "negated": {"dataset": "x", "scale": -1, "dtype": "int16"},
    }
    expected = {
        "image": x[..., None],
        "flat": x.reshape(9, 784).astype("f2"),
        "negated": -x.astype("i2"),
    }
    check_epoch(stoker.Loader(write(tmp_path / "data.h5", {"x": x}), fields), expected)


@pytest.mark.parametrize(
    ("stored", "value", "dtype"),
    [
        ("i8", 256, "uint8"),
        ("i1", -1, "uint64"),
        ("u8", 2**63, "int64"),
        ("i4", 2, "bool"),
        ("f4", 2.5, "int32"),
        ("f8", float("nan"), "int64"),
        ("f8", 2.0**63, "int64"),
        ("f8", 1e39, "float32"),
        ("i4", 70000, "float16"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error(tmp_path, stored, value, dtype):
    y = np.zeros(3000, stored)
    y[2500] = value
    path = write(tmp_path / "data.h5", {"y": y})
    loader = stoker.Loader(path, {"y": {"dtype": dtype}}, batch_size=1500, shuffle=False)
    batches = iter(loader)
    assert not next(batches)["y"].any()
    with pytest.raises(stoker.DataError, match=f'"y" gives .* in row 2,500, .* fit {dtype}'):
        next(batches)


def test_values_at_the_limits_fit(tmp_path):
    stored = {
        "a": np.array([2**63 - 1, 0], "u8"),
        "b": np.array([np.inf, np.nan]),
        "c": [-128.0, 127],
    }
    dtypes = {"a": "int64", "b": "float16", "c": "int8"}
    fields = {name: {"dtype": dtype} for name, dtype in dtypes.items()}
    expected = {name: np.asarray(stored[name]).astype(dtype) for name, dtype in dtypes.items()}
    check_epoch(stoker.Loader(write(tmp_path / "data.h5", stored), fields), expected)
