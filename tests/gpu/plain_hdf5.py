"""What the check needs of h5py, over the pack's own libhdf5, since h5py may not be installed.

As a program, it runs a script for which it is h5py.
"""

import ctypes
import runpy
import sys
import threading
from pathlib import Path

import numpy as np

Id = ctypes.c_int64
DEFAULT = ALL = Id(0)
READ_ONLY, TRUNCATE = 0, 2

_FOLDER = Path(__file__).parents[1] / "lib"
for _name in (_FOLDER / "hdf5_needs").read_text().split():  # ends with libhdf5
    library = ctypes.CDLL(_FOLDER / _name)
library.H5open()
FLOAT = Id.in_dll(library, "H5T_NATIVE_FLOAT_g")


_lock = threading.Lock()  # libhdf5 need not be built for threads


def call(name, *arguments, returns=ctypes.c_int):
    function = getattr(library, name)
    function.restype = returns
    with _lock:
        result = function(*arguments)
    if result < 0:
        raise OSError(f"{name} failed on {arguments}")
    return returns(result)


class File:
    """Datasets are arrays of float32. New ones are written when the file closes."""

    def __init__(self, path, mode="r"):
        self._new = {}
        if mode == "w":
            self._id = call("H5Fcreate", bytes(path), TRUNCATE, DEFAULT, DEFAULT, returns=Id)
        else:
            self._id = call("H5Fopen", bytes(path), READ_ONLY, DEFAULT, returns=Id)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name, values in self._new.items():
            space = call("H5Screate_simple", values.ndim, values.ctypes.shape, None, returns=Id)
            lists = [DEFAULT] * 3
            dataset = call("H5Dcreate2", self._id, name.encode(), FLOAT, space, *lists, returns=Id)
            self._transfer("H5Dwrite", dataset, space, values)
        call("H5Fclose", self._id)

    def create_dataset(self, name, shape, dtype):
        assert dtype == np.float32
        return self._new.setdefault(name, np.zeros(shape, dtype))

    def __getitem__(self, name):
        dataset = call("H5Dopen2", self._id, name.encode(), DEFAULT, returns=Id)
        space = call("H5Dget_space", dataset, returns=Id)
        extents = (ctypes.c_uint64 * 32)()
        rank = call("H5Sget_simple_extent_dims", space, extents, None).value
        values = np.empty(extents[:rank], np.float32)
        self._transfer("H5Dread", dataset, space, values)
        return values

    @staticmethod
    def _transfer(function, dataset, space, values):
        call(function, dataset, FLOAT, ALL, ALL, DEFAULT, ctypes.c_void_p(values.ctypes.data))
        call("H5Sclose", space)
        call("H5Dclose", dataset)


def write(path, **datasets):
    with File(path, "w") as file:
        for name, values in datasets.items():
            file.create_dataset(name, values.shape, values.dtype)[:] = values


if __name__ == "__main__":
    sys.modules["h5py"] = sys.modules[__name__]
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
