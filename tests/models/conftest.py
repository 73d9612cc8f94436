"""Keras is the oracle here too, but on PyTorch, which compiles nothing and so is far quicker.

Keras has one back end in a process, so these tests run in a pytest of their own.
"""

import os

import numpy as np
import pytest

from tests.support.workspace import Workspace

os.environ.setdefault("KERAS_BACKEND", "torch")
os.environ |= {"KERAS_TORCH_DEVICE": "cpu", "JAX_PLATFORMS": "cpu"}


def pytest_addoption(parser):
    parser.addoption(
        "--all-applications", action="store_true", help="try each family of keras.applications"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all-applications"):
        items[:] = [item for item in items if not item.get_closest_marker("on_demand")]


def pytest_configure(config):
    config.addinivalue_line("markers", "on_demand: runs only with --all-applications")
    # From each of Keras's conversions of a PyTorch tensor.
    config.addinivalue_line("filterwarnings", "ignore:__array__ implementation:DeprecationWarning")


@pytest.fixture
def space(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def random():
    """Seeds Keras too."""
    import keras

    keras.utils.set_random_seed(0)
    return np.random.default_rng(0)
