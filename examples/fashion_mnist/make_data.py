#!/usr/bin/env python3
"""Writes Fashion-MNIST as train.h5 and test.h5, the way most people would: h5py, gzip, no tuning.

The images come from Debian's package: apt install dataset-fashion-mnist
"""

import argparse
import gzip
import struct
import sys
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray


def read_idx(path: Path) -> NDArray[np.uint8]:
    """An IDX file is four bytes that end with the rank, the extents, and then the values."""
    content = gzip.decompress(path.read_bytes())
    rank = content[3]
    shape = struct.unpack_from(f">{rank}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--output-dir", type=Path, default=Path(__file__).parent)
    arguments = parser.parse_args()
    if not arguments.source.is_dir():
        sys.exit(f"{arguments.source} is missing. Install dataset-fashion-mnist, or give --source.")

    arguments.output_dir.mkdir(parents=True, exist_ok=True)
    for name, part in (("train", "train"), ("test", "t10k")):
        images = read_idx(arguments.source / f"{part}-images-idx3-ubyte.gz")
        labels = read_idx(arguments.source / f"{part}-labels-idx1-ubyte.gz")
        path = arguments.output_dir / f"{name}.h5"
        with h5py.File(path, "w") as file:
            file.create_dataset("images", data=images, compression="gzip")
            file.create_dataset("labels", data=labels, compression="gzip")
        print(f"{path}: {len(labels):,} images")


if __name__ == "__main__":
    main()
