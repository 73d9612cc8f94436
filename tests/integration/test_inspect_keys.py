"""`stoker inspect` finds keys that load a data set as its users mean it."""

import importlib
import json

import h5py
import numpy as np
import pandas as pd
import pytest

import stoker
from tests.support.processes import report_of, run_stoker

# The layout, its files, how many samples it has, and for some fields a sample's largest shape.
LAYOUTS = [
    ("aloha", "raw/*", 480, {"action": [14], "observations/images/cam_high": [30, 40, 3]}),
    ("aloha", "jpeg/*", 480, {"action": [14], "observations/images/cam_high_extent": []}),
    ("anndata_csr", "*.h5ad", 1200, {"X": [500], "obs/cell_type": [], "obsm/X_pca": [10]}),
    ("deepsea", "train.mat", 2000, {"trainxdata": [1000, 4], "traindata": [919]}),
    ("era5", "z/* t2m/* constants.nc", 180, {"z": [3, 16, 32], "t2m": [16, 32], "lsm": [16, 32]}),
    ("fastmri", "*.h5", 22, {"kspace": [6, 64, 40], "mask": [40], "max": []}),
    ("jpeg_vlen", "vlen.h5", 200, {"images_extent": [], "labels": []}),
    ("jpeg_vlen", "each.h5", 200, {"bytes_extent": [], "labels": []}),
    ("robomimic", "*.hdf5", None, {"actions": [7], "obs/agentview_image": [32, 32, 3]}),
    ("salt_jets", "*.h5", 3000, {"jets": [2], "tracks": [40, 3], "tracks/valid": [40]}),
    ("sequences", "vlen.h5", 300, {"tokens_extent": [], "labels": []}),
    ("sequences", "flat.h5", 300, {"tokens_extent": [], "labels": []}),
    ("sequences", "padded.h5", 300, {"lengths": [], "labels": []}),
    ("sequences", "audio.h5", 60, {"utt_extent": [], "speaker": []}),
    ("stead", "stead.hdf5", 227, {"data": [600, 3], "p_arrival_sample": [], "trace_category": []}),
    ("stead", "waveforms.hdf5", 227, {"bucket": [3, 600]}),
    ("the_well", "*.hdf5", 147, {"t1_fields/velocity": [16, 24, 2], "scalars/tcool": []}),
    ("unet3d", "*.h5", 16, {"raw": [32, 64, 64], "label": [32, 64, 64]}),
]


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    made = {}

    def make(name):
        module = importlib.import_module(f"tests.support.layouts.{name}")
        if name not in made:
            made[name] = tmp_path_factory.mktemp(name)
            module.make(made[name])
        return module, made[name]

    return make


