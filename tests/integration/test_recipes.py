"""The recipes of the manual, run as they are written, against each layout's reference reader."""

import functools
import json
import pickle
import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import stoker
from tests.support.files import assert_same, digests
from tests.support.layouts import (
    aloha,
    anndata_csr,
    deepsea,
    era5,
    fastmri,
    jpeg_vlen,
    robomimic,
    salt_jets,
    sequences,
    stead,
    the_well,
    unet3d,
)
from tests.support.processes import report_of

PAGE = Path(__file__).parents[2] / "docs/recipes.md"
OPENING, *BLOCKS = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.M | re.S)
RECIPES = {
    robomimic: ["demos"],
    aloha: ["episodes", "compressed"],
    fastmri: ["slices"],
    unet3d: ["crops", "tiles"],
    era5: ["forecasts"],
    the_well: ["runs"],
    salt_jets: ["jets"],
    anndata_csr: ["cells"],
    deepsea: ["sequences"],
    jpeg_vlen: ["pictures", "byte_arrays", "opaque_values"],
    sequences: ["documents", "flat", "padded", "blocks", "clips", "excerpts"],
    stead: ["traces", "buckets"],
}
LAYOUT_OF = {name: layout for layout, names in RECIPES.items() for name in names}

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def directory_of(tmp_path_factory):
    @functools.cache
    def make(layout):
        directory = tmp_path_factory.mktemp("layout")
        layout.make(directory)
        return directory

    return make


@pytest.fixture
def enter(directory_of, monkeypatch):
    """Goes to a layout's files."""
    return lambda layout: monkeypatch.chdir(directory_of(layout))


@pytest.fixture
def recipe(enter):
    """Runs the block that makes the Loader of this name, beside its files."""

    def run(name):
        enter(LAYOUT_OF[name])
        (block,) = [block for block in BLOCKS if re.search(rf"^{name} = ", block, re.M)]
        names = {}
        exec(OPENING + block, names)
        return names[name]

    return run


def samples_of(loader):
    """One epoch's, in the order of their indices."""
    samples = {}
    for batch in loader:
        for place, index in enumerate(batch.indices):
            assert index not in samples
            samples[index] = {name: array[place].copy() for name, array in batch.items()}
    return [samples[index] for index in sorted(samples)]


def pairs(loader, expected):
    assert expected
    return zip(samples_of(loader), expected, strict=True)


def check(loader, expected, *same_names, **other_names):
    for ours, theirs in pairs(loader, expected):
        for our_name, their_name in ({name: name for name in same_names} | other_names).items():
            assert_same(ours[our_name], theirs[their_name])


def assert_padded(ours, theirs):
    widths = [(0, ours - theirs) for ours, theirs in zip(ours.shape, theirs.shape, strict=True)]
    assert_same(ours, np.pad(theirs, widths))


def assert_close(ours, theirs):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-5)


def test_the_page_has_no_other_recipe():
    made = re.findall(r"^(\w+) = (?:stoker\.Loader|\w+\.derive|images_in)\(", "".join(BLOCKS), re.M)
    assert sorted(made) == sorted(LAYOUT_OF)


@pytest.mark.parametrize("name", LAYOUT_OF)
def test_a_recipe_opens_again_from_its_spec_and_from_a_pickle(recipe, name):
    loader = recipe(name)
    loader.transform = None
    copy = pickle.loads(pickle.dumps(loader))
    again = stoker.Loader(**json.loads(json.dumps(loader.spec)))
    assert again.spec == loader.spec
    assert again.parts == loader.parts
    assert digests(again, 3) == digests(copy, 3) == digests(loader, 3)


def test_robomimic(recipe):
    demos = recipe("demos")
    check(demos, robomimic.reference("."), "actions", image="obs/agentview_image", real="pad_mask")
    assert [name for _, name in demos.parts] == [f"data/demo_{number}" for number in range(12)]


def demo_keys(**keys):
    fields = {name: {"fill": "edge"} for name in robomimic.KEYS}
    fields |= {"pad_mask": {"info": "mask", "of": "actions"}, "t": {"info": "row"}}
    return {"files": "robomimic.hdf5", "fields": fields, "sort": "numeric"} | keys


@pytest.mark.parametrize("split", [None, "train", "valid"])
@pytest.mark.parametrize("frame_stack", [1, 2, 10])
def test_robomimic_with_history_and_by_its_masks(enter, frame_stack, split):
    enter(robomimic)
    with h5py.File("robomimic.hdf5") as file:
        parts = "data/" + file["mask"][split].asstr()[()] if split else "data/demo_*"
    window = {"length": 9 + frame_stack, "pad": [frame_stack - 1, 9]}
    expected = robomimic.reference(".", frame_stack=frame_stack, split=split)
    loader = stoker.Loader(**demo_keys(parts=parts, window=window))
    check(loader, expected, *robomimic.KEYS, "pad_mask", "t")


