import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

BIN = Path(
    os.environ.setdefault("STOKER_BIN", str(Path(__file__).parents[1] / "build/develop/bin"))
)
PACKAGE = str(BIN.resolve().parent / "python")
sys.path.insert(0, PACKAGE)
os.environ["PYTHONPATH"] = os.pathsep.join([PACKAGE, str(Path(__file__).parents[1])])

# Hundreds of processes import NumPy or a framework. uv installs no bytecode and containers often
# forbid writing it, so each would compile them again, and then spin OpenBLAS's idle threads.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
sys.pycache_prefix = os.environ.setdefault(
    "PYTHONPYCACHEPREFIX", str(Path(__file__).parents[1] / "build/bytecode")
)
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

# The tests see only the daemons that they start.
RUNTIME_DIRECTORY = os.environ["XDG_RUNTIME_DIR"] = tempfile.mkdtemp(prefix="stoker-tests-")
os.environ["XDG_STATE_HOME"] = os.path.join(RUNTIME_DIRECTORY, "state")
os.environ.pop("STOKER_SOCKET", None)
os.environ.pop("STOKER_CACHE_DIR", None)
os.environ["STOKER_CACHE"] = os.path.join(RUNTIME_DIRECTORY, "cache")
# netCDF4 would otherwise name its own plug-ins, which don't suit h5py's libhdf5.
os.environ["HDF5_PLUGIN_PATH"] = RUNTIME_DIRECTORY

# A shell's background job starts with SIGINT ignored, and would pass that on.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="module")
def no_loader_outlives_its_module():
    """One that waits for the garbage collector has a daemon, which later tests would find."""
    yield
    if reader := sys.modules.get("stoker.reader"):
        for loader in list(reader.open_readers):
            loader.close()
    if crews := sys.modules.get("stoker.hosted.crew"):
        for crew in list(crews.open_crews):
            crew.close()


def pytest_unconfigure():
    shutil.rmtree(RUNTIME_DIRECTORY, ignore_errors=True)
