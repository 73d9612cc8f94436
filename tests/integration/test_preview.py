"""`stoker inspect --preview` draws samples as they are delivered."""

import base64
import io
import json
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
from PIL import Image

from tests.support.processes import run_stoker


@pytest.fixture
def draw(tmp_path):
    """Of the datasets, in order, by a job with those keys."""

    def run(datasets, **keys):
        with h5py.File(tmp_path / "data.h5", "w") as file:
            for name, values in datasets.items():
                file[name] = values
        train = {"files": "data.h5", "fields": list(datasets), "shuffle": False} | keys
        (tmp_path / "job.json").write_text(json.dumps({"train": train, "epochs": 1}))
        return preview(tmp_path / "job.json")

    return run


def preview(path):
    result = run_stoker("inspect", path, "--preview", "out.svg", cwd=path.parent)
    assert result.returncode == 0, result.stderr
    return ElementTree.parse(path.parent / "out.svg")


def texts(page):
    return ["".join(text.itertext()).strip() for text in page.findall(".//{*}text")]


def pictures(page):
    coded = (
        base64.b64decode(each.get("href").split(",")[1]) for each in page.findall(".//{*}image")
    )
    return [np.asarray(Image.open(io.BytesIO(each))) for each in coded]


@pytest.mark.parametrize("channels_first", [False, True])
def test_a_picture_keeps_its_pixels(draw, channels_first):
    images = np.random.default_rng(0).integers(9, 200, (8, 16, 32, 3), "u1")
    drawn = pictures(draw({"x": images.transpose(0, 3, 1, 2) if channels_first else images}))
    assert np.array_equal(drawn, images[:6].repeat(5, 1).repeat(5, 2))


def test_a_volume_shows_its_middle_slice_and_its_gaps(draw):
    volume = np.zeros((1, 9, 10, 10), "f2")
    volume[0, 4, 0, :2] = 7, np.nan
    page = draw({"x": volume})
    assert pictures(page)[0][0, :48:16].tolist() == [[255] * 3, [255, 0, 255], [0] * 3]
    assert {"[4, :, :]", "0 to 7", "1 NaN or infinite"} <= set(texts(page))


def test_a_jobs_keys_apply_and_classes_have_their_names(draw):
    datasets = {"x": np.array([1, 2], "i2"), "y": [b"dog", b"cat"], "id": [2**62 + 1, -1]}
    page = draw(datasets, fields={"x": {"scale": 0.25}, "y": {}, "id": {}})
    assert {"0.25", "0.5", "dog (1)", "cat (0)", str(2**62 + 1)} <= set(texts(page))


def test_odd_values_leave_the_page_sound(draw):
    page = draw(
        {
            "nothing": np.full((2, 50), np.nan),
            "vast": np.tile([-1.7e308, 1.7e308, np.inf], (2, 9)),
            "flat": np.zeros((2, 20, 3)),
            "truth": np.array([True, False]),
            "mask": np.ones((2, 9, 9), bool),
            "wave": np.full((2, 30), 3 + 4j, "c8"),
            "point": np.array([1 - 2j, 0]),
        }
    )
    assert {"50 NaN or infinite", "true", "abs 5 to 5", "1-2j"} <= set(texts(page))
    curves = "".join(path.get("d") for path in page.findall(".//{*}path"))
    assert set(curves) <= set("MLV0123456789. ")


@pytest.mark.parametrize(("lengths", "words"), [([0, 0], "empty"), ([1, 3], "7, 0, 0")])
def test_ragged_samples_are_padded_as_their_batch_is(draw, lengths, words):
    lists = np.empty(8, h5py.vlen_dtype("i4"))
    for index, length in enumerate(lengths * 3 + [50, 50]):
        lists[index] = np.full(length, 7, "i4")
    assert words in texts(draw({"x": lists}, fields={"x": {"ragged": True}}))


def test_found_keys_serve_and_coded_pictures_are_shown(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        for number in range(3):
            coded = io.BytesIO()
            Image.new("RGB", (20 + 40 * number, 9)).save(coded, "JPEG")
            file[f"jpeg/{number}"] = np.void(coded.getvalue())
    drawn = pictures(preview(tmp_path / "data.h5"))
    assert sorted(picture.shape[1] for picture in drawn) == [20, 60, 100]


def test_names_stay_text(draw):
    name = '<script>&"]]>\x1b\ufffe'
    page = draw({name: [b"</text><b>\xff", "\u0301".encode() * 5000]})
    assert not page.findall(".//{*}script") + page.findall(".//{*}b")
    assert any(text.startswith('<script>&"]]>\\x1b') for text in texts(page))
    assert max(map(len, texts(page))) < 200


def test_the_page_is_bounded(draw, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (1, 1 << 20), "u1")
    small = {f"c{number}": [number] for number in range(40)}
    page = draw({"long": noise, "wide": noise.reshape(1, 1024, 1024)} | small)
    assert (tmp_path / "out.svg").stat().st_size < 150_000
    assert "and 18 other fields; --fields chooses" in texts(page)


def test_only_a_preview_is_replaced(draw, tmp_path):
    draw({"x": [1]})
    assert "2" in texts(draw({"x": [2]}))
    (tmp_path / "link.svg").symlink_to("data.h5")
    (tmp_path / "folder.svg").mkdir()
    kept = {name: (tmp_path / name).read_bytes() for name in ("data.h5", "job.json")}
    for name in (*kept, "link.svg", "folder.svg"):
        result = run_stoker("inspect", "job.json", "--preview", name, cwd=tmp_path)
        assert (result.returncode, result.stdout) == (2, "")
    assert kept == {name: (tmp_path / name).read_bytes() for name in kept}
    result = run_stoker("inspect", "job.json", "--preview", "absent/out.svg", cwd=tmp_path)
    assert (result.returncode, "cannot write absent/out.svg" in result.stderr) == (1, True)
