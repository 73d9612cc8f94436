"""Patches: their corners, their derived streams, their pools and their refusals."""

import numpy as np
import pytest

import stoker
from tests.support.files import assert_same, digests, write

FIELDS = {"raw": {}, "part": {"info": "part"}, "corner": {"info": "corner"}}
SHAPES = [(12, 9), (3, 20), (6, 4)]


def image(shape):
    return np.arange(1, 1 + np.prod(shape), dtype="f4").reshape(shape)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The first image has one pixel of foreground, and the others none."""
    directory = tmp_path_factory.mktemp("patches")
    for number, shape in enumerate(SHAPES):
        label = np.zeros(shape, "f4")
        label[0] = np.nan
        if number == 0:
            label[7, 5] = -1
        datasets = {"raw": image(shape), "label": label, "other": np.zeros((shape[0], 7))}
        write(directory / f"{number}.h5", datasets | {"line": np.zeros(shape[0]), "each/a": label})
    return directory / "*.h5"


def corners_of(loader):
    """One epoch's, in the order of their indices."""
    batches = list(loader)
    order = np.argsort(np.concatenate([batch.indices for batch in batches]))
    return np.concatenate([batch["corner"] for batch in batches])[order]


def test_a_grid_is_flush_with_the_edge_and_a_small_part_is_padded(files):
    fields = FIELDS | {"raw": {"fill": -1}, "size": {"info": "extent", "of": "raw"}}
    (batch,) = stoker.Loader(files, fields, patch={"shape": [5, 8]}, shuffle=False)
    assert batch["corner"].tolist() == [
        *([y, x] for y in (0, 5, 7) for x in (0, 1)),
        *([0, x] for x in (0, 8, 12)),
        *([y, 0] for y in (0, 1)),
    ]
    assert batch["size"].tolist() == [[5, 8]] * 6 + [[3, 8]] * 3 + [[5, 4]] * 2
    assert_same(batch["raw"][-1], np.pad(image((6, 4))[1:], [(0, 0), (0, 4)], constant_values=-1))


def test_random_corners_are_uniform_and_new_in_each_pass(files):
    keys = {"patch": {"shape": [5, 8], "random": 3200}, "batch_size": 1000}
    with stoker.Loader(files, FIELDS, **keys) as loader:
        first, second = corners_of(loader), corners_of(loader)
        assert_same(loader.take(range(50))["corner"], second[:50])
        loader.set_epoch(0)
        assert_same(loader.take(range(50))["corner"], first[:50])
    places, counts = np.unique(first[:3200], axis=0, return_counts=True)
    assert places.tolist() == [[y, x] for y in range(8) for x in range(2)]
    np.testing.assert_allclose(counts, 200, atol=60)
    assert (first != second).any(1).mean() > 0.7
    assert_same(corners_of(stoker.Loader(files, FIELDS, shuffle=False, **keys)), first)
    assert (corners_of(stoker.Loader(files, FIELDS, seed=1, **keys)) != first).any()


def test_corners_change_with_the_pass_and_not_with_the_epoch(files):
    keys = {"patch": {"shape": [2, 2], "random": 10}, "batch_size": 4}
    whole, cut = (stoker.Loader(files, FIELDS, steps_per_epoch=n, **keys) for n in (None, 3))
    assert digests(whole, 20) == digests(cut, 20)


@pytest.mark.parametrize("share", [0.25, 1])
def test_a_share_of_the_boxes_is_centred_on_the_foreground(files, share):
    patch = {"shape": [2, 3], "random": 40, "foreground": {"field": "label", "share": share}}
    corners = corners_of(stoker.Loader(files, FIELDS, patch=patch))
    assert 40 * share - 1 <= (corners[:40] == [6, 4]).all(1).sum() <= 40 * share + 4
    assert len(np.unique(corners[40:80], axis=0)) > 15  # NaN is no foreground


def test_a_derived_stream_takes_the_grid_and_keeps_only_a_threshold(files):
    shape = {"shape": [4, 4]}
    grid = corners_of(stoker.Loader(files, FIELDS, patch=shape))
    centred = shape | {"random": 5, "foreground": {"field": "label", "share": 0.5}}
    assert_same(corners_of(stoker.Loader(files, FIELDS, patch=centred).derive()), grid)
    above = shape | {"foreground": {"field": "label", "above": 0}}
    derived = stoker.Loader(files, FIELDS, patch=above).derive()
    assert corners_of(derived).tolist() == [[4, 4], [4, 5]]
    strided = stoker.Loader(files, FIELDS, patch=shape | {"stride": [1, 2]})
    assert_same(corners_of(strided.derive()), corners_of(strided))


