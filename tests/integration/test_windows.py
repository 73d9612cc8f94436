"""Windows, with Keras's utility as the oracle."""

import json
import os

import numpy as np

import stoker
from tests.support.files import write
from tests.support.processes import run_python

KEYS = ("length", "stride", "sampling_rate")
CASES = [(10, 1, 1), (10, 3, 1), (4, 2, 3), (1, 5, 1), (7, 9, 2), (53, 1, 1)]


def only_batch(files, fields=None, **keys):
    (batch,) = stoker.Loader(files, fields, shuffle=False, batch_size=99, **keys)
    return batch


def test_windows_equal_those_of_keras(tmp_path):
    script = """
        import json, sys, keras, numpy as np
        for case in json.loads(sys.argv[1]):
            (windows,) = keras.utils.timeseries_dataset_from_array(np.arange(53), None, *case, 99)
            print(windows.numpy().tolist())
    """
    lines = run_python(script, json.dumps(CASES), env={**os.environ, "KERAS_BACKEND": "tensorflow"})
    path = write(tmp_path / "data.h5", {"t": np.arange(53)})
    for case, line in zip(CASES, lines.splitlines(), strict=True):
        window = dict(zip(KEYS, case, strict=True))
        assert only_batch(path, window=window)["t"].tolist() == json.loads(line)


def test_three_steps_in_and_two_out(tmp_path):
    fields = {"x": {"dataset": "t", "steps": [0, 3]}, "y": {"dataset": "t", "steps": [3, 5]}}
    batch = only_batch(
        write(tmp_path / "data.h5", {"t": np.arange(10)}), fields, window={"length": 5}
    )
    assert batch.indices.tolist() == [0, 1, 2, 3, 4, 5]
    assert (batch["x"][-1].tolist(), batch["y"][-1].tolist()) == ([5, 6, 7], [8, 9])


def test_no_window_crosses_a_file_and_a_short_one_gives_none(tmp_path):
    paths = [
        write(tmp_path / f"{n}.h5", {"t": np.arange(rows)}) for n, rows in enumerate([10, 3, 10])
    ]
    batch = only_batch(paths, window={"length": 4})
    assert batch.indices.tolist() == [*range(7), *range(13, 20)]
    assert (np.diff(batch["t"]) == 1).all()
