"""Files and keys that are drawn from a seed, against a NumPy reference, under every plan.

Small files are cached. Those beyond `memory` are read under each of the other plans.

STOKER_TEST_SEEDS sets the number of seeds for each kind of field.
"""

import collections
import json
import os
import pickle

import numpy as np
import pytest

import stoker
from tests.support.drawing import PATCH_KINDS, ROW_KINDS, Drawing
from tests.support.files import digest, digests
from tests.support.reference import reference_for

SEEDS = int(os.environ.get("STOKER_TEST_SEEDS", 6))
KINDS = ROW_KINDS + PATCH_KINDS
MEMORY = 48 << 20
PLANS = {
    "global, row by row": {"shuffle": "global", "memory": MEMORY},
    "pooled": {"shuffle": "pooled", "memory": MEMORY},
    "unshuffled": {"shuffle": False, "memory": MEMORY},
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # short series, and little memory


def check_batch(reference, batch):
    expected = reference.batch(batch.indices, batch.get("corner"))
    assert list(batch) == list(expected)
    for name, theirs in expected.items():
        ours, where = batch[name], f'"{name}" at {batch.indices}'
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        if np.array_equal(ours, theirs):
            continue
        tolerance = 1e-6 * ("normalize" in reference.keys["fields"][name])
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=where)


def check_pass(reference, loader):
    """Returns the samples that came, less the repeats, and the corners of patches."""
    seen, corners = [], {}
    for batch in loader:
        check_batch(reference, batch)
        seen += batch.indices[: len(batch.indices) - batch.padding].tolist()
        if "corner" in batch:
            corners |= zip(batch.indices.tolist(), batch["corner"].tolist(), strict=True)
    return seen, corners


def check_ranks(drawing, keys):
    """Each sample comes once, to one rank. Returns the corners of patches."""
    ranks = {"world_size": drawing.pick(1, 2, 3), "pad": drawing.chance(0.5)}
    seen, corners, lengths = [], {}, set()
    for rank in range(ranks["world_size"]):
        with stoker.Loader(**keys, **ranks, rank=rank) as loader:
            lengths.add(len(loader))
            own, own_corners = check_pass(drawing.reference, loader)
            seen, corners = seen + own, corners | own_corners
    assert (sorted(seen) if keys["shuffle"] else seen) == drawing.reference.samples
    assert len(lengths) == 1 or not ranks["pad"]
    return corners


def check_foreground(reference, corners):
    patch = reference.keys["patch"]
    if "share" not in patch.get("foreground", {}) or "rows" in reference.keys:
        return
    centred = collections.Counter()
    for index, corner in corners.items():
        part = reference.boxes[index][0]
        centred[part] += reference.is_centred(part, np.array(corner))
    for part, count in centred.items():
        if reference.foreground[part].any():
            assert count > patch["foreground"]["share"] * patch["random"] - 1