def test_robomimic_without_padding_loses_the_short_episode(enter):
    enter(robomimic)
    with pytest.warns(UserWarning, match="short"):
        loader = stoker.Loader(**demo_keys(parts="data/demo_*", window={"length": 10}))
    check(loader, robomimic.reference(".", pad=False), *robomimic.KEYS, "pad_mask", "t")


def test_aloha(recipe):
    for ours, theirs in pairs(recipe("episodes"), aloha.reference(".")):
        assert_same(np.moveaxis(ours["images"], -1, 0), theirs["images"])
        assert_same(ours["qpos"], theirs["qpos"])
        assert_same(ours["action"], theirs["action"])
        assert_same(ours["real"], ~theirs["is_pad"])


def test_aloha_with_jpegs(recipe):
    for ours, theirs in pairs(recipe("compressed"), aloha.reference(".", "jpeg")):
        assert_same(ours["top"], theirs["images"][0])
        assert_same(ours["action"], theirs["action"])


def test_fastmri(recipe):
    for ours, theirs in pairs(recipe("slices"), fastmri.reference(".")):
        assert tuple(ours["size"]) == theirs["kspace"].shape
        assert_padded(ours["kspace"], theirs["kspace"])
        assert_padded(ours["mask"], theirs["mask"])
        for name in ("target", "max", "file", "slice"):
            assert_same(ours[name], theirs[name])


def test_fastmri_in_batches_of_one_has_no_padding(recipe):
    alone = recipe("slices").derive(batch_size=1)
    check(alone, fastmri.reference("."), "kspace", "mask", "target", "max", "file", "slice")


def test_fastmri_splits_by_patient(recipe):
    keys = {"group": {"attribute": "patient_id"}, "split_by": "groups", "split": [0.5, 1]}
    second_patient = recipe("slices").derive(**keys)
    expected = [sample for sample in fastmri.reference(".") if sample["file"] >= 2]
    check(second_patient, expected, "target", "file", "slice")


def test_unet3d_on_a_grid(recipe):
    check(recipe("tiles"), unet3d.reference("."), "raw", "label", "file", "corner")


@pytest.mark.parametrize("threshold", [0, 0.1, 0.3])
def test_unet3d_above_a_threshold(recipe, threshold):
    tiles = recipe("tiles")
    patch = tiles.spec["patch"] | {"foreground": {"field": "label", "above": threshold}}
    expected = unet3d.reference(".", threshold=threshold)
    check(tiles.derive(patch=patch), expected, "raw", "label", "file", "corner")


def test_unet3d_weighted_by_foreground(recipe):
    tiles = recipe("tiles")
    weights = np.array([sample["foreground"] for sample in unet3d.reference(".")])
    weighted = tiles.derive(shuffle=True, sample_by={"weights": weights})
    drawn = np.concatenate([batch.indices for batch in weighted])
    counts = np.bincount(drawn, minlength=len(weights))
    np.testing.assert_allclose(counts, len(weights) * weights / weights.sum(), atol=2)


def test_unet3d_at_random(recipe):
    samples = samples_of(recipe("crops"))
    for number in range(2):
        with h5py.File(f"volume{number}.h5") as file:
            volumes = {name: file[name][()] for name in ("raw", "label")}
        own = samples[200 * number : 200 * (number + 1)]
        for sample in own:
            assert sample["file"] == number
            box = tuple(map(slice, sample["corner"], sample["corner"] + (16, 32, 32)))
            for name, volume in volumes.items():
                assert_same(sample[name], volume[box])
        assert sum(sample["label"].any() for sample in own) >= 100
    assert len(samples) == 400


def check_era5(loader, expected):
    for ours, theirs in pairs(loader, expected):
        now, later = np.concatenate([ours["z"], ours["t2m"][:, None]], 1)
        assert_close(np.concatenate([now, ours["lsm"][None]]), theirs["x"])
        assert_close(later, theirs["y"])


def test_era5(recipe):
    check_era5(recipe("forecasts"), era5.reference(".", normalize=True))


def test_era5_in_its_own_units(enter):
    enter(era5)
    fields = {
        "z": {"decode": "cf", "channel_axis": 0, "columns": [2, 0]},
        "t2m": {"decode": "cf", "files": "t2m/*.nc"},
        "lsm": {"files": "constants.nc", "per": "stream"},
    }
    window = {"length": 2, "sampling_rate": 70, "across": True}  # more than a file has
    loader = stoker.Loader("z/*.nc", fields, window=window)
    check_era5(loader, era5.reference(".", lead=70, levels=(2, 0)))


def test_the_well(recipe):
    runs = recipe("runs")
    check(runs, the_well.reference("."), "input", "output", "tcool")
    assert [name for _, name in runs.parts] == [f"[{run}]" for run in (0, 1, 2, 0, 1, 2, 3)]


