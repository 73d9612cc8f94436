"""HDF5's own ways to name things: strings, enums and the members of records."""

import json
import pickle

import h5py
import numpy as np
import pytest

import stoker
from tests.support.files import assert_same, deliver, deliver_names, names_in, write

WORDS = ["pear", "fig", "", "açaí", "fig"]


def write_padded(path, padding, filler):
    stored = h5py.h5t.C_S1.copy()
    stored.set_size(8)
    stored.set_strpad(padding)
    content = np.array([(word.encode() + filler)[:8] for word in WORDS], "S8")
    with h5py.File(path, "w") as file:
        dataset = h5py.h5d.create(file.id, b"x", stored, h5py.h5s.create_simple((5,)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, content, stored)
    return path


def test_a_string_is_one_class_however_it_is_stored(tmp_path):
    encoded = np.array([word.encode() for word in WORDS], "S20")
    paths = [
        write(tmp_path / "varying.h5", {"x": np.array(WORDS, h5py.string_dtype())}),
        write(tmp_path / "fixed.h5", {"x": encoded}, chunks=(2,), compression=1),
        write_padded(tmp_path / "spaces.h5", h5py.h5t.STR_SPACEPAD, b" " * 8),
        write_padded(tmp_path / "ended.h5", h5py.h5t.STR_NULLTERM, b"\0garbage"),
    ]
    with stoker.Loader(paths, ["x"], shuffle=False) as loader:
        assert loader.classes == {"x": ["açaí", "fig", "pear"]}
        assert names_in(loader) == [word or None for word in WORDS] * 4
    groups = {"group": "x", "split_by": "groups", "split": [0.25, 0.5]}
    assert deliver_names(paths, "x", **groups) == ["fig"] * 8


def test_strings_that_are_not_utf8_stay_apart(tmp_path):
    path = write(tmp_path / "data.h5", {"x": np.array([b"caf\xe9", b"caf\xe8", b"caf\xe9"])})
    train = stoker.Loader(path, ["x"], shuffle=False)
    assert len(set(train.classes["x"])) == 2
    for loader in (train, train.derive(), pickle.loads(pickle.dumps(train))):
        assert next(iter(loader))["x"].tolist() == [1, 0, 1]


def test_the_spec_and_a_state_keep_the_classes(tmp_path):
    path = write(tmp_path / "a.h5", {"x": np.array([b"b", b"c", b"a"])})
    train = stoker.Loader(path, ["x"])
    fields = json.loads(json.dumps(train.spec["fields"]))
    later = stoker.Loader(write(tmp_path / "b.h5", {"x": np.array([b"c"])}), fields)
    assert next(iter(later))["x"].tolist() == [2]
    stoker.Loader(path, ["x"]).load_state_dict(train.state_dict())


def test_a_string_for_each_match(tmp_path):
    path = write(tmp_path / "data.h5", {"s1/label": "dog", "s2/label": "cat", "s3/label": "dog"})
    assert deliver(path, "*/label").tolist() == [1, 0, 1]


def test_enums_keep_their_codes_and_must_agree_unless_classes_are_listed(tmp_path):
    def write_enum(name, codes):
        return write(tmp_path / name, {"x": np.array([4, 7], h5py.enum_dtype(codes, "u1"))})

    first = write_enum("a.h5", {"cat": 4, "dog": 7})
    more = write_enum("b.h5", {"cat": 4, "dog": 7, "eel": 9})
    other = write_enum("c.h5", {"dog": 4, "cat": 7})
    assert_same(deliver([first, more], "x"), np.array([4, 7, 4, 7], "u1"))
    with pytest.raises(stoker.DataError, match=r'c.h5: "x" .*"classes"'):
        deliver([first, other], "x")
    assert deliver([first, other], {"classes": ["cat", "dog"]}).tolist() == [0, 1, 1, 0]


def test_the_columns_of_records_are_their_members(tmp_path):
    first = np.array([(1, 2.5, b"a")], [("n", "i2"), ("f", "f4"), ("s", "S1")])
    second = np.array([(b"b", 4.5, 3)], [("s", "S4"), ("f", ">f4"), ("n", "i1")])
    paths = [write(tmp_path / "a.h5", {"x": first}), write(tmp_path / "b.h5", {"x": second})]
    assert deliver(paths, {"columns": ["f", "n"]}).tolist() == [[2.5, 1], [4.5, 3]]
    assert deliver_names(paths, {"member": "s"}) == ["a", "b"]


@pytest.mark.parametrize(
    ("field", "words"),
    [
        ({"dataset": "numbers", "classes": ["a"]}, "no names"),
        ({"dataset": "numbers", "columns": ["a"]}, "no names along its channel axis"),
        ({"dataset": "text", "classes": ["a", "a"]}, "twice"),
        ({"dataset": "text", "one_hot": 1}, "one_hot"),
    ],
)
def test_names_that_cannot_be_used_are_refused(tmp_path, field, words):
    path = write(tmp_path / "data.h5", {"numbers": np.ones((2, 2)), "text": [b"a", b"b"]})
    with pytest.raises(stoker.Error, match=words):
        deliver(path, field)


def test_text_in_one_file_and_numbers_in_another_are_refused(tmp_path):
    paths = [write(tmp_path / "a.h5", {"x": [b"1"]}), write(tmp_path / "b.h5", {"x": [1]})]
    with pytest.raises(stoker.DataError, match="another kind of value"):
        deliver(paths, "x")


def test_too_many_classes_for_the_memory_are_refused(tmp_path):
    path = write(tmp_path / "data.h5", {"x": np.arange(300_000).astype("S")})
    with pytest.raises(stoker.DataError, match=r'too many for classes in this "memory"'):
        stoker.Loader(path, ["x"], memory="64MiB")
