import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("backend", ["jax", "tensorflow", "torch"])
def test_keras_on(backend):
    """A process can have only one back end."""
    cases = [Path(__file__).with_name(name) for name in ("keras_cases.py", "keras_worker_cases.py")]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *cases],
        env={**os.environ, "KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
