"""missing, normalize and one_hot."""

import pickle

import numpy as np
import pytest

import stoker
from tests.support.files import check_epoch, values, write


@pytest.fixture(scope="module")
def x():
    x = values((40_000, 5, 7), "f8") * np.arange(7) + 1e9
    x[::11, 2, 3] = np.nan
    return x


@pytest.fixture(scope="module")
def path(tmp_path_factory, x):
    return write(tmp_path_factory.mktemp("normalize") / "data.h5", {"x": x}, chunks=(500, 5, 7))


def statistics_of(loader):
    return loader.spec["fields"]["x"]["normalize"]


def test_standard_uses_the_training_rows_and_ignores_what_is_missing(path, x):
    field = {"normalize": "standard", "missing": "keep", "scale": 2, "columns": [0, 3, 6]}
    field["channel_axis"] = -1
    train = stoker.Loader(path, {"x": field}, split=[0, 0.7], batch_size=4096)
    picked = 2 * x[..., [0, 3, 6]]
    mean = 2e9 + np.nanmean(picked[:28_000] - 2e9, (0, 1))
    std = np.nanstd(picked[:28_000] - 2e9, (0, 1))
    std[0] = 1  # the first column is constant
    assert statistics_of(train)["mean"] == pytest.approx(mean, rel=1e-15)
    assert statistics_of(train)["std"] == pytest.approx(std, rel=1e-7)

    valid = train.derive(split=[0.7, 1])
    assert (
        statistics_of(valid)
        == statistics_of(pickle.loads(pickle.dumps(valid)))
        == statistics_of(train)
    )
    for batch in valid:
        assert batch["x"].dtype == np.float32
        np.testing.assert_allclose(batch["x"], (picked[batch.indices] - mean) / std, atol=1e-5)


def test_statistics_have_the_same_bits_on_any_machine(path, monkeypatch):
    results = []
    for workers, memory, level in [
        (1, "2GiB", "best"),
        (2, "64MiB", "avx2"),
        (5, "1GiB", "portable"),
    ]:
        monkeypatch.setenv("STOKER_VECTOR", level)
        field = {"normalize": "standard", "missing": 0, "channel_axis": 1}
        results.append(
            statistics_of(stoker.Loader(path, {"x": field}, workers=workers, memory=memory))
        )
    assert results[0] == results[1] == results[2]


def test_given_statistics_apply_along_the_last_axis(tmp_path):
    x = values((9, 700, 3), "u1")
    field = {"normalize": {"mean": [1, 2, 3], "std": 4}}
    expected = ((x - np.array([1.0, 2, 3])) / 4).astype("f4")
    check_epoch(stoker.Loader(write(tmp_path / "data.h5", {"x": x}), {"x": field}), {"x": expected})


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("field", [{"missing": "error"}, {"normalize": "standard"}])
def test_nan_is_an_error_that_names_its_row(tmp_path, dtype, field):
    x = np.ones((50, 3000), dtype)
    x[37, 2999] = np.nan
    loader = stoker.Loader(
        write(tmp_path / "data.h5", {"x": x}), {"x": field}, window={"length": 3}
    )
    with pytest.raises(stoker.DataError, match=r'"x" has NaN in row 37. Set "missing"'):
        list(loader)


def test_one_hot_takes_any_whole_numbers_and_refuses_other_classes(tmp_path):
    y = np.array([[1.0, 3], [2, 2], [3, 1]])
    path = write(tmp_path / "data.h5", {"y": y})
    field = {"offset": -1, "one_hot": 3, "dtype": "float16"}
    check_epoch(stoker.Loader(path, {"y": field}), {"y": np.eye(3, dtype="f2")[y.astype(int) - 1]})
    with pytest.raises(
        stoker.DataError, match=r"gives class 3 in row 0, but .* has classes 0 to 2"
    ):
        list(stoker.Loader(path, {"y": {"one_hot": 3}}, shuffle=False))


@pytest.mark.parametrize("window", [None, {"length": 2}])
@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 40, 50)])
@pytest.mark.parametrize("axis", [0, 1, -1, "none"])
def test_statistics_and_columns_go_by_the_channel_axis(tmp_path, axis, shape, window):
    x = values((30, *shape)) + np.indices(shape, "f4").prod(0)
    path = write(tmp_path / "data.h5", {"x": x})
    field = {"normalize": "standard", "channel_axis": axis}
    others = None
    if axis != "none":
        field["columns"] = [2, 0]
        x = x.take([2, 0], axis % 3 + 1)
        others = tuple(other for other in range(4) if other != axis % 3 + 1)
    x = x.astype("f8")
    expected = (x - x.mean(others, keepdims=True)) / x.std(others, keepdims=True)
    train = stoker.Loader(path, {"x": field}, window=window)
    for loader in (train, train.derive(), stoker.Loader(path, train.spec["fields"], window=window)):
        batch = next(iter(loader))
        rows = batch.indices[:, None] + [0, 1] if window else batch.indices
        np.testing.assert_allclose(batch["x"], expected[rows], atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "is_plain"), [((7,), True), ((8, 8, 3), True), ((3, 8, 8), False), ((8, 8), False)]
)
def test_the_channel_axis_must_be_said_unless_it_is_plain(tmp_path, shape, is_plain):
    path = write(tmp_path / "data.h5", {"x": values((9, *shape))})
    fields = {"x": {"normalize": "standard"}}
    if is_plain:
        assert len(statistics_of(stoker.Loader(path, fields))["mean"]) == shape[-1]
    else:
        with pytest.raises(stoker.SpecError, match='Set "channel_axis"'):
            stoker.Loader(path, fields)
