"""Samples of differing shapes, and sparse ones: sound, refused and damaged."""

import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
import scipy.sparse

import stoker
from tests.support.files import assert_same, readers_of, write
from tests.support.processes import with_newest_h5py

FLIPS = int(os.environ.get("STOKER_FLIPS", "80"))
DOCUMENTS = [[1, 2, 3], [], [4], [5, 6, 7, 8, 9], [10, 11]]
PLACES = [0, 3, 3, 4, 9, 11]
FORMS = {
    "vlen": {"dataset": "vlen"},
    "offsets": {"dataset": "flat", "offsets": "places"},
    "offsets from memory": {"dataset": "flat", "offsets": {"values": PLACES}},
    "matches": {"dataset": "each/*"},
}


def write_documents(path, documents=DOCUMENTS, dtype="i4", **options):
    with h5py.File(path, "w") as file:
        vlen = file.create_dataset("vlen", (len(documents),), h5py.vlen_dtype(dtype), **options)
        for number, document in enumerate(documents):
            vlen[number] = file[f"each/{number}"] = np.array(document, dtype)
        file["flat"] = np.concatenate(documents).astype(dtype)
        file["places"] = np.cumsum([0, *map(len, documents)])
        file["label"] = np.arange(len(documents))
    return path


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_documents(tmp_path_factory.mktemp("ragged") / "documents.h5")


def in_order(path, field, **keys):
    fields = {"x": field, "n": {"info": "extent", "of": "x"}, "m": {"info": "mask", "of": "x"}}
    return stoker.Loader(path, fields, shuffle=False, **keys)


def unpadded(loader):
    return [
        row[:length].tolist()
        for batch in loader
        for row, length in zip(batch["x"], batch["n"], strict=True)
    ]


@pytest.mark.parametrize("form", FORMS)
def test_a_batch_is_as_wide_as_its_longest_sample(path, form):
    loader = in_order(path, FORMS[form] | {"ragged": True, "fill": -1}, batch_size=2)
    batches = list(loader)
    assert [batch["x"].tolist() for batch in batches] == [
        [[1, 2, 3], [-1, -1, -1]],
        [[4, -1, -1, -1, -1], [5, 6, 7, 8, 9]],
        [[10, 11]],
    ]
    for batch in batches:
        assert_same(batch["m"], batch["x"] > 0)
        assert_same(batch["n"], batch["m"].sum(1))
        assert batch["x"].flags.c_contiguous
    assert loader.take([1, 1])["x"].shape == (2, 0)
    assert unpadded(in_order(path, FORMS[form] | {"ragged": True}, batch_size=1)) == DOCUMENTS


@pytest.mark.parametrize("form", FORMS)
def test_a_longer_sample_is_an_error_unless_it_is_cut(path, form):
    with pytest.raises(stoker.Error, match='"cut"'):
        list(in_order(path, FORMS[form] | {"ragged": 4}))
    cut = in_order(path, FORMS[form] | {"ragged": 2, "cut": True})
    assert unpadded(cut) == [document[:2] for document in DOCUMENTS]


@pytest.mark.parametrize("form", FORMS)
def test_an_empty_sample_has_no_edge_and_gets_zeros(path, form):
    (batch,) = in_order(path, FORMS[form] | {"ragged": 3, "cut": True, "fill": "edge"})
    assert batch["x"].tolist() == [[1, 2, 3], [0, 0, 0], [4, 4, 4], [5, 6, 7], [10, 11, 11]]


@pytest.mark.parametrize("form", FORMS)
def test_tokens_become_one_hot_and_padding_stays_zero(path, form):
    (batch,) = in_order(path, FORMS[form] | {"ragged": True, "one_hot": 12})
    assert batch["x"].shape == (5, 5, 12)
    assert_same(batch["x"].any(-1), batch["m"])
    assert batch["x"].argmax(-1)[batch["m"]].tolist() == [*range(1, 12)]


