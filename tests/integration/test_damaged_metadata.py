"""One bad byte of metadata never gives data that h5py wouldn't, and never hangs."""

import collections
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import stoker
from tests.support import h5py_verdicts
from tests.support.files import values
from tests.support.processes import with_newest_h5py

FLIPS = int(os.environ.get("STOKER_FLIPS", "250"))  # for each version of the format
SEED = int(os.environ.get("STOKER_FLIP_SEED", "0"))
ROWS = 12
FIELDS = {
    "plain": {},
    "chunked": {},
    "zipped": {},
    "growing": {},
    "single": {},
    "offset": {},
    "packed": {"decode": "cf", "dtype": "float64"},
    "virtual": {},
    "groups/*/y": {},
}


def write_sound_file(path, version):
    """Returns the places of its metadata's bytes, but for most of the zeros that pad it."""
    x = values((ROWS, 6), "i2")
    with h5py.File(path, "w", libver=version) as file:
        file["plain"] = x
        file.create_dataset("chunked", data=x, chunks=(5, 4))
        file.create_dataset("zipped", data=x, chunks=(4, 6), shuffle=True, compression=1)
        file.create_dataset("growing", data=x, chunks=(3, 3), maxshape=(None, None))
        file.create_dataset("offset", data=x // 9, chunks=(6, 6), scaleoffset=0, fillvalue=-1)
        file.create_dataset("single", data=x, chunks=x.shape)
        file["packed"] = x
        file["packed"].attrs.update({"scale_factor": 0.5} | {f"a{n}": n for n in range(9)})
        layout = h5py.VirtualLayout(x.shape, x.dtype)
        layout[:5] = h5py.VirtualSource(".", "zipped", x.shape)[7:]
        layout[5:] = h5py.VirtualSource(".", "plain", x.shape)[:7]
        file.create_virtual_dataset("virtual", layout)
        for row in range(ROWS):
            file[f"groups/{row:02}/y"] = x[row]
    content = np.fromfile(path, "u1")
    is_metadata = np.convolve(content != 0, np.ones(9), "same") > 0

    def leave_out_values(_, node):
        if not isinstance(node, h5py.Dataset) or node.is_virtual:
            return
        extents = [(node.id.get_offset(), node.nbytes)] if node.chunks is None else []
        if node.chunks:
            node.id.chunk_iter(lambda chunk: extents.append((chunk.byte_offset, chunk.size)))
        for offset, size in extents:
            is_metadata[offset : offset + size] = False

    with h5py.File(path) as file:
        file.visititems(leave_out_values)
    return np.flatnonzero(is_metadata)


def our_verdict(path):
    try:
        with stoker.Loader(path, FIELDS, shuffle=False, sort="bytes", memory="256MiB") as loader:
            batches = [dict(batch) for batch in loader]
    except stoker.StalledError:
        raise
    except stoker.Error as error:
        assert path.name in str(error) or '"memory"' in str(error)
        return f"error: {error}"
    return h5py_verdicts.hash_of(np.concatenate([b[name] for b in batches]) for name in FIELDS)


@pytest.mark.timeout(60 + FLIPS)
@pytest.mark.parametrize("version", ["earliest", "latest"])
def test_no_flipped_byte_gives_data_that_h5py_refuses(tmp_path, version):
    sound = tmp_path / "sound.h5"
    places = write_sound_file(sound, version)
    random = np.random.default_rng(SEED)
    paths = [sound]
    for place in random.choice(places, min(FLIPS, len(places)), replace=False):
        content = bytearray(sound.read_bytes())
        flip = random.choice([0xFF, 1 << random.integers(8)])
        content[place] ^= flip
        paths.append(tmp_path / f"{place}-{flip}.h5")
        paths[-1].write_bytes(content)
    theirs = subprocess.run(
        [sys.executable, h5py_verdicts.__file__, *FIELDS],
        input="\n".join(map(str, paths)),
        env=with_newest_h5py() | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=True,
    ).stdout.splitlines()
    with ThreadPoolExecutor(2) as threads:
        ours = list(threads.map(our_verdict, paths))

    outcomes = collections.defaultdict(list)
    for path, our, their in zip(paths, ours, theirs, strict=True):
        if our.startswith("error"):
            outcomes["refused"].append(path.name)
        elif our == their or (their == "died" and our == theirs[0]):
            outcomes["equal"].append(path.name)
        else:
            outcomes["wrong"].append((path.name, our == theirs[0], their))
    assert outcomes["wrong"] == []
    assert "sound.h5" in outcomes["equal"]
    assert len(outcomes["refused"]) > len(paths) / 5
