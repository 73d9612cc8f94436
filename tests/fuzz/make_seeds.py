"""Writes seeds/ from what h5py, hdf5plugin, blosc2 and NumPy encode. See harness.hpp."""

import io
import struct
from pathlib import Path

import blosc2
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
    "bzip2": 307,
    "blosc2": 32026,
}


def blosc(shuffle, codec, name="blosc"):
    return name, (0, 0, 0, 0, 5, shuffle, codec)


SEEDS = {
    "fletcher32/odd": ("u1", [("fletcher32", ())]),
    "lzf/plain": ("u2", [("lzf", ())]),
    "zstd/plain": ("u4", [("zstd", (3,))]),
    "blosc/blosclz": ("u4", [blosc(1, 0)]),
    "blosc/lz4": ("u4", [blosc(2, 1)]),
    "blosc/snappy": ("u8", [blosc(1, 3)]),
    "blosc/zlib": ("u2", [blosc(0, 4)]),
    "blosc/zstd": ("u2", [blosc(2, 5)]),
    "bzip2/plain": ("u2", [("bzip2", (1,))]),
    "blosc2/blosclz": ("u4", [blosc(1, 0, "blosc2")]),
    "blosc2/lz4": ("u4", [blosc(2, 1, "blosc2")]),
    "blosc2/zlib": ("u2", [blosc(0, 4, "blosc2")]),
    "blosc2/zstd": ("u8", [blosc(3, 5, "blosc2")]),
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


def make_array_seeds():
    """Blosc2's frames of several axes, pieces and blocks."""
    x = (np.arange(5 * 7 * 9, dtype="u4") // 9).reshape(5, 7, 9)
    grid = {"chunks": (4, 7, 9), "blocks": (3, 4, 8)}
    bytedelta = {"filters": [blosc2.Filter.BYTEDELTA], "filters_meta": [4]}
    arrays = {
        "array": blosc2.asarray(x, **grid),
        "bytedelta": blosc2.asarray(x, chunks=x.shape, blocks=(2, 7, 9), cparams=bytedelta),
        "zeros": blosc2.zeros(x.shape, x.dtype, **grid),
        "nans": blosc2.nans(x.shape, "f4", **grid),
        "one_value": blosc2.full(x.shape, 7, x.dtype, **grid),
        "corrupt_never_set": blosc2.uninit(x.shape, x.dtype, **grid),
    }
    start = struct.pack("<H", x.nbytes) + bytes([x.itemsize, 0, 0])
    return {f"blosc2/{name}": start + array.to_cframe() for name, array in arrays.items()}


def make_npy_seeds():
    inner = np.dtype([("flag", "?"), ("z", ">c16")], align=True)
    arrays = {
        "plain": (np.zeros((3, 2), "<f4", order="F"), (1, 0)),
        "times": (np.zeros(2, ">M8[ns]"), (2, 0)),
        "records": (np.zeros(1, [("é\n", "u2", (2, 3)), ("in", inner), ("s", "U3")]), (3, 0)),
        "corrupt_objects": (np.array([None]), (1, 0)),
    }
    seeds = {}
    for name, (array, version) in arrays.items():
        np.lib.format.write_array(file := io.BytesIO(), array, version)
        seeds[f"npy/{name}"] = file.getvalue()
    return seeds


def make_list_seeds():
    with h5py.File(file := io.BytesIO(), "w") as f:
        lists = f.create_dataset("x", (3,), h5py.vlen_dtype("i2"))
        for row, length in enumerate((3, 8, 1)):
            lists[row] = np.arange(length)
    heap = file.getvalue().partition(b"GCOL")[2][:124]
    values = np.float32([1, 2, 3]).tobytes()
    return {
        "heap/three_lists": bytes([20]) + b"GCOL" + heap,
        "offsets/int64": bytes([4, 9, 0]) + np.int64([1, 4, 4, 9]).tobytes(),
        "offsets/float64": bytes([11, 9, 0]) + np.float64([0, 4, 9]).tobytes(),
        "offsets/corrupt_order": bytes([3, 9, 0]) + np.int32([0, 5, 4]).tobytes(),
        "sparse/int32": bytes([10, 0, 8]) + values + np.int32([7, 0, 7]).tobytes(),
        "sparse/corrupt_place": bytes([10, 1, 8]) + values + np.int64([0, -1, 2]).tobytes(),
    }


if __name__ == "__main__":
    seeds = {name: make_seed(name.startswith("pipeline"), *how) for name, how in SEEDS.items()}
    for name, seed in (seeds | make_array_seeds() | make_npy_seeds() | make_list_seeds()).items():
        path = Path(__file__).parent / "seeds" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(seed)
