import numpy as np
import pytest

from tests.support.files import write

ROWS = 203


@pytest.fixture(scope="session")
def data():
    rows = np.arange(ROWS)
    return {"x": np.repeat(rows, 16).reshape(ROWS, 16).astype("f4"), "y": rows}


@pytest.fixture(scope="session")
def path(tmp_path_factory, data):
    return write(tmp_path_factory.mktemp("python") / "data.h5", data)
