"""Many groups, links, sources and strings on distant storage are not fetched one at a time."""

import json
import os
import subprocess
import time

import h5py
import numpy as np
import pytest

import stoker
from tests.support.disks import far_away
from tests.support.files import check_epoch, digests, values, write
from tests.support.processes import BIN, PATIENCE

SOURCES = 70  # more than are opened at once
GROUPS = 150
X = values((SOURCES * 4, 512))
LATENCY = 0.05  # reads overlap only if a busy core can send them all within it


def write_virtual(path, names):
    layout = h5py.VirtualLayout((len(names) * 4, X.shape[1]), X.dtype)
    for number, name in enumerate(names):
        layout[number * 4 : number * 4 + 4] = h5py.VirtualSource(name, "x", (4, X.shape[1]))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    names = [f"source{number:02}.h5" for number in range(SOURCES)]
    for name, rows in zip(names, np.split(X, SOURCES), strict=True):
        write(folder / name, {"x": rows})
    write_virtual(folder / "virtual.h5", names)
    write_virtual(folder / "broken.h5", [*names[:5], "gone.h5", *names[5:10]])
    with h5py.File(folder / "links.h5", "w") as file:
        for number, name in enumerate(names[:24]):
            file[f"part{number:02}"] = h5py.ExternalLink(name, "/")
    with h5py.File(folder / "groups.h5", "w", userblock_size=512) as file:
        for number in range(GROUPS):
            group = file.create_group(f"group{number:03}")
            group["x"] = values((4, 3000)) + number
            group.attrs["y"] = number % 10
    with h5py.File(folder / "strings.h5", "w") as file:
        strings = file.create_dataset("text", (600,), h5py.string_dtype())
        between = file.create_dataset("between", (600, 8192), "u1", chunks=(1, 8192))
        for row in range(600):
            strings[row] = f"caption {row:03} " * 20
            between[row] = 1
    time.sleep(0.05)  # cache_dir keeps nothing of a file that has only just changed
    return folder


@pytest.mark.parametrize(
    ("name", "fields", "keys", "least_in_flight"),
    [
        ("groups.h5", {"x": "*/x", "y": {"dataset": "*", "attribute": "y"}}, {}, 8),
        ("groups.h5", ["x"], {"parts": "group*"}, 8),
        ("links.h5", ["x"], {"parts": "part*"}, 4),
        ("virtual.h5", ["x"], {}, 16),
        ("strings.h5", ["text"], {}, 8),
    ],
)
def test_opening_reads_ahead_and_changes_nothing(folder, name, fields, keys, least_in_flight):
    with stoker.Loader(folder / name, fields, **keys) as local:
        state = local.state_dict()
        expected = digests(local, 10)
    with far_away(folder, LATENCY) as mount:
        os.listdir(mount.path)  # or the kernel would look up one name at a time
        with stoker.Loader(mount.path / name, fields, **keys) as loader:
            assert mount.counts().most_in_flight >= least_in_flight
            if name == "groups.h5":
                assert mount.counts().opens >= GROUPS // 4  # one for each errand
            loader.load_state_dict(state)
            assert digests(loader, 10) == expected
            assert loader.stats()["restarts"] == 0


def test_a_second_job_reads_no_source_of_a_virtual_dataset(folder, tmp_path):
    with far_away(folder, has_page_cache=False) as mount:
        for _ in range(2):
            reads = mount.counts().reads
            with stoker.Loader(mount.path / "virtual.h5", ["x"], cache_dir=tmp_path) as loader:
                check_epoch(loader, {"x": X})
        assert mount.counts().reads == reads


def test_a_source_that_could_not_be_opened_ahead_is_reported(folder):
    with (
        far_away(folder) as mount,
        pytest.raises(stoker.DataError, match=r"source gone\.h5 is missing"),
    ):
        stoker.Loader(mount.path / "broken.h5", ["x"])


def inspected_files(path):
    command = [BIN / "stoker", "inspect", "--json", "--memory", "256MiB", path]
    done = subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE)
    return [file | {"path": None} for file in json.loads(done.stdout)["files"]]


@pytest.mark.parametrize("name", ["groups.h5", "source*.h5"])
def test_inspect_reads_ahead_and_says_the_same(folder, name):
    with far_away(folder, LATENCY) as mount:
        assert inspected_files(mount.path / name) == inspected_files(folder / name)
        # With that memory its surveys have at most 8 workers, with one file each.
        assert mount.counts().most_in_flight > 16
