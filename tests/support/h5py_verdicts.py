"""Prints what h5py makes of each file that is named on standard input: a hash, or why not.

A damaged file may crash libhdf5 or keep it busy for ever, so each has a process of its own.
"""

import hashlib
import os
import resource
import sys

import h5py
import numpy as np


def hash_of(arrays):
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(f"{array.shape}".encode() + array.astype("f8").tobytes())
    return hashed.hexdigest()


def read(file, path):
    if "*" in path:
        head, tail = path.split("/*/")
        names = sorted(file[head], key=os.fsencode)
        return np.array([file[head][name][tail][()] for name in names])
    dataset = file[path]
    is_packed = "scale_factor" in list(dataset.attrs)
    return dataset[...] * (dataset.attrs["scale_factor"] if is_packed else 1)


def verdict_on(path, names):
    resource.setrlimit(resource.RLIMIT_CPU, (2, 2))
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    try:
        with h5py.File(path) as file:
            return hash_of([read(file, name) for name in names])
    except Exception as error:
        return f"error: {error!r}"[:200]


if __name__ == "__main__":
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            print(verdict_on(line.strip(), sys.argv[1:]), flush=True)
            os._exit(0)
        if os.waitpid(child, 0)[1] != 0:
            print("died", flush=True)
