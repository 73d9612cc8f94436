"""Finds the public test files. CI has them; elsewhere the tests that need them skip."""

import os
from pathlib import Path

import pytest

DATA = (
    Path(os.environ["STOKER_TEST_DATA"]).resolve() if os.environ.get("STOKER_TEST_DATA") else None
)
needs_data = pytest.mark.skipif(DATA is None, reason="STOKER_TEST_DATA is not set")
