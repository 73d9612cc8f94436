#!/usr/bin/env python3
"""Times the opening of files that are hard to open, from the page cache."""

import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

import stoker
from stoker.keys import Fields, Files


def time_first_batch(title: str, files: Files, fields: Fields | None = None) -> None:
    start = time.perf_counter()
    with stoker.Loader(files, fields) as loader:
        opened = time.perf_counter() - start
        next(iter(loader))
        ready = time.perf_counter() - start
    print(f"{title}: open after {opened:.2f} s, first batch after {ready:.2f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for libver in ("earliest", "v110"):
            with h5py.File(directory / "chunks.h5", "w", libver=(libver, "v110")) as file:
                dataset = file.create_dataset("x", (1_000_000, 16), "f4", chunks=(1, 16))
                for row in range(0, len(dataset), 1000):
                    dataset[row : row + 1000] = 1
            time_first_batch(f"1,000,000 chunks, libver {libver}", directory / "chunks.h5")

        with h5py.File(directory / "groups.h5", "w") as file:
            for index in range(100_000):
                file[f"{index:06}/image"] = np.zeros((8, 8), np.uint8)
        time_first_batch("100,000 groups", directory / "groups.h5", "*/image")

        for index in range(5000):
            with h5py.File(directory / f"part{index}.h5", "w") as file:
                file["x"] = np.zeros((10, 8), np.float32)
        time_first_batch("5,000 files", directory / "part*.h5")


if __name__ == "__main__":
    main()