def check_resuming(drawing, keys, every=1):
    """From every step, with another number of workers, and from a pickle or the spec."""
    with stoker.Loader(**keys, workers=1) as unbroken:
        states, seen = [], []
        while len(seen) < len(unbroken) + 2:
            for batch in unbroken:
                seen.append(digest(batch))
                states.append(json.loads(json.dumps(unbroken.state_dict())))
                if len(seen) == len(unbroken) + 2:
                    break
        spec = json.loads(json.dumps(unbroken.spec))
    with stoker.Loader(**drawing.pick(keys, spec) | {"workers": 3, "cpus": None}) as resumed:
        assert digests(resumed, len(seen)) == seen
        for step in range(len(seen) - 1, 0, -every):
            resumed.load_state_dict(states[step - 1])
            assert digests(resumed, 1) == [seen[step]], step
        resumed.load_state_dict(states[len(seen) // 2 - 1])
        with pickle.loads(pickle.dumps(resumed)) as copy:
            assert digests(copy, 1) == [seen[len(seen) // 2]]


def check_take(drawing, keys, corners):
    reference = drawing.reference
    with stoker.Loader(**keys) as loader:
        assert loader.parts == drawing.parts
        place = loader.state_dict()
        for count in (1, 2 * keys["batch_size"] + 1):
            indices = drawing.random.choice(reference.samples, count)
            batch = loader.take(indices)
            assert batch.indices.tolist() == indices.tolist()
            check_batch(reference, batch)
            if corners:
                assert batch["corner"].tolist() == [corners[index] for index in indices]
        strangers = sorted(set(range(reference.samples[-1] + 2)) - set(reference.samples))
        with pytest.raises(stoker.SpecError):
            loader.take([reference.samples[0], drawing.pick(*strangers)])
        assert loader.state_dict() == place


def check_weights(drawing, keys):
    reference = drawing.reference
    count = len(reference.boxes if "patch" in keys else drawing.part_of)
    weights = drawing.random.integers(0, 4, count)
    weights[reference.samples[0]] = 1
    with stoker.Loader(**keys, sample_by={"weights": weights}) as loader:
        seen, _ = check_pass(reference, loader)
    shares = np.zeros(count)
    shares[reference.samples] = weights[reference.samples]
    counts = np.bincount(seen, minlength=count)
    assert len(seen) == len(reference.samples)
    assert not counts[shares == 0].any()
    np.testing.assert_allclose(counts, len(seen) * shares / shares.sum(), atol=2)


def check_rest_of_split(drawing, keys):
    """A derived stream has what the split left, with its parent's statistics, and on the grid."""
    bounds = [0, *np.ravel(keys["split"]), 1]
    rest = [[a, b] for a, b in zip(bounds[::2], bounds[1::2], strict=True) if a < b]
    derived = keys | {"split": rest}
    if "random" in keys.get("patch", {}):
        if "rows" in keys:
            return
        derived["patch"] = {"shape": keys["patch"]["shape"]}
    reference = reference_for(drawing.data, derived, drawing.reference)
    with stoker.Loader(**keys) as parent:
        if not reference.samples:
            with pytest.raises(stoker.Error):
                parent.derive(split=rest)
            return
        with parent.derive(split=rest) as loader:
            assert check_pass(reference, loader)[0] == reference.samples
    if derived.get("patch") == keys.get("patch"):
        assert not set(reference.samples) & set(drawing.reference.samples)


def keys_of(drawing, batches):
    """For a pass of about so many batches."""
    batch_size = len(drawing.reference.samples) // batches + 1
    if "patch" not in drawing.keys:
        steps = drawing.keys.get("window", {}).get("length", 1)
        sample_bytes = steps * max(row.nbytes for row in drawing.reference.values["x"])
        batch_size = min(batch_size, MEMORY // 24 // max(sample_bytes, 1))
    keys = drawing.keys | {"batch_size": batch_size, "seed": drawing.number(0, 99)}
    print(keys)
    return keys


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", KINDS)
def test_small_files(tmp_path, kind, seed):
    drawing = Drawing(tmp_path, [seed, KINDS.index(kind)], kind)
    keys = keys_of(drawing, drawing.number(1, 12)) | {"shuffle": drawing.pick(True, True, False)}
    corners = check_ranks(drawing, keys)
    if "patch" in keys:
        check_foreground(drawing.reference, corners)
    check_take(drawing, keys, corners)
    check_resuming(drawing, keys)
    if keys["shuffle"]:
        assert stoker.inspect(**keys)["plan"]["name"] == "global, cached"
        check_weights(drawing, keys)
    if "split" in keys:
        check_rest_of_split(drawing, keys)


@pytest.mark.parametrize("seed", range(max(SEEDS // 6, 1)))
@pytest.mark.parametrize("kind", KINDS)
def test_files_beyond_memory_under_every_plan(tmp_path, kind, seed):
    drawing = Drawing(tmp_path, [seed, KINDS.index(kind), 1], kind, size=MEMORY * 3 // 5)
    common, corners = keys_of(drawing, 32), []
    for plan, plan_keys in PLANS.items():
        print(plan)
        keys = common | plan_keys
        corners.append(check_ranks(drawing, keys))
        assert corners[-1] == corners[0]
        check_take(drawing, keys, corners[0])
        report = stoker.inspect(**keys)["plan"]
        assert report["name"] == plan
        assert report["fields"]["x"]["access"] != "cached"
        check_resuming(drawing, keys, every=1 if plan == "pooled" else 7)
        if plan == "pooled":
            check_weights(drawing, keys)
