"""Fails with the reason unless NVIDIA's driver shows a GPU."""

import ctypes
import sys


def why_not():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "NVIDIA's driver is missing"
    if status := driver.cuInit(0):
        return f"NVIDIA's driver does not start (CUDA error {status})"
    count = ctypes.c_int()
    driver.cuDeviceGetCount(ctypes.byref(count))
    return None if count.value else "NVIDIA's driver shows none"


if reason := why_not():
    sys.exit(f"gpu-check: there is no GPU here: {reason}. --cpu runs the same steps on the CPU.")