def test_values_and_drops_count_boxes(files):
    fields = {"label": {"missing": "drop"}, "number": np.arange(11) * 10}
    (batch,) = stoker.Loader(files, fields, patch={"shape": [5, 8]}, shuffle=False)
    assert batch.indices.tolist() == [2, 3, 4, 5, 10]
    assert_same(batch["number"], batch.indices * 10)


def test_statistics_count_each_value_of_the_chosen_parts_once(files):
    keys = {"patch": {"shape": [5, 8], "stride": [1, 1]}, "split": [0, 0.7]}
    loader = stoker.Loader(files, {"raw": {"normalize": "standard"}}, **keys)
    values = np.concatenate([image(shape).ravel() for shape in SHAPES[:2]]).astype("f8")
    figures = loader.spec["fields"]["raw"]["normalize"]
    np.testing.assert_allclose(np.ravel([*figures.values()]), [values.mean(), values.std()])


def test_a_state_is_refused_by_other_boxes(files):
    patch = {"shape": [2, 2], "random": 10}
    state = stoker.Loader(files, FIELDS, patch=patch, shuffle=False).state_dict()
    for keys in ({"patch": patch, "seed": 1}, {"patch": patch | {"shape": [2, 3]}}):
        with pytest.raises(stoker.SpecError):
            stoker.Loader(files, FIELDS, shuffle=False, **keys).load_state_dict(state)


@pytest.mark.parametrize("way", [{"random": 64}, {"stride": [14, 30, 30]}])
def test_pooled_patches_mix_many_parts(tmp_path, way):
    volume = (np.indices((64, 128, 128)).sum(0) % 200).astype("u2")
    for number in range(32):
        raw = (volume + number, {"chunks": (16, 32, 32), "compression": "lzf"})
        write(tmp_path / f"{number:02}.h5", {"raw": raw})
    keys = {"patch": {"shape": [16, 32, 32], **way}, "memory": "64MiB", "batch_size": 32}
    plan = stoker.inspect(tmp_path / "*.h5", FIELDS, **keys)["plan"]
    assert plan["name"] == "pooled"
    mixed = []
    for batch in stoker.Loader(tmp_path / "*.h5", FIELDS, **keys):
        mixed.append(len(set(batch["part"])))
        for raw, part, corner in zip(*batch.values(), strict=True):
            assert np.array_equal(raw, volume[tuple(map(slice, corner, corner + raw.shape))] + part)
    assert np.mean(mixed) >= 5
    assert plan["decodes_per_byte"] <= 2


def box(**keys):
    return {"patch": {"shape": [2, 2]} | keys}


@pytest.mark.parametrize(
    ("field", "keys", "words"),
    [
        ("raw", {}, '"ragged"|"patch"'),
        ("raw", {"patch": {"random": 3}}, "shape"),
        ("raw", box(shape=[]), "shape"),
        ("raw", box(shape=[2, 0]), "shape"),
        ("raw", box(shape=[2, 2, 2]), "shape|axes"),
        ("raw", box(shape=[2]), '"ragged"|"patch'),
        ("raw", box(shape=[2**40, 2**40]), "shape|memory"),
        ("raw", box(stride=[1]), "stride"),
        ("raw", box(stride=[1, 0]), "stride"),
        ("raw", box(stride=[1, 1], random=3), "stride.*random|random.*stride"),
        ("raw", box(random=0), "random"),
        ("raw", box(random=2**62), "random|memory"),
        ("raw", box(strides=[1, 1]), '"stride"'),
        ("raw", box(foreground={"field": "label"}), "above"),
        ("raw", box(foreground={"above": 0.1}), "field"),
        ("raw", box(foreground={"field": "label", "share": 0.5}), "above|random"),
        ("raw", box(foreground={"field": "label", "above": 0.1}, random=3), "share"),
        ("raw", box(foreground={"field": "label", "share": 2}, random=3), "share"),
        ("raw", box(foreground={"field": "label", "above": 0.9}), "above|foreground"),
        ("raw", box(foreground={"field": "other", "above": 0}), "other"),
        ("raw", box() | {"window": {"length": 2}}, '"window"'),
        ("raw", box() | {"split": [0, 0.5], "split_by": "rows"}, '"parts"'),
        ("other", box(), "other"),
        ("line", box(), "line"),
        ("each/*", box(), '"parts"'),
        ({"dataset": "label", "missing": "drop"}, box(random=3), '"missing"'),
    ],
)
def test_a_refusal_names_what_to_mend(files, field, keys, words):
    with pytest.raises(stoker.Error, match=words):
        stoker.Loader(files, {"raw": {}, "y": field}, **keys)
