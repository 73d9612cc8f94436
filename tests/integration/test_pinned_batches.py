"""Batches and states that must never change: stored runs go on from them.

`python -m tests.integration.test_pinned_batches` prints the hashes that a build gives.
"""

import hashlib
import json
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest

import stoker
from tests.support.files import digests

ROWS = 3000
SMALL = {"memory": "40MiB", "batch_size": 100}
WINDOW = {"length": 6, "stride": 2, "sampling_rate": 2}
STEPS = {
    "past": {"dataset": "table", "steps": [0, 5], "normalize": "standard", "missing": 0},
    "next": {"dataset": "table", "steps": [-1, 6], "columns": [2, 0], "missing": "drop"},
}
STREAMS = {
    "cached": {"fields": ["table", "label"]},
    "by row": {"fields": ["wide", "label"]},
    "pooled": {"fields": ["zipped", "label"], **SMALL},
    "pooled plain": {"fields": ["wide"], "shuffle": "pooled", "mixing": 5, **SMALL},
    "unshuffled": {"fields": ["zipped", "wide"], "shuffle": False, **SMALL},
    "ranks": {"fields": ["zipped"], "rank": 1, "world_size": 3, **SMALL},
    "virtual": {"fields": ["virtual"], **SMALL},
    "through libhdf5": {"fields": ["offset"], **SMALL},
    "packed": {"fields": {"packed": {"decode": "cf"}}, **SMALL},
    "last axis": {"fields": {"turned": {"axis": -1}, "label": "label"}},
    "members": {"fields": {"m": {"dataset": "records", "member": ["b", "a"]}}},
    "matches": {"fields": {"x": "groups/*/x"}, "batch_size": 7},
    "arithmetic": {
        "fields": {
            "wide": {"scale": 0.5, "offset": 1, "normalize": "standard", "dtype": "float16"},
            "label": {"one_hot": 7},
        }
    },
    "windows": {"fields": STEPS, "window": WINDOW, "group": "station"},
    "pooled windows": {"fields": ["zipped"], "window": {"length": 3}, **SMALL, "batch_size": 20},
    "seeded split": {"fields": ["zipped"], "split": [0, 0.8], "split_seed": 3, **SMALL},
    "seeded folds": {"fields": ["label"], "split": [[0, 0.2], [0.5, 1]], "split_seed": 0},
    "groups": {"fields": ["label"], "group": "name", "split": [0, 0.6], "split_by": "groups"},
    "within groups": {
        "fields": ["label"],
        "group": "station",
        "split": [0.3, 1],
        "split_by": "within_groups",
        "split_seed": 1,
    },
    "listed rows": {"fields": ["zipped"], "rows": list(range(5, 2 * ROWS, 3)), **SMALL},
    "balanced": {"fields": ["zipped"], "sample_by": {"balance": "label"}, **SMALL},
    "weighted": {"fields": ["table"], "sample_by": {"weights": "station"}, "rows": "label"},
}


def write_files(directory):
    """Nothing random and no deflate, whose bytes would depend on the libraries' versions."""
    for number in range(2):
        row = np.arange(ROWS) + number * ROWS
        wide = (row[:, None] * 31 + np.arange(1536) * 17) % 1009
        table = (wide[:, :4] / 8).astype("f4")
        table[row % 97 == 0, 2] = np.nan
        with h5py.File(directory / f"part{number}.h5", "w") as file:
            file["wide"], file["table"], file["turned"] = wide.astype("f4"), table, table.T
            file["label"], file["station"] = row**2 % 7, row // 500
            file["name"] = (row // 300).astype("S")
            file["records"] = np.rec.fromarrays([row, table[:, 0]], names="a,b")
            file.create_dataset("zipped", data=wide.astype("f4"), chunks=(64, 512), shuffle=True)
            file.create_dataset("offset", data=wide.astype("i4"), chunks=(64, 512), scaleoffset=0)
            file.create_dataset("packed", data=wide.astype("i2"), chunks=(50, 1536), shuffle=True)
            file["packed"].attrs.update(scale_factor=0.25, add_offset=3.0, _FillValue=np.int16(5))
            layout = h5py.VirtualLayout(wide.shape, "f4")
            layout[:1000] = h5py.VirtualSource(file["zipped"])[2000:]
            layout[1000:] = h5py.VirtualSource(file["wide"])[:2000]
            file.create_virtual_dataset("virtual", layout)
            for match in range(40):
                file[f"groups/{match:02}/x"] = wide[match, :3]
    return str(directory / "part?.h5")


def hashes_of(files, keys):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loader = stoker.Loader(files, seed=5, **keys)
    with loader:
        state = loader.state_dict()
        batches = digests(loader, len(loader) + 3)
    texts = {"batches": batches, "state": state}
    return {
        name: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
        for name, value in texts.items()
    }


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("pinned"))


@pytest.mark.parametrize("name", STREAMS)
def test_batches_and_states_are_as_released(files, name):
    pinned = json.loads(Path(__file__).with_name("pinned_batches.json").read_text())
    assert hashes_of(files, STREAMS[name]) == pinned[name]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        pattern = write_files(Path(folder))
        lines = [
            f'  "{name}": {json.dumps(hashes_of(pattern, keys))}' for name, keys in STREAMS.items()
        ]
    print("{\n" + ",\n".join(lines) + "\n}")