@pytest.mark.parametrize("form", ["vlen", "offsets", "matches"])
def test_a_derived_stream_may_have_longer_samples(path, tmp_path, form):
    longer = [[7] * 40, [1]]
    train = in_order(path, FORMS[form] | {"ragged": True})
    assert unpadded(train.derive(files=write_documents(tmp_path / "b.h5", longer))) == longer


def test_a_derived_stream_pads_the_axes_that_its_parent_does(tmp_path):
    paths = [write(tmp_path / f"{width}.h5", {"x": np.ones((1, 2, width))}) for width in (4, 5)]
    derived = in_order(paths, {"ragged": True}).derive(files=paths[0])
    for loader in (derived, stoker.Loader(**derived.spec)):
        (batch,) = loader
        assert (batch["n"].tolist(), batch["m"].shape) == ([4], (1, 4))


@pytest.mark.parametrize(("dtype", "fill"), [("f4", np.nan), ("f8", -np.inf), ("?", True)])
def test_fill_may_be_any_value_of_the_type(tmp_path, dtype, fill):
    path = write(tmp_path / "a.h5", {"x": np.zeros((1, 2), dtype)})
    loader = in_order(path, {"ragged": 3, "fill": fill})
    for each in (loader, stoker.Loader(**loader.spec)):
        assert_same(next(iter(each))["x"], np.array([[0, 0, fill]], dtype))


def test_offsets_cut_records_text_and_packed_values(tmp_path):
    records = np.array([(1, 2), (3, 4), (5, 6)], [("p", "f4"), ("q", "i2")])
    datasets = {"records": records, "words": np.array([b"b", b"a", b"b"]), "packed": [1, -9, 3]}
    path = write(tmp_path / "a.h5", datasets | {"places": [0, 1, 3]})
    with h5py.File(path, "a") as file:
        file["packed"].attrs.update(scale_factor=0.5, _FillValue=-9)
    own = {"records": {"member": ["q", "p"]}, "words": {}, "packed": {"decode": "cf", "missing": 7}}
    cut = {"offsets": "places", "ragged": True, "fill": -1}
    (batch,) = stoker.Loader(path, {name: own[name] | cut for name in own}, shuffle=False)
    assert batch["records"].tolist() == [[[2, 1], [-1, -1]], [[4, 3], [6, 5]]]
    assert batch["words"].tolist() == [[1, -1], [0, 1]]
    assert batch["packed"].tolist() == [[0.5, -1], [7, 1.5]]


def test_extents_choose_rows_and_masks_take_arithmetic(path):
    fields = {
        "x": {"dataset": "vlen", "ragged": 2, "cut": True},
        "n": {"info": "extent", "of": "x"},
        "is_pad": {"info": "mask", "of": "x", "scale": -1, "offset": 1, "dtype": "bool"},
    }
    (batch,) = stoker.Loader(path, fields, rows="n", shuffle=False)
    assert batch.indices.tolist() == [0, 2, 3, 4]
    assert_same(batch["is_pad"], batch["x"] == 0)


def test_files_of_other_types_join(path, tmp_path):
    other = write_documents(tmp_path / "b.h5", [[0.5], [1.5, 2.5]], "f4", compression=1)
    for form in ("vlen", "offsets"):
        loader = in_order([path, other], FORMS[form] | {"ragged": True})
        assert unpadded(loader) == [*DOCUMENTS, [0.5], [1.5, 2.5]]


def test_variable_lengths_are_read_directly(path):
    assert readers_of(path, {"vlen": {"ragged": True}}) == {"vlen": "direct"}


