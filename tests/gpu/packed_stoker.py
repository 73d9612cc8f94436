"""Imports the pack's own `stoker`, beside PyTorch."""

import ctypes
import importlib
import os
import sys

from .trial import KIT, with_our_libraries


def import_stoker():
    """Of the pack's libraries, this process gets only those that the extension needs."""
    for name in (KIT / "python/needs").read_text().split():
        ctypes.CDLL(KIT / "lib" / name)
    os.environ |= with_our_libraries()  # for the daemon and its workers
    sys.path.insert(0, str(KIT / "python"))
    return importlib.import_module("stoker")
