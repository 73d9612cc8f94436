"""The real CUDA module finds the cuDNN and cuBLAS that pip installed with PyTorch."""

import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.processes import BIN

MODULE = BIN.resolve().parent / "lib/stoker/cuda.so"
PACKAGES = "env/lib/python3.12/site-packages"
# Shows pip's libraries in another place, and hides those that the system's loader would take.
SCRIPT = """
mount --bind "$1" "$2"
for folder in $3; do mount -t tmpfs none "$folder"; done
shift 3
exec "$@"
"""


@pytest.fixture
def error_of(space, small_job):
    """What a job for a GPU that isn't there says, with only these variables."""
    pips = importlib.util.find_spec("nvidia")
    if not MODULE.exists() or pips is None:
        pytest.skip("needs the CUDA back end, and NVIDIA's libraries from pip")
    listing = subprocess.check_output(["ldd", MODULE], text=True)
    folders = {Path(path).parent for path in re.findall(r"libcu\S+ => (\S+)", listing)}
    if any((folder / "libc.so.6").exists() for folder in folders):
        pytest.skip("NVIDIA's libraries lie among the system's own")
    if subprocess.run(["unshare", "-rm", "true"]).returncode != 0:
        pytest.skip("no mount namespace here")
    shown = space.path / PACKAGES / "nvidia"
    shown.mkdir(parents=True)
    (space.path / "env/bin").mkdir()

    def run(*variables):
        command = ["unshare", "-rm", "sh", "-ec", SCRIPT, "sh", pips.submodule_search_locations[0]]
        command += [shown, " ".join(map(str, folders)), "env", "-i", *variables]
        command += space.command(small_job | {"device": "cuda:99"})
        return subprocess.run(command, cwd=space.path, capture_output=True, text=True).stderr

    return run


def has_loaded(error):
    return re.search("NVIDIA's driver|no GPU number 99", error) is not None


def test_without_them_it_names_the_missing_library(error_of):
    assert re.search(r"does not load \(libcu\w+\.so\.\d+: cannot open", error_of())


def test_they_are_found_in_an_environment_on_the_path(space, error_of):
    assert has_loaded(error_of(f"PATH=/usr/bin:{space.path}/env/bin"))
    assert has_loaded(error_of(f"PYTHONPATH={space.path / PACKAGES}"))


def test_nothing_is_loaded_from_the_working_directory(error_of):
    assert "does not load" in error_of("PATH=env/bin", f"PYTHONPATH={PACKAGES}")


def test_they_are_found_beside_a_stoker_that_pip_installed(space, error_of):
    package = space.path / PACKAGES / "stoker"
    shutil.copytree(MODULE.parent, package / "lib/stoker")
    shutil.copytree(BIN, package / "bin", ignore=shutil.ignore_patterns("*_test*"))
    space.program = package / "bin/stoker"
    assert has_loaded(error_of())
