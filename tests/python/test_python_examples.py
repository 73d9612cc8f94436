import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("five_inputs")
    script = EXAMPLES / "five_inputs/make_data.py"
    subprocess.run([sys.executable, script, "--output-dir", directory], check=True)
    return directory


@pytest.mark.parametrize("framework", ["keras", "torch", "jax"])
def test_the_example_learns(directory, framework):
    result = subprocess.run(
        [sys.executable, EXAMPLES / f"python/train_{framework}.py", directory],
        env={**os.environ, "KERAS_BACKEND": "jax"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split("test loss")[-1]) < 0.2  # it is 1 without learning
