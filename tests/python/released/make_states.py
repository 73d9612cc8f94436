"""Writes states.json. Run it with release 6398c4e on PYTHONPATH, never with a later one."""

import itertools
import json
import tempfile
from pathlib import Path

import h5py
import numpy as np

import stoker

STATES = Path(__file__).with_name("states.json")
STREAMS = {
    "global": {"seed": 3},
    "pooled": {"shuffle": "pooled", "mixing": 4},
    "unshuffled": {"shuffle": False, "drop_last": True},
    "rank": {"rank": 1, "world_size": 2},
    "split": {"rows": list(range(1, 23)), "split": [0, 0.8], "split_seed": 1, "steps_per_epoch": 4},
    "weighted": {"sample_by": {"weights": "y"}},
    "window": {"window": {"length": 3, "stride": 2}},
}


def write_data(path):
    with h5py.File(path, "w") as file:
        file["y"] = np.arange(23, dtype="<i8")
    return path


def open_stream(path, name):
    return stoker.Loader(path, batch_size=3, **STREAMS[name])


def next_rows(loader):
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    return [batch.indices.tolist() for batch in itertools.islice(batches, 5)]


def saved_states(path, name):
    """One from mid-epoch and one from an epoch's last batch."""
    loader, resumed = open_stream(path, name), open_stream(path, name)
    for batch in itertools.chain(loader, loader):
        if batch.number in (len(loader) - 1, len(loader) + 1):
            resumed.load_state_dict(state := loader.state_dict())
            yield {"stream": name, "state": state, "next_rows": next_rows(resumed)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        data = write_data(Path(directory, "data.h5"))
        lines = [json.dumps(saved) for name in STREAMS for saved in saved_states(data, name)]
    STATES.write_text("[\n" + ",\n".join(lines) + "\n]\n")
