"""Writes seeds/ from chunks that h5py and hdf5plugin encode. harness.hpp has their format."""

import io
import struct
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import numpy as np

# In the harness's order.
IDS = {
    "deflate": 1,
    "shuffle": 2,
    "fletcher32": 3,
    "lzf": 32000,
    "blosc": 32001,
    "lz4": 32004,
    "bitshuffle": 32008,
    "zstd": 32015,
}


def blosc(shuffle, codec):
    return "blosc", (0, 0, 0, 0, 5, shuffle, codec)


SEEDS = {
    "fletcher32/odd": ("u1", [("fletcher32", ())]),
    "lzf/plain": ("u2", [("lzf", ())]),
    "zstd/plain": ("u4", [("zstd", (3,))]),
    "blosc/blosclz": ("u4", [blosc(1, 0)]),
    "blosc/lz4": ("u4", [blosc(2, 1)]),
    "blosc/snappy": ("u8", [blosc(1, 3)]),
    "blosc/zlib": ("u2", [blosc(0, 4)]),
    "blosc/zstd": ("u2", [blosc(2, 5)]),
    "lz4/one_block": ("u2", [("lz4", (0,))]),
    "lz4/many_blocks": ("u1", [("lz4", (32,))]),
    "bitshuffle/bare": ("u2", [("bitshuffle", (0, 0))]),
    "bitshuffle/bare_blocks": ("S3", [("bitshuffle", (16, 0))]),
    "bitshuffle/lz4": ("u4", [("bitshuffle", (0, 2))]),
    "bitshuffle/lz4_blocks": ("u1", [("bitshuffle", (32, 2))]),
    "bitshuffle/zstd_blocks": ("u8", [("bitshuffle", (64, 3, 3))]),
    "pipeline/usual": ("u4", [("shuffle", ()), ("deflate", (1,)), ("fletcher32", ())]),
    "pipeline/checksum_first": ("u8", [("fletcher32", ()), ("shuffle", ()), ("lzf", ())]),
    "pipeline/nested": ("u2", [("bitshuffle", (8, 2)), ("lz4", (64,)), ("zstd", (1,))]),
    "pipeline/blosc": ("u4", [("bitshuffle", (0, 0)), blosc(0, 1)]),
}


def make_seed(is_pipeline, dtype, filters):
    values = np.arange(157) // 9
    values[-20:] = np.random.default_rng(0).integers(256, size=20)
    values = values.astype(dtype)
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    for name, settings in filters:
        creation.set_filter(IDS[name], h5py.h5z.FLAG_MANDATORY, settings)
    with h5py.File(io.BytesIO(), "w") as file:
        dataset = file.create_dataset("x", data=values, chunks=values.shape, dcpl=creation)
        _, chunk = dataset.id.read_direct_chunk((0,))

    seed = struct.pack("<H", values.nbytes) + (bytes([len(filters), 0]) if is_pipeline else b"")
    for name, settings in filters:
        seed += bytes([list(IDS).index(name)]) if is_pipeline else b""
        seed += bytes([values.itemsize, *(settings[:2] if name == "bitshuffle" else (0, 0))])
    return seed + chunk


if __name__ == "__main__":
    for name, (dtype, filters) in SEEDS.items():
        path = Path(__file__).parent / "seeds" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(make_seed(name.startswith("pipeline"), dtype, filters))