def test_rows_of_variable_length_that_were_never_written_are_empty(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_dataset("x", (3,), h5py.vlen_dtype("u1"))[1] = [4, 5]
    assert unpadded(in_order(tmp_path / "data.h5", {"ragged": True})) == [[], [4, 5], []]


def test_ragged_batches_reach_pytorch(path):
    pytest.importorskip("torch")
    loader = in_order(path, FORMS["vlen"] | {"ragged": True}, batch_size=2)
    assert unpadded(loader.torch()) == DOCUMENTS


@pytest.mark.parametrize(
    ("field", "words"),
    [
        *((form, '"ragged"') for form in FORMS.values()),
        ("flat", '"offsets"'),
        ({"dataset": "vlen", "cut": True}, '"ragged"'),
        ({"dataset": "vlen", "ragged": True, "cut": True}, '"cut"'),
        ({"dataset": "vlen", "ragged": [9, 9]}, "ragged"),
        ({"dataset": "vlen", "ragged": 0}, "ragged"),
        ({"dataset": "vlen", "ragged": 2**60}, "ragged|memory"),
        ({"dataset": "vlen", "ragged": True, "shape": [5]}, '"shape"'),
        ({"dataset": "vlen", "ragged": True, "columns": [4]}, '"channel_axis"'),
        ({"dataset": "vlen", "ragged": True, "offsets": "places"}, "offset"),
        ({"dataset": "flat", "ragged": True, "offsets": "label"}, "offsets|rows"),
        ({"dataset": "flat", "ragged": True, "offsets": "nowhere"}, "nowhere"),
        ({"dataset": "label", "ragged": 3}, "ragged"),
    ],
)
def test_a_refusal_names_what_to_mend(path, field, words):
    with pytest.raises(stoker.Error, match=words):
        stoker.Loader(path, {"label": {}, "x": field})


@pytest.mark.parametrize(
    "places",
    [
        [0, 3, 2, 10],
        [-1, 3, 4, 10],
        [0, 3, 4, 11],
        [0, 2**62, 2**62, 2**62],
        [0, -(2**63), 2**63 - 1, 10],
        np.array([0, 3, 4, 2**64 - 1], "u8"),
        [0, 2.5, 4, 10],
        [0, np.nan, 4, 10],
        [[0, 3], [4, 10]],
    ],
    ids=str,
)
def test_offsets_out_of_order_or_range_are_refused_at_once(tmp_path, places):
    path = write(tmp_path / "data.h5", {"flat": np.arange(10), "places": places})
    with pytest.raises(stoker.DataError, match=r"data\.h5.*places"):
        stoker.Loader(path, {"flat": {"offsets": "places", "ragged": True}})


@pytest.mark.parametrize("places", [[1, 3, 5], [0, 2, 4]], ids=str)
def test_offsets_that_leave_values_out_are_said(tmp_path, places):
    path = write(tmp_path / "data.h5", {"x": np.arange(5), "places": places})
    with pytest.warns(UserWarning, match="offsets|places"):
        loader = in_order(path, {"offsets": "places", "ragged": True})
    assert unpadded(loader) == [[start, start + 1] for start in places[:2]]


SPARSE = {"data": [1.0, 2, 3, 4, 5], "indices": [0, 3, 1, 2, 3], "indptr": [0, 2, 2, 5]}


def write_sparse(path, shape=(3, 4), **datasets):
    write(path, {f"X/{name}": values for name, values in (SPARSE | datasets).items()})
    with h5py.File(path, "a") as file:
        encoding = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0"}
        file["X"].attrs.update(encoding, shape=shape)
    return path


@pytest.mark.parametrize("indices", [[3, 0, 3, 2, 1], [0, 0, 2, 1, 2]])
@pytest.mark.parametrize("keys", [{}, {"columns": [2, 0, 2]}, {"scale": 2, "offset": 1}])
def test_unsorted_and_repeated_indices_mean_what_they_do_in_scipy(tmp_path, indices, keys):
    dense = scipy.sparse.csr_matrix((SPARSE["data"], indices, SPARSE["indptr"]), (3, 4)).toarray()
    expected = dense[:, keys.get("columns", slice(None))] * keys.get("scale", 1)
    path = write_sparse(tmp_path / "a.h5", indices=indices)
    (batch,) = stoker.Loader(path, {"X": keys}, shuffle=False)
    np.testing.assert_array_equal(batch["X"], expected + keys.get("offset", 0))


@pytest.mark.parametrize(
    "damage",
    [
        {"indptr": [0, 3, 2, 5]},
        {"indptr": [-1, 2, 2, 5]},
        {"indptr": [1, 2, 2, 5]},
        {"indptr": [0, 2, 2, 6]},
        {"indptr": [0, 2, 2**62, 2**62]},
        {"indptr": [0, 2, 5]},
        {"indices": [0, 4, 1, 2, 3]},
        {"indices": [0, 3, 1, 2, -1]},
        {"indices": [0, 3, 1, 2, 2**32]},
        {"indices": [0, 3, 1, 2, 2**62]},
        {"indices": [0, 3, 1]},
        {"data": [1.0, 2]},
        {"shape": (3, 3)},
        {"shape": (3, -4)},
    ],
    ids=str,
)
@pytest.mark.parametrize("keys", [{}, {"columns": [0]}, {"normalize": "standard"}], ids=str)
def test_a_damaged_sparse_matrix_is_refused(tmp_path, damage, keys):
    path = write_sparse(tmp_path / "cells.h5", **damage)
    with pytest.raises(stoker.DataError, match=r"cells\.h5.*X"):
        list(stoker.Loader(path, {"X": keys}))


def test_sparse_rows_stay_sparse_in_the_cache(tmp_path):
    rows, width = 2000, 50_000  # 400 MB when dense
    datasets = {"indices": np.arange(rows) * 25, "indptr": np.arange(rows + 1)}
    path = write_sparse(tmp_path / "a.h5", (rows, width), data=np.ones(rows, "f4"), **datasets)
    with stoker.Loader(path, ["X"], memory="64MiB", batch_size=10) as loader:
        assert "global, cached" in repr(loader)
        for batch in loader:
            assert batch["X"].nonzero()[1].tolist() == (batch.indices * 25).tolist()


H5PY_VERDICTS = """
import os, resource, sys, h5py
for path in sys.argv[1:]:
    if (child := os.fork()) == 0:
        resource.setrlimit(resource.RLIMIT_CPU, (1, 1))
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
        try:
            print([row.tolist() for row in h5py.File(path)["vlen"][()]], flush=True)
        except Exception:
            print("error", flush=True)
        os._exit(0)
    if os.waitpid(child, 0)[1] != 0:
        print("error", flush=True)
"""


@pytest.mark.timeout(60 + FLIPS)
def test_a_flipped_byte_in_the_heap_gives_an_error_or_what_h5py_gives(path, tmp_path):
    """Or the sound values, where the byte is one that only libhdf5 needs."""
    sound = path.read_bytes()
    with h5py.File(path) as file:
        references = file["vlen"].id.get_offset() + np.arange(16 * len(DOCUMENTS))
    places = np.concatenate([references, sound.index(b"GCOL") + np.arange(176)])
    random, paths = np.random.default_rng(0), []
    for number, place in enumerate(random.choice(places, FLIPS, replace=len(places) < FLIPS)):
        content = bytearray(sound)
        content[place] ^= random.choice([0xFF, 1 << random.integers(8)])
        paths.append(tmp_path / f"{number}-at-{place}.h5")
        paths[-1].write_bytes(content)

    delivered = {}
    for damaged in paths:
        try:
            with in_order(damaged, {"dataset": "vlen", "ragged": True}, memory="256MiB") as loader:
                delivered[damaged] = unpadded(loader)
                assert loader.stats()["restarts"] == 0, damaged.name
        except stoker.DataError as error:
            assert damaged.name in str(error)
    changed = [damaged for damaged, documents in delivered.items() if documents != DOCUMENTS]
    theirs = subprocess.run(
        [sys.executable, "-c", H5PY_VERDICTS, *changed],
        env=with_newest_h5py() | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=True,
    ).stdout.splitlines()
    for damaged, their in zip(changed, theirs, strict=True):
        assert str(delivered[damaged]) == their, damaged.name
    assert changed
    assert len(delivered) < 0.8 * len(paths)
