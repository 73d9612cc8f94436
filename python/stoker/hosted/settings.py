"""The state of a process that a fork would have passed on, and a fresh interpreter lacks."""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import os
import re
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stoker.hosted.hashes import adopt_hashing, current_hashing
from stoker.hosted.spared_files import SparedFiles, start_of_process

_THREAD_COUNTS = (
    "BLOSC_NTHREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)

# Importing these registers something with another library, so no code need name them.
_PLUG_INS = ("hdf5plugin", "pillow_avif", "pillow_jxl")


class _Setting(NamedTuple):
    module: str
    get: Callable[[Any], Any]
    put: Callable[[Any, Any], object]


def _by_attribute(module: str, name: str) -> _Setting:
    return _Setting(module, lambda m: getattr(m, name), lambda m, value: setattr(m, name, value))


def _by_calls(module: str, get: str, put: str) -> _Setting:
    return _Setting(module, lambda m: getattr(m, get)(), lambda m, value: getattr(m, put)(value))


_LIBRARY_SETTINGS = (
    _by_attribute("PIL.Image", "MAX_IMAGE_PIXELS"),
    _by_attribute("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"),
    _by_calls("keras.config", "epsilon", "set_epsilon"),
    _by_calls("keras.config", "floatx", "set_floatx"),
    _by_calls("keras.config", "image_data_format", "set_image_data_format"),
    _by_calls("sys", "getrecursionlimit", "setrecursionlimit"),
    _Setting("csv", lambda m: m.field_size_limit(), lambda m, limit: m.field_size_limit(limit)),
    _Setting(
        "jax",
        lambda m: m.config.jax_enable_x64,
        lambda m, is_on: m.config.update("jax_enable_x64", is_on),
    ),
    _Setting(
        "torch",
        lambda m: str(m.get_default_dtype()).removeprefix("torch."),
        lambda m, name: m.set_default_dtype(getattr(m, name)),
    ),
)


def import_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


def plug_ins() -> list[str]:
    return [name for name in _PLUG_INS if name in sys.modules]


def worker_environment() -> dict[bytes, bytes]:
    """A worker has one core, and leaves the GPU to the model."""
    ours = dict.fromkeys(_THREAD_COUNTS, "1") | {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    # A set of names must have one order in every worker, or labels made from it would differ.
    if not os.environ.get("PYTHONHASHSEED", "").isdigit():
        ours["PYTHONHASHSEED"] = "0"
    return dict(os.environb) | {name.encode(): value.encode() for name, value in ours.items()}


class Settings:
    def __init__(self) -> None:
        self.environment = worker_environment()
        self.directory = os.getcwd()
        self.path = import_path()
        # os.umask would change it for a moment, under other threads.
        self.umask = re.findall(rb"^Umask:\s*(\d+)", Path("/proc/self/status").read_bytes(), re.M)
        self.arguments = list(sys.argv)
        self.start_of_run = start_of_process()
        self.hashing = current_hashing()
        self.key_of_managers = bytes(multiprocessing.current_process().authkey)
        self.numpy_errors: Any = {
            kind: action for kind, action in np.geterr().items() if action not in ("call", "log")
        }
        # By name, so that no worker imports a library for its warnings' sake.
        filters: Any = warnings.filters
        self.filters = [
            (action, _pattern(text), kind.__module__, kind.__name__, _pattern(module), line)
            for action, text, kind, module, line in filters
        ]
        self.plug_ins = plug_ins()
        self.of_libraries = {
            place: setting.get(sys.modules[setting.module])
            for place, setting in enumerate(_LIBRARY_SETTINGS)
            if setting.module in sys.modules
        }

    def apply_to_process(self) -> None:
        for name in os.environb.keys() - self.environment.keys():
            del os.environb[name]
        os.environb.update(self.environment)
        time.tzset()
        for umask in self.umask:
            os.umask(int(umask, 8))
        os.chdir(self.directory)
        sys.path[:], sys.argv[:] = self.path, self.arguments
        multiprocessing.current_process().authkey = self.key_of_managers
        SparedFiles.start_of_run = self.start_of_run
        adopt_hashing(self.hashing)
        for plug_in in self.plug_ins:
            importlib.import_module(plug_in)

    def apply_to_libraries(self) -> None:
        """To those that have been imported so far."""
        np.seterr(**self.numpy_errors)
        warnings.resetwarnings()
        for action, text, home, name, module, line in self.filters:
            with contextlib.suppress(KeyError, AttributeError):
                kind = getattr(sys.modules[home], name)
                warnings.filterwarnings(action, text, kind, module, line, append=True)
        for place, value in self.of_libraries.items():
            setting = _LIBRARY_SETTINGS[place]
            if setting.module.partition(".")[0] in sys.modules:
                setting.put(importlib.import_module(setting.module), value)


def _pattern(matcher: re.Pattern[str] | str | None) -> str:
    return re.escape(matcher) + "$" if isinstance(matcher, str) else getattr(matcher, "pattern", "")
