"""The functions that open a file by its name without going through one another."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from stoker.hosted.spared_files import Use


def _use_of_stream(mode: Any) -> Use:
    if "w" in mode:
        return "replace"
    return "append" if "a" in mode or "x" in mode else "update" if "+" in mode else "read"


def _use_of_container(mode: Any) -> Use:
    return "update" if "a" in mode else _use_of_stream(mode)


def _use_of_flags(flags: int) -> Use:
    if flags & os.O_EXCL or flags & (os.O_APPEND | os.O_TRUNC) == os.O_APPEND:
        return "append"
    if flags & os.O_TRUNC:
        return "replace"
    return "update" if flags & os.O_ACCMODE else "append" if flags & os.O_CREAT else "read"


class Opener(NamedTuple):
    name: str  # the module, a colon and attributes
    place: int  # of the path among the arguments; a mode follows it
    keyword: str  # of the path
    use_of: Callable[[Any], Use] | None = None  # without it, the file is replaced
    mode_keyword: str = "mode"
    default_mode: Any = "r"


OPENERS = (
    Opener("builtins:open", 0, "file", _use_of_stream),
    Opener("io:open", 0, "file", _use_of_stream),
    Opener("os:open", 0, "path", _use_of_flags, "flags", os.O_RDONLY),
    Opener("os:truncate", 0, "path", lambda length: "update" if length else "replace", "length"),
    # These keep the `open` of the time of their import; pathlib only in Python 3.10.
    Opener("bz2:_builtin_open", 0, "file", _use_of_stream),
    Opener("tarfile:bltn_open", 0, "file", _use_of_stream),
    Opener("pathlib:_normal_accessor.open", 0, "file", _use_of_stream),
    Opener("cv2:imwrite", 0, "filename"),
    Opener("h5py:File.__init__", 1, "name", _use_of_container),
    Opener("netCDF4:Dataset", 0, "filename", _use_of_container),
    Opener("pyarrow.feather:write_feather", 1, "dest"),
    Opener("pyarrow.parquet:ParquetWriter.__init__", 1, "where"),
    Opener("safetensors:serialize_file", 1, "filename"),
    Opener("safetensors.numpy:serialize_file", 1, "filename"),
    Opener("safetensors.torch:serialize_file", 1, "filename"),
    Opener("tables:File.__init__", 1, "filename", _use_of_container),
    Opener("torch.jit._script:RecursiveScriptModule.save", 1, "f"),
    Opener("torch.serialization:_open_zipfile_writer_file.__init__", 1, "name"),
)
