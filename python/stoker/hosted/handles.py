"""Pickles what a fork inherits and pickle refuses: open files, locks and shared values."""

from __future__ import annotations

import ctypes
import gc
import io
import mmap
import multiprocessing.connection
import multiprocessing.sharedctypes
import multiprocessing.synchronize
import sys
import threading
from pickle import PickleBuffer
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from stoker import _native
from stoker.hosted import netcdf_handles
from stoker.hosted.arrays import Reduction
from stoker.hosted.locks import reduce_lock
from stoker.hosted.mappings import FileName

_FILES = (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)
_MAKERS_OF_FRESH = {
    type(threading.Lock()): threading.Lock,
    type(threading.RLock()): threading.RLock,
    threading.local: threading.local,
}

reopened: list[Any] = []  # in a worker, by the snapshot that is being loaded


def reduce_handle(value: Any) -> Reduction | None:
    kind = type(value)
    if kind in _MAKERS_OF_FRESH:
        return _MAKERS_OF_FRESH[kind], ()
    for name in ("stdout", "stderr"):
        if value is getattr(sys, name) or value is getattr(sys, f"__{name}__"):
            return getattr, (sys, name)
    if kind in _FILES:
        return _reduce_file(value)
    if kind is np.lib.npyio.NpzFile:
        return (_open_npz, (value.zip.fp, value.allow_pickle)) if value.zip else (Closed, ())
    if kind is mmap.mmap:
        return _reduce_mmap(value)
    if str(kind.__module__).startswith("multiprocessing.") or issubclass(kind, _C_DATA):
        return _reduce_shared(value)
    if (netcdf := sys.modules.get("netCDF4._netCDF4")) and kind.__module__ == netcdf.__name__:
        return _reduce_netcdf(netcdf, value)
    h5py = sys.modules.get("h5py")
    if h5py is not None and issubclass(kind, h5py.HLObject):
        return _reduce_h5py(h5py, value)
    if h5py is not None and issubclass(kind, h5py.h5g.GroupID | h5py.h5d.DatasetID) and value:
        return getattr, (
            h5py.Group(value) if kind is not h5py.h5d.DatasetID else h5py.Dataset(value),
            "id",
        )
    return None


class Closed:
    """Stands for a file that was closed already."""

    closed = True

    def __bool__(self) -> bool:
        return False

    def __getitem__(self, key: object) -> NoReturn:
        raise ValueError("this file was closed before the workers got it")

    def close(self) -> None:
        pass


def _reduce_file(file: Any) -> Reduction:
    if file.closed:
        return Closed, ()
    is_text = isinstance(file, io.TextIOWrapper)
    binary = file.buffer if is_text else file
    raw = getattr(binary, "raw", binary)
    if type(raw) is not io.FileIO or _native.inode_of(file.fileno()) is None:
        raise TypeError("it is no plain file, so it can't be opened again")
    if file.writable():
        file.flush()
    # Workers that write add to the end, as they would through a shared offset.
    mode = "a" if "a" in raw.mode or not file.readable() else "r"
    mode += "+" * (file.readable() and file.writable()) + "b" * (not is_text)
    options = _text_options_of(file) if is_text else {}
    if file.writable() or isinstance(file, io.FileIO):
        options["buffering"] = 1 if is_text else 0  # a worker's end flushes nothing
    return _open_file, (FileName.of_descriptor(file.fileno()), mode, options, file.tell())


def _text_options_of(file: io.TextIOWrapper) -> dict[str, Any]:
    # No attribute tells `newline`. If it was said, it is the next text that the file holds.
    file.seek(file.tell())  # drops what it has decoded
    after_encoding = [held for held in gc.get_referents(file) if type(held) is str][1]
    newline = after_encoding if after_encoding in ("", "\n", "\r", "\r\n") else None
    return {"encoding": file.encoding, "errors": file.errors, "newline": newline}


def _open_file(name: FileName, mode: str, options: dict[str, Any], position: int) -> Any:
    file = open(name.checked(), mode, **options)  # noqa: SIM115
    file.seek(position)
    reopened.append(file)
    return file


def _open_npz(file: Any, allow_pickle: bool) -> Any:
    return np.lib.npyio.NpzFile(file, allow_pickle=allow_pickle)


def _reduce_mmap(mapped: mmap.mmap) -> Reduction:
    if mapped.closed:
        return Closed, ()
    raise TypeError("only an array over it can be mapped again, such as numpy.frombuffer gives")


def _reduce_h5py(h5py: Any, node: Any) -> Reduction:
    if not node:
        return Closed, ()
    file = node.file
    if file.driver != "sec2":
        raise TypeError(f'its file has the driver "{file.driver}", and can\'t be opened again')
    if node.name is None:
        raise TypeError("it has no name in its file")
    options: dict[str, Any] = {}
    _, slots, cache_bytes, preemption = file.id.get_access_plist().get_cache()
    options |= {"rdcc_nslots": slots, "rdcc_nbytes": cache_bytes, "rdcc_w0": preemption}
    if file.swmr_mode:
        options["swmr"] = True
    if file.mode != "r":
        file.flush()
        options["locking"] = False  # this process holds the writer's lock
    name = FileName.of_descriptor(file.id.get_vfd_handle())
    # Behind an external link, a node's name may be that in the other file.
    if file.get(node.name) != node and not isinstance(node, h5py.File):
        raise TypeError("its name no longer leads to it")
    path = None if isinstance(node, h5py.File) else node.name
    return _open_h5py, (name, options, path)


def _open_h5py(name: FileName, options: dict[str, Any], path: str | None) -> Any:
    import h5py

    file = h5py.File(name.checked(), "r", **options)  # libhdf5 opens each file once
    reopened.append(file)
    return file if path is None else file[path]


def _reduce_netcdf(netcdf: Any, value: Any) -> Reduction | None:
    if type(value) is not netcdf.Dataset:
        return netcdf_handles.reduce_part(netcdf, value)
    if not value.isopen():
        return Closed, ()
    value.sync()
    return _open_netcdf, (netcdf_handles.name_of_dataset(value), netcdf_handles.switches_of(value))


def _open_netcdf(name: FileName, switches: list[list[bool]]) -> Any:
    dataset = netcdf_handles.open_dataset(name, switches)
    # Unlike other files, it raises if it is closed twice.
    reopened.append(SimpleNamespace(close=lambda: dataset.isopen() and dataset.close()))
    return dataset


_C_DATA = (ctypes._SimpleCData, ctypes.Array, ctypes.Structure)


def _reduce_shared(value: Any) -> Reduction | None:
    if isinstance(value, multiprocessing.synchronize.Lock | multiprocessing.synchronize.RLock):
        return reduce_lock(value)
    if isinstance(value, multiprocessing.sharedctypes.SynchronizedBase):
        lock: Any = value.get_lock()
        reduce_handle(lock)  # which changes the methods that the value has kept
        vars(value).update(acquire=lock.acquire, release=lock.release)
        return multiprocessing.sharedctypes.synchronized, (value.get_obj(), lock)
    if isinstance(value, multiprocessing.connection.Connection):
        raise TypeError("a pipe can't be opened again")
    if not issubclass(type(value), _C_DATA) or not hasattr(value, "_wrapper"):
        return None
    memory = PickleBuffer(value._wrapper.create_memoryview())
    if isinstance(value, ctypes.Array):
        return _c_data_in, (memory, value._type_, len(value))
    return _c_data_in, (memory, type(value), None)


def _c_data_in(memory: Any, kind: Any, length: int | None) -> Any:
    return (kind if length is None else kind * length).from_buffer(memory)
