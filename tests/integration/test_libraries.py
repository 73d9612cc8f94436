"""The libhdf5 and c-blosc2 that go with the programs."""

import os
import re
import subprocess

import hdf5plugin
import numpy as np
import pytest

import stoker
from tests.support.files import check_epoch, read, readers_of, values, write
from tests.support.processes import BIN, conda_prefix, run_python, run_stoker, with_newest_h5py

# Chunks that a filter has shrunk have a new layout in it, with each kind of index.
WRITE_NEWEST_FORMAT = """
import sys, h5py, numpy as np
assert h5py.version.hdf5_version_tuple >= (2,)
x = np.arange(6000).reshape(300, 20)
with h5py.File(sys.argv[1], "w", libver="latest") as file:
    file.create_dataset("single", data=x, chunks=x.shape, compression="gzip")
    for name, most in {"fixed": None, "growing": (None, 20), "tree": (None, None)}.items():
        file.create_dataset(name, data=x, chunks=(16, 7), maxshape=most, compression="gzip")
    file.create_dataset("library", data=x, chunks=(16, 7), scaleoffset=0)
"""
READERS = dict.fromkeys(["single", "fixed", "growing", "tree"], "direct") | {"library": "libhdf5"}
X = np.arange(6000).reshape(300, 20)


@pytest.fixture(scope="module")
def newest(tmp_path_factory):
    path = tmp_path_factory.mktemp("newest") / "data.h5"
    run_python(WRITE_NEWEST_FORMAT, path, env=with_newest_h5py())
    return path


def test_the_newest_format_is_read(newest):
    with pytest.raises(KeyError, match="bad version number"):
        read(newest, "fixed")
    assert readers_of(newest) == READERS
    with stoker.Loader(newest, list(READERS), batch_size=32) as loader:
        check_epoch(loader, dict.fromkeys(READERS, X))


def test_repack_turns_the_newest_format_into_that_of_libhdf5_1_8(newest, tmp_path):
    assert run_stoker("repack", newest, "-o", tmp_path / "copy.h5").returncode == 0
    assert (tmp_path / "copy.h5").read_bytes()[8] == 2  # the superblock's version
    for name in READERS:
        np.testing.assert_array_equal(read(tmp_path / "copy.h5", name), X)


def test_installed_programs_can_be_moved_and_keep_to_their_own_libraries(newest, tmp_path):
    install = ["cmake", "--install", BIN.parent, "--component", "programs", "--prefix"]
    subprocess.run([*install, tmp_path / "first"], check=True, stdout=subprocess.DEVNULL)
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    for library in (prefix / "lib/stoker").glob("lib*"):
        (tmp_path / library.name).write_text("another environment's")
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}

    def run(*command):
        return subprocess.check_output(command, env=environment, text=True)

    system = ("/lib", "/usr/lib", f"{conda_prefix() or '/usr'}/lib")
    assert "growing" in run(prefix / "bin/stoker", "inspect", newest)
    for program in ("stoker-worker", "stoker-trainer"):
        found = re.findall(r"=> (/\S+)", run("ldd", prefix / "bin" / program))
        assert all(path.startswith((f"{prefix}/", *system)) for path in found)
        assert any(path.startswith(f"{prefix}/") and "libhdf5" in path for path in found)


def test_no_folder_of_the_build_is_searched_for_plugins():
    (library,) = (BIN.parent / "lib/stoker").glob("libhdf5*")
    folders = re.findall(rb"[^\0]*/hdf5/plugin(?=\0)", library.read_bytes())
    assert folders == [b"/usr/local/lib/hdf5/plugin"]


def test_the_zfp_plugin_is_not_given_the_zfp_of_blosc2(tmp_path, monkeypatch):
    x = values((64, 40))
    path = write(tmp_path / "data.h5", {"x": x}, chunks=(8, 40), **hdf5plugin.Zfp(reversible=True))
    monkeypatch.setenv("HDF5_PLUGIN_PATH", hdf5plugin.PLUGIN_PATH)
    with stoker.Loader(path) as loader:
        check_epoch(loader, {"x": x})
    (library,) = (BIN.parent / "lib/stoker").glob("libblosc2*")
    assert " zfp_" not in subprocess.check_output(["nm", "--dynamic", library], text=True)