def write(path, datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = np.ones(values, "f4") if isinstance(values, tuple) else values
    return path


def printed_keys(output):
    return json.loads(output[output.index("\n{\n") : output.index("\n}\n") + 2])


@pytest.mark.parametrize(("name", "files", "samples", "shapes"), LAYOUTS)
def test_the_printed_keys_load_each_layout(layout, monkeypatch, name, files, samples, shapes):
    module, directory = layout(name)
    monkeypatch.chdir(directory)
    keys = printed_keys(run_stoker("inspect", *files.split()).stdout)
    report = stoker.inspect(files.split())
    assert report["keys"] == keys
    plan = report["keys_plan"]
    assert plan["samples"] == (samples or len(module.reference(directory)))
    assert {field: plan["fields"][field]["shape"] for field in shapes} == shapes
    with stoker.Loader(**keys) as loader:
        assert sum(len(batch.indices) for batch in loader) == plan["samples"]


def test_numbered_samples_meet_their_own_labels(layout):
    module, directory = layout("jpeg_vlen")
    keys = stoker.inspect(directory / "each.h5")["keys"]
    with stoker.Loader(**keys, shuffle=False) as loader:
        batch = next(iter(loader))
        for index, sample in enumerate(module.reference(directory)[:32]):
            for field in ("bytes", "void"):
                coded = batch[field][index, : batch["bytes_extent"][index]]
                assert np.array_equal(coded, sample["bytes"])
            assert batch["labels"][index] == sample["label"]


def test_lists_have_a_reader(layout):
    output = run_stoker("inspect", layout("sequences")[1] / "vlen.h5").stdout
    assert 'direct, with "ragged"' in output


def test_globs_stay_as_they_were_typed(layout, monkeypatch):
    monkeypatch.chdir(layout("era5")[1])
    keys = stoker.inspect(["constants.nc", "t2m/*.nc", "z/*.nc"])["keys"]
    assert keys["files"] == "z/*.nc"
    assert keys["fields"]["t2m"] == {"files": "t2m/*.nc", "decode": "cf"}


@pytest.mark.parametrize(
    ("datasets", "expected"),
    [
        pytest.param(
            {f"x_{n}": (50, 8, 2) for n in range(5)} | {"y": (50,)},
            {"fields": [*(f"x_{n}" for n in range(5)), "y"]},
            id="numbered inputs",
        ),
        pytest.param(
            {f"c{n:02}": (500,) for n in range(28)},
            {"fields": [f"c{n:02}" for n in range(28)]},
            id="columns",
        ),
        pytest.param(
            {"cam0/rgb": (9, 16, 16, 3), "cam1/rgb": (9, 16, 16, 3), "action": (9, 2)},
            {"fields": ["cam0/rgb", "action", "cam1/rgb"]},
            id="cameras",
        ),
        pytest.param(
            {f"s{n}/{k}": v for n in range(9) for k, v in (("image", (16, 16)), ("label", n))},
            {"fields": {"image": {"dataset": "s*/image"}, "label": {"dataset": "s*/label"}}},
            id="a group a sample",
        ),
        pytest.param(
            {f"p{p}/run{r}/x": (5 + p + r, 3) for p in range(2) for r in range(2)},
            {"parts": "p*/run*", "fields": ["x"]},
            id="nested episodes",
        ),
        pytest.param(
            {"x": (784, 900), "y": (900,)},
            {"fields": {"x": {"axis": -1}, "y": {}}},
            id="samples last",
        ),
        pytest.param(
            {"x": (40, 100), "wavelength": np.linspace(1, 2, 100)},
            {"fields": ["x"]},
            id="a scale is no label",
        ),
        pytest.param(
            {"x": (90, 32, 32), "mask": (90, 32, 32)},
            {"fields": ["mask", "x"]},
            id="pictures are no volume",
        ),
        pytest.param(
            {"x": (90, 4), "number": np.arange(90), "mean": np.array([3, 1, 2, 0])},
            {"fields": {"x": {}, "mean": {"per": "part"}, "number": {}}},
            id="a constant",
        ),
        pytest.param(
            {"x": (1 << 20,), "starts": np.array([0, 9, 1 << 19])},
            {"fields": ["x"]},
            id="places that are no offsets",
        ),
    ],
)
def test_shapes_tell_what_a_sample_is(tmp_path, datasets, expected):
    path = write(tmp_path / "data.h5", datasets)
    assert stoker.inspect(path)["keys"] == {"files": str(path)} | expected


def test_a_picture_a_file_is_one_sample(tmp_path):
    for number in (1, 2, 10):
        write(tmp_path / f"{number}.h5", {"image": (20 + number, 30, 3), "label": number})
    with stoker.Loader(**stoker.inspect(tmp_path / "*.h5")["keys"], shuffle=False) as loader:
        (batch,) = loader
        assert (batch["image"].shape, list(batch["label"])) == ((3, 30, 30, 3), [1, 2, 10])


def test_a_pandas_frame_is_one_field(tmp_path):
    pd.DataFrame({"a": [1.0, 2, 3], "b": [4, 5, 6]}).to_hdf(tmp_path / "data.h5", key="frame")
    report = stoker.inspect(tmp_path / "data.h5")
    assert report["keys"]["fields"] == ["frame"]
    assert report["keys_plan"]["fields"]["frame"]["shape"] == [2]


def test_thousands_of_episodes_are_one_pattern(tmp_path):
    path = write(tmp_path / "data.h5", {f"run{n}/x": (2 + n % 3, 2) for n in range(3000)})
    report = stoker.inspect(path)
    assert report["keys"] == {
        "files": str(path),
        "parts": "run*",
        "sort": "numeric",
        "fields": ["x"],
    }
    assert report["keys_plan"]["samples"] == 9000


def test_huge_samples_get_a_small_batch(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_dataset("x", (40, 4096, 2048), "f4", fillvalue=1)
    assert stoker.inspect(tmp_path / "data.h5")["keys"]["batch_size"] == 2


def test_what_is_left_out_is_said(tmp_path):
    datasets = {"train/x": (50, 3), "train/y": (50,), "test/x": (20, 3), "names": [b"a"] * 50}
    paths = [write(tmp_path / "a.h5", datasets), write(tmp_path / "b.h5", {"other": (7, 2)})]
    report = report_of("inspect", *paths)
    assert report["keys"] == {"files": str(paths[0]), "fields": ["train/x", "train/y"]}
    left_out = {each["name"] for each in report["keys_leave_out"]}
    assert left_out == {"test/x", "names", "other", str(paths[1])}
    text = run_stoker("inspect", *paths).stdout
    assert all(name in text.split("they leave out:")[1] for name in left_out)


def test_a_field_that_does_not_open_is_left_out_with_its_error(tmp_path):
    for number, units in enumerate(["K", "degC"]):
        with h5py.File(write(tmp_path / f"{number}.h5", {"x": (9, 4), "t": (9,)}), "a") as file:
            file["t"].attrs["units"] = units
    report = stoker.inspect(tmp_path / "*.h5")
    assert report["keys"]["fields"] == ["x"]
    ((name, because),) = (each.values() for each in report["keys_leave_out"])
    assert (name, "degC" in because) == ("t", True)


def test_there_are_no_keys_without_numbers_or_beside_given_fields(tmp_path):
    report = stoker.inspect(write(tmp_path / "text.h5", {"names": [b"a", b"b"]}))
    assert (report["keys"], "numbers" in report["no_keys_because"]) == (None, True)
    assert "keys" not in stoker.inspect(tmp_path / "text.h5", ["names"])


def test_names_stay_text_and_can_still_be_pasted(tmp_path):
    names = ["a\x1b[2J", 'b"\n', "c\x9b\u202e", "température"]
    path = write(tmp_path / "data.h5", dict.fromkeys(names, (5,)) | {"d\x1b": (3, 1)})
    output = run_stoker("inspect", path).stdout
    assert not set(output) & set("\x1b\x9b\u202e")
    assert '"température"' in output
    assert printed_keys(output)["fields"] == names
