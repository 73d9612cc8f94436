"""What gpu-check is asked to do. As a program, it prints what that is to run on."""

import argparse
import ctypes
import sys
from pathlib import Path

# In their order, each with its share of the time. What one doesn't use goes to those after it.
SHARES = {
    "conformance": 5,
    "job": 3,
    "examples": 5,
    "parity": 8,
    "resume": 3,
    "ranks": 3,
    "torch": 3,
    "sanitizer": 6,
    "speed": 12,
}
STEPS_ON = {
    "gpu": list(SHARES),
    "cpu": [step for step in SHARES if step != "sanitizer"],
    "stand-in": ["conformance", "job", "parity", "resume", "ranks"],
}
SECONDS = 450  # leaves half a minute of the eight for unpacking, and for ending what hangs


def why_there_is_no_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "NVIDIA's driver is missing"
    if status := driver.cuInit(0):
        return f"NVIDIA's driver does not start (CUDA error {status})"
    count = ctypes.c_int()
    driver.cuDeviceGetCount(ctypes.byref(count))
    return None if count.value else "NVIDIA's driver shows none"


def parse():
    parser = argparse.ArgumentParser("gpu-check", add_help=False, usage="see gpu-check --help")
    parser.add_argument("steps", nargs="*")
    parser.add_argument("--log", type=Path)
    parser.add_argument("--seconds", type=float, default=SECONDS)
    targets = parser.add_mutually_exclusive_group()
    for name in ("cpu", "stand-in"):
        targets.add_argument(f"--{name}", dest="target", action="store_const", const=name)
    parser.set_defaults(target="gpu")
    request = parser.parse_intermixed_args()
    known = STEPS_ON[request.target]
    if set(request.steps) - set(known):
        parser.error(f"the steps here are: {' '.join(known)}")
    request.steps = [step for step in known if step in request.steps] or known
    return request


if __name__ == "__main__":
    target = parse().target
    if target == "gpu" and (reason := why_there_is_no_gpu()):
        sys.exit(f"gpu-check: there is no GPU here: {reason}. --stand-in and --cpu need none.")
    print(target)
