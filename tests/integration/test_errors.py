"""Bad input ends with one line that names the cause and the way out."""

import json
import os

import h5py
import numpy as np
import pytest

import stoker
from tests.support.files import values, write
from tests.support.processes import run_stoker

MODEL = {
    "class_name": "Sequential",
    "config": {
        "layers": [
            {"class_name": "InputLayer", "config": {"batch_shape": [None, 3]}},
            {"class_name": "Dense", "config": {"units": 1}},
        ]
    },
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("errors")
    datasets = {"data_X": values((1000, 3)), "data_Y": values((1000, 1)), "short": values((999,))}
    whole = write(
        directory / "train.h5", {**datasets, "names": [b"a"] * 1000, "one": 1, "g/z": [1]}
    )
    write(directory / "wide.h5", {**datasets, "data_X": values((1000, 4))})
    (directory / "table.csv").write_text("a,b\n1,2\n")
    (directory / "cut.h5").write_bytes(whole.read_bytes()[:9000])
    (directory / "empty.h5").touch()
    np.savez(directory / "arrays.npz", np.zeros(3))
    os.mkfifo(directory / "pipe")
    return directory


@pytest.mark.parametrize("command", ["train", "bench"])
@pytest.mark.parametrize(
    ("keys", "status", "words"),
    [
        ({"files": "absent.h5"}, 1, "absent.h5: No such file or directory. Check the path."),
        ({"files": "*.hdf5"}, 1, "no file matches"),
        ({"files": "table.csv"}, 1, "table.csv: not an HDF5 file. Check the path"),
        ({"files": "arrays.npz"}, 1, "but a zip archive. Unpack it"),
        ({"files": "empty.h5"}, 1, "the file is empty"),
        ({"files": "cut.h5"}, 1, "truncated"),
        ({"files": "."}, 1, "this is a directory"),
        ({"files": "pipe"}, 1, "not a regular file"),
        ({"files": ["train.h5", "wide.h5"]}, 1, 'a row of "data_X" is (4,), but in'),
        ({"y": "data_y"}, 1, 'no dataset "data_y". Did you mean "data_Y"?'),
        (
            {"y": "short"},
            1,
            '"short" has 999 rows but "data_X" has 1,000. Fields must have one row',
        ),
        ({"rows": "names"}, 1, '"names" holds strings, not numbers'),
        ({"y": "one"}, 1, '"one" has no axes'),
        ({"y": "g"}, 1, 'is a group, not a dataset. Name one of its datasets: "g/z"'),
        ({"y": {"dataset": "data_Y", "shape": [2]}}, 2, '"shape" (2,) has 2 values'),
        ({"y": {"dataset": "data_Y", "scael": 2}}, 2, 'Did you mean "scale"?'),
        ({"bacth_size": 8}, 2, 'unknown key "train.bacth_size". Did you mean "batch_size"?'),
        ({"batch_size": 0}, 2, '"train.batch_size" must be a whole number'),
        ({"batch_size": 2000, "drop_last": True}, 2, "leaves no batch"),
        ({"memory": "1MiB"}, 2, 'Set it to "32MiB" or more.'),
    ],
)
def test_a_bad_stream_is_one_line(directory, tmp_path, command, keys, status, words):
    keys = dict(keys)
    train = {"files": "train.h5", "fields": {"x": "data_X", "y": keys.pop("y", "data_Y")}, **keys}
    job = {"train": train, "model": MODEL, "inputs": ["x"], "targets": ["y"], "loss": "mse"}
    (directory / "job.json").write_text(json.dumps({**job, "output": str(tmp_path / "out")}))
    result = run_stoker(command, directory / "job.json")
    (line,) = result.stderr.splitlines()
    assert words in line
    assert result.returncode == status


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "See stoker --help"),
        (["trian"], 'Did you mean "train"?'),
        (["bench"], "FILE_OR_JOB is required"),
        (["bench", "x.h5", "--workers", "many"], '"workers" must be a whole number or "auto"'),
    ],
)
def test_a_wrong_call_has_status_2(arguments, words):
    result = run_stoker(*arguments)
    (line,) = result.stderr.splitlines()
    assert words in line
    assert result.returncode == 2


def test_a_corrupt_chunk_is_an_error_when_its_batch_is_due(tmp_path):
    path = write(tmp_path / "data.h5", {"x": values((3000, 4000))}, chunks=(1, 4000), compression=1)
    with h5py.File(path) as file:
        address = file["x"].id.get_chunk_info(70).byte_offset
    with path.open("r+b") as file:
        file.seek(address + 100)
        file.write(bytes(50))
    batches = iter(stoker.Loader(path, shuffle=False, memory="64MiB"))
    assert [next(batches).number for _ in range(2)] == [0, 1]
    for _ in range(2):
        with pytest.raises(stoker.DataError, match=r'data.h5: "x" has a corrupt chunk at row 70'):
            next(batches)


def test_a_virtual_dataset_without_its_source_is_not_read_as_zeros(tmp_path):
    layout = h5py.VirtualLayout((4,), "f4")
    layout[:] = h5py.VirtualSource("gone.h5", "x", (4,))
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with pytest.raises(stoker.DataError, match=r'"x" is a virtual dataset whose source gone.h5 is'):
        stoker.Loader(tmp_path / "data.h5")


def test_a_file_that_is_still_being_written_is_refused(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"] = np.zeros(4)
        file.flush()
        with pytest.raises(stoker.DataError, match=r"open for writing. Close it"):
            stoker.Loader(tmp_path / "data.h5")


def test_the_memory_that_an_error_names_does_do(tmp_path):
    path = write(
        tmp_path / "data.h5", {"x": np.ones((4000, 4000), "f4")}, chunks=(4000, 4000), compression=1
    )
    with pytest.raises(stoker.SpecError, match=r'61.0 MiB chunks of "x"') as refusal:
        stoker.Loader(path, memory="100MiB")
    assert next(iter(stoker.Loader(path, memory=str(refusal.value).split('"')[-2])))["x"].all()