def test_salt(recipe):
    for ours, theirs in pairs(recipe("jets"), salt_jets.reference(".", normalize=True)):
        assert_close(ours.pop("tracks"), theirs["tracks"])
        for name, value in ours.items():
            assert_same(value, theirs[name])


def test_salt_with_fewer_tracks_as_they_are_stored(enter):
    enter(salt_jets)
    fewer = {"ragged": 10, "cut": True}
    fields = {
        "tracks": {"member": salt_jets.TRACK, "where": "tracks/valid", "dtype": "float32", **fewer},
        "valid": {"dataset": "tracks/valid", **fewer},
    }
    loader = stoker.Loader("pp_output_train.h5", fields)
    check(loader, salt_jets.reference(".", num_tracks=10), "tracks", "valid")


def test_anndata(recipe):
    cells = recipe("cells")
    expected = anndata_csr.reference(".")
    check(cells, expected, "X", "cell_type")
    assert cells.classes["cell_type"] == ["B", "Mono", "NK", "T"]
    check(cells.derive(files="plate0.h5ad"), expected[:600], "X", "cell_type")


def test_deepsea(recipe):
    check(recipe("sequences"), deepsea.reference("."), "x", "y")


@pytest.mark.parametrize("name", RECIPES[jpeg_vlen])
def test_jpegs(recipe, name):
    loader = recipe(name)
    expected = jpeg_vlen.reference(".")
    check(loader, expected, "image", "label")
    check(loader.derive(transform=None, batch_size=1), expected, jpeg="bytes")


@pytest.mark.parametrize(("name", "dtype"), [("documents", "i4"), ("flat", "u2"), ("padded", "i4")])
def test_documents(recipe, name, dtype):
    loader = recipe(name)
    for ours, theirs in pairs(loader, sequences.reference(".")):
        assert_padded(ours["tokens"], theirs["tokens"].astype(dtype))
        assert (ours["length"], ours["label"]) == (len(theirs["tokens"]), theirs["label"])
    if name != "padded":
        assert all(batch["tokens"].shape[1] == batch["length"].max() for batch in loader)


@pytest.mark.parametrize(("file", "keys"), [("vlen.h5", {}), ("flat.h5", {"offsets": "offsets"})])
def test_documents_of_one_length(enter, file, keys):
    enter(sequences)
    loader = stoker.Loader(file, {"tokens": {"ragged": 128, "cut": True, "dtype": "int64", **keys}})
    for ours, theirs in pairs(loader, sequences.reference(".")):
        assert ours["tokens"].shape == (128,)
        assert_padded(ours["tokens"], theirs["tokens"][:128])


def test_packed_blocks(recipe):
    check(recipe("blocks"), sequences.reference(".", "blocks"), "x", "y")


def test_audio(recipe):
    for ours, theirs in pairs(recipe("clips"), sequences.reference(".", "audio")):
        assert_padded(ours["audio"], theirs["audio"])
        assert (ours["length"], ours["speaker"]) == (len(theirs["audio"]), theirs["speaker"])


def test_audio_in_crops(recipe):
    for ours, theirs in pairs(recipe("excerpts"), sequences.reference(".", "audio")):
        (start,) = ours["start"]
        assert 0 <= start <= max(len(theirs["audio"]) - 8000, 0)
        assert_padded(ours["audio"], theirs["audio"][start : start + 8000])
        assert (len(ours["audio"]), ours["speaker"]) == (8000, theirs["speaker"])


@pytest.mark.parametrize("name", RECIPES[stead])
def test_seismograms(recipe, name):
    for ours, theirs in pairs(recipe(name), stead.reference(".", "train")):
        assert_same(ours["wave"], theirs["wave"])
        assert_same(ours["p"], theirs["p"])
        assert ours["is_noise"] == theirs["is_noise"]


def test_stead_by_matches_with_labels_by_name(enter):
    enter(stead)
    table = pd.read_csv("stead.csv", index_col="trace_name")
    fields = {
        "wave": "data/*",
        "p": {"dataset": "data/*", "attribute": "p_arrival_sample", "dtype": "float32"},
        "is_noise": {"values": (table.trace_category == "noise").to_dict()},
    }
    loader = stoker.Loader("stead.hdf5", fields, rows={"values": (table.split == "dev").to_dict()})
    expected = sorted(stead.reference(".", "dev"), key=lambda sample: sample["name"])
    check(loader, expected, "wave", "p", "is_noise")


@pytest.mark.parametrize(
    "name", ["demos", "slices", "crops", "forecasts", "runs", "flat", "buckets"]
)
def test_a_job_file_takes_the_same_keys(recipe, tmp_path, name):
    loader = recipe(name)
    spec = loader.spec
    (tmp_path / "job.json").write_text(json.dumps({"train": spec}))
    ours, theirs = report_of("inspect", tmp_path / "job.json"), stoker.inspect(**spec)
    assert ours["plan"] == theirs["plan"]
    assert f"{ours['plan']['samples']:,} samples" in repr(loader)
