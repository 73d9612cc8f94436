"""The native programs that the package carries, and their commands."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def program_path(name: str) -> Path:
    return Path(__file__).parent / "bin" / name


def _become(name: str) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(program_path(name), [name, *sys.argv[1:]])


def run_stoker() -> NoReturn:
    _become("stoker")


def run_stokerd() -> NoReturn:
    _become("stokerd")
