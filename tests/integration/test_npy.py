"""Files that NumPy wrote."""

import numpy as np
import pytest

import stoker
from tests.support.files import (
    assert_same,
    check_epoch,
    deliver,
    deliver_names,
    readers_of,
    values,
    write,
)


def save(path, array, version=None):
    with path.open("wb") as file:
        np.lib.format.write_array(file, array, version)
    return path


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("dtype", "version"), [("?", (1, 0)), ("u1", (2, 0)), (">i4", (3, 0)), ("f2", None)]
)
def test_any_type_order_and_version_takes_the_direct_path(tmp_path, dtype, version, order):
    x = values((300, 7, 5), dtype).copy(order)
    path = save(tmp_path / "x.npy", x, version)
    assert readers_of(path) == {"array": "direct"}
    check_epoch(stoker.Loader(path), {"array": x})
    turned = stoker.Loader(path, {"any name": {"axis": 1}}, shuffle="pooled")
    check_epoch(turned, {"any name": np.moveaxis(x, 1, 0)})


def test_files_of_both_formats_join_and_pair(tmp_path):
    x, y = values((90, 5000)), np.arange(90)
    files = [save(tmp_path / "a.npy", x[:40]), write(tmp_path / "b.h5", {"x": x[40:]})]
    fields = {"x": "x", "y": {"files": save(tmp_path / "y.npy", y)}}
    check_epoch(stoker.Loader(files, fields), {"x": x, "y": y})


def test_records_strings_times_and_complex_numbers(tmp_path):
    inner = np.dtype([("flag", "u1"), ("z", ">c16")], align=True)
    table = np.zeros(3, [("é", "f4", 2), ("in", inner), ("text", "U3"), ("when", "M8[s]")])
    table["é"], table["in"]["z"] = values((3, 2)), [1j, 2, 3 + 4j]
    table["text"], table["when"] = ["ñu", "", "🐈"], ["2020", "NaT", "1960"]
    path = save(tmp_path / "x.npy", table)
    assert_same(deliver(path, {"member": "é"}), table["é"])
    assert deliver(path, {"member": "in/z"}).tolist() == [1j, 2, 3 + 4j]
    assert deliver_names(path, {"member": "text"}) == ["ñu", None, "🐈"]
    assert_same(deliver(path, {"member": "when", "missing": "drop"}), table["when"][::2].view("i8"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda content: content[:-1], "truncated"),
        (lambda content: content[:30], "header"),
        (lambda content: content + content, "several arrays"),
        (lambda content: content.replace(b"(9,)", b"(-9)"), "header"),
        (lambda content: content.replace(b"NUMPY\x01", b"NUMPY\x09"), "version"),
    ],
)
def test_a_file_that_is_not_as_its_header_says_is_refused(tmp_path, change, words):
    path = save(tmp_path / "x.npy", np.arange(9))
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(stoker.DataError, match=f"x.npy: .*{words}"):
        stoker.Loader(path)


def test_pickles_and_archives_are_refused_with_a_way_out(tmp_path):
    with pytest.raises(stoker.DataError, match="Python objects"):
        stoker.Loader(save(tmp_path / "x.npy", np.array([{}, []], object)), ["x"])
    np.savez(tmp_path / "x.npz", x=np.arange(3))
    with pytest.raises(stoker.DataError, match="Unpack it"):
        stoker.Loader(tmp_path / "x.npz")
