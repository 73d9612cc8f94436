"""Rows that are paired by position: "sort", and the names of matches and of files."""

import numpy as np
import pytest

import stoker
from tests.support.files import check_epoch, deliver, write

NUMBERS = np.arange(12)
BY_BYTES = sorted(NUMBERS, key=str)


def test_numbered_matches_beside_a_plain_array_need_a_sort(tmp_path):
    path = write(tmp_path / "data.h5", {f"s{n}/x": n for n in NUMBERS} | {"y": NUMBERS})
    assert deliver(path, "*/x").tolist() == BY_BYTES
    fields = {"x": "s*/x", "y": "y"}
    with pytest.raises(stoker.SpecError, match='Set "sort"'):
        stoker.Loader(path, fields)
    check_epoch(stoker.Loader(path, fields, sort="numeric"), {"x": NUMBERS, "y": NUMBERS})
    check_epoch(stoker.Loader(path, fields, sort="bytes"), {"x": np.array(BY_BYTES), "y": NUMBERS})


def test_padded_numbers_need_no_sort(tmp_path):
    path = write(tmp_path / "data.h5", {f"s{n:02}/x": n for n in NUMBERS} | {"y": NUMBERS})
    check_epoch(stoker.Loader(path, {"x": "s*/x", "y": "y"}), {"x": NUMBERS, "y": NUMBERS})


@pytest.mark.parametrize("glob", [lambda folder: folder / "x*", lambda folder: folder.glob("x*")])
def test_numbered_files_beside_one_of_labels_need_a_sort(tmp_path, glob):
    for number in NUMBERS:
        write(tmp_path / f"x{number}.h5", {"x": [number]})
    fields = {"x": "x", "y": {"files": write(tmp_path / "y.h5", {"y": NUMBERS})}}
    assert deliver(glob(tmp_path), "x").tolist() == BY_BYTES
    with pytest.raises(stoker.SpecError, match='Set "sort"'):
        stoker.Loader(glob(tmp_path), fields)
    loader = stoker.Loader(glob(tmp_path), fields, sort="numeric")
    check_epoch(loader, {"x": NUMBERS, "y": NUMBERS})
    check_epoch(loader.derive(), {"x": NUMBERS, "y": NUMBERS})


def test_two_globs_must_match_the_same_names(tmp_path):
    for name in ["x_a", "x_b", "x_c", "y_a", "y_c", "y_d"]:
        write(tmp_path / f"{name}.h5", {"v": [1]})
    fields = {"x": "v", "y": {"dataset": "v", "files": tmp_path / "y_*.h5"}}
    with pytest.raises(stoker.DataError, match=r"y_c.h5 would be paired with .*x_b.h5"):
        stoker.Loader(tmp_path / "x_*.h5", fields)
    assert len(stoker.Loader(tmp_path / "x_*.h5", fields, join="position")) == 1


def test_matches_in_two_files_must_have_the_same_names(tmp_path):
    images = write(tmp_path / "x.h5", {"a/x": 1, "b/x": 2})
    same = write(tmp_path / "same.h5", {"labels/a": 1, "labels/b": 2})
    other = write(tmp_path / "other.h5", {"labels/a": 1, "labels/c": 3})
    stoker.Loader(images, {"x": "*/x", "y": {"dataset": "labels/*", "files": same}}).close()
    with pytest.raises(stoker.DataError, match="other labels"):
        stoker.Loader(images, {"x": "*/x", "y": {"dataset": "labels/*", "files": other}})
