"""What a stream does only for speed gives h5py's values, and saves what it is meant to."""

import ctypes
import itertools
import mmap
import os
import re

import h5py
import numpy as np
import pytest

import stoker
from bench.decodes import InflateCounter
from tests.support.files import assert_same, check_epoch, digests, endless, values, write
from tests.support.processes import wait_until


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    return InflateCounter(tmp_path_factory.mktemp("counter"))


@pytest.fixture
def decoded(counter, monkeypatch):
    for name, value in counter.environment.items():
        monkeypatch.setenv(name, value)
    return counter.read


@pytest.fixture(scope="module")
def banded(tmp_path_factory):
    """Two files of 20 MB, in bands of 130 rows and two tiles."""
    folder = tmp_path_factory.mktemp("banded")
    x = np.arange(5000 * 2048, dtype="i4").reshape(5000, 2048)
    zipped = {"chunks": (130, 1024), "compression": 0}
    paths = [
        write(folder / f"{part}.h5", {"x": (rows, zipped), "y": rows[:, 0]})
        for part, rows in enumerate(np.split(x, [2450]))
    ]
    return paths, x


def test_pools_that_end_within_chunks_decode_each_once(banded, decoded):
    paths, x = banded
    keys = {"memory": "48MiB", "mixing": 4, "workers": 0, "batch_size": 50}
    with stoker.Loader(paths, ["x"], **keys) as loader:
        assert "pooled" in repr(loader)
        for _ in range(2):
            before = decoded()
            check_epoch(loader, {"x": x})
            assert decoded() - before == 2 * (19 + 20)


@pytest.mark.parametrize("seed", range(8))
def test_carried_rows_are_right_for_any_samples_and_from_any_batch(banded, seed):
    paths, x = banded
    random = np.random.default_rng(seed)
    length = int(random.choice([1, 3, 9]))
    keys = {
        "window": {"length": length, "stride": int(random.choice([1, 2, 11]))},
        "shuffle": "pooled" if seed % 4 else False,
        "batch_size": int(random.integers(3, 20)),
        "world_size": 1 + seed % 2,
        "rank": seed % 2,
    }
    keys |= [{}, {"sample_by": {"weights": "y"}}, {"split": [[0.1, 0.4], [0.41, 0.9]]}][
        seed % 3 * bool(keys["shuffle"])
    ]
    with stoker.Loader(paths, ["x"], memory="48MiB", mixing=3, **keys) as loader:
        for first in (0, *random.integers(len(loader), size=2)):
            loader.load_state_dict(loader.state_dict() | {"next_batch": int(first)})
            for batch in loader:
                rows = batch.indices[:, None] + np.arange(length)
                assert_same(batch["x"][..., ::255], x[:, ::255][rows])


def test_a_damaged_chunk_fails_only_what_needs_it(banded, tmp_path):
    x = banded[1]
    small = (x[:, :512], {"chunks": (10, 512), "compression": 0})
    path = write(
        tmp_path / "data.h5", {"x": (x, {"chunks": (130, 2048), "compression": 0}), "y": small}
    )
    with h5py.File(path, "r+") as file:
        for row in range(1000, 4000, 40):
            file["y"].id.write_direct_chunk((row, 0), b"not gzip")
    keys = {"memory": "48MiB", "shuffle": False, "batch_size": 10, "give_up_after": 20}
    rows = np.flatnonzero(np.arange(5000) % 40 >= 10)
    with stoker.Loader(path, rows=rows, **keys | {"shuffle": "pooled", "mixing": 2}) as loader:
        for batch in loader:
            assert_same(batch["y"], x[batch.indices, :512])
    with stoker.Loader(path, **keys) as loader:
        with pytest.raises(stoker.DataError, match="corrupt chunk"):
            list(loader)
        assert_same(loader.take([1])["x"], x[[1]])


def test_a_region_is_carried_into_the_next_pool(tmp_path, decoded):
    volumes = np.arange(24 * 2 * 64 * 64 * 64, dtype="i4").reshape(24, 64, 64, 64, 2)
    zipped = {"chunks": (32, 32, 32, 2), "compression": 0}
    paths = [write(tmp_path / f"{n:02}.h5", {"x": v}, **zipped) for n, v in enumerate(volumes)]
    fields = {"x": "x", "corner": {"info": "corner"}}
    keys = {"patch": {"shape": [24] * 3, "random": 21}, "batch_size": 4, "workers": 0}
    with stoker.Loader(paths, fields, memory="72MiB", mixing=5, **keys) as loader:
        assert "pooled" in repr(loader)
        before = decoded()
        for batch in loader:
            for box, (z, y, x), index in zip(*batch.values(), batch.indices, strict=True):
                assert_same(box, volumes[index // 21, z : z + 24, y : y + 24, x : x + 24])
        assert decoded() - before == 24 * 8


def test_a_batch_comes_before_the_cache_is_loaded_and_is_the_same(tmp_path, decoded):
    x = np.arange(4000 * 2048, dtype="i4").reshape(4000, 2048)
    lists = np.array([np.arange(row % 7, dtype="i2") for row in range(4000)], h5py.vlen_dtype("i2"))
    zipped = (x, {"chunks": (1, 2048), "compression": 0})
    path = write(tmp_path / "data.h5", {"x": zipped, "a": x[:, :3], "b": x[:, 9], "lists": lists})
    fields = {"x": {"scale": 0.5}, "a": "a", "b": "b", "lists": {"ragged": True}}
    with stoker.Loader(path, fields, batch_size=8, workers=0) as loader:
        assert "cached" in repr(loader)
        start = loader.state_dict()
        assert_same((batch := next(iter(loader)))["a"], x[batch.indices, :3])
        before = decoded()
        loader.load_state_dict(start)
        early = digests(loader, 40)
        assert decoded() - before <= 4000 * (1 + 1 / 16)
        loader.load_state_dict(start)
        assert digests(loader, 40) == early

    # The last chunk is the last to be loaded.
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((3990, 0), b"not gzip")
    with stoker.Loader(path, fields, batch_size=8) as loader:
        assert digests(loader, 1) == early[:1]
        with pytest.raises(stoker.DataError, match="corrupt chunk at row 3,990"):
            digests(loader, 40)


@pytest.mark.parametrize("sharing", ["on", "off"])
def test_small_fields_side_by_side_keep_their_own_values(tmp_path, monkeypatch, sharing):
    monkeypatch.setenv("STOKER_SHARING", sharing)
    shapes = {"u1": (3,), "f8": (), ">i2": (2, 5), "f4": (21,), "?": (), "i8": (40,)}
    arrays = {f"f{n}": values((20_000, *shapes[dtype]), dtype, n) for n, dtype in enumerate(shapes)}
    tiled = (arrays["f3"], {"chunks": (999, 4), "compression": 1})
    path = write(tmp_path / "data.h5", arrays | {"f3": tiled, "turned": arrays["f0"].T})
    fields = {name: name for name in arrays} | {
        "turned": {"axis": 1},
        "wide": {"dataset": "f0", "dtype": "float64", "columns": [2, 0]},
    }
    expected = arrays | {"turned": arrays["f0"], "wide": arrays["f0"][:, [2, 0]].astype("f8")}
    with (
        stoker.Loader(path, fields, batch_size=3000) as first,
        stoker.Loader(path, dict(reversed(fields.items())), batch_size=777) as second,
        stoker.Loader(path, ["f1", "f3"], batch_size=777) as third,
    ):
        check_epoch(first, expected)
        check_epoch(second, dict(reversed(expected.items())))
        check_epoch(third, {name: arrays[name] for name in ("f1", "f3")})
        for name, taken in first.take([19_999, 0, 5]).items():
            np.testing.assert_array_equal(taken, expected[name][[19_999, 0, 5]])


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((60, 700, 3), {}),
        ((60, 700, 3), {"chunks": (7, 700, 3)}),
        ((60, 700, 3), {"chunks": (1, 900, 3), "maxshape": (60, 900, 3)}),
        ((5, 100_001, 3), {}),  # a row is read in several pieces
    ],
)
def test_rows_are_converted_where_they_are_read(tmp_path, shape, options):
    x = np.random.default_rng(0).integers(0, 100, shape).astype(">u2")
    path = write(tmp_path / "data.h5", {"x": x}, **options)
    mean, deviation = [1, 2, 3], [2, 4, 8]
    fields = {
        "normal": {"dataset": "x", "normalize": {"mean": mean, "std": deviation}},
        "picked": {"dataset": "x", "columns": [2, 0], "dtype": "int32"},
    }
    expected = {
        "normal": ((x - mean) / deviation).astype("f4"),
        "picked": x[..., [2, 0]].astype("i4"),
    }
    with stoker.Loader(path, fields, batch_size=4, shuffle="global") as loader:
        assert "row by row" in repr(loader)
        check_epoch(loader, expected)
    with h5py.File(path, "r+") as file:
        file["x"][3, -1, 1] = 300
    with pytest.raises(stoker.DataError, match="gives 300 in row 3,"):
        list(stoker.Loader(path, {"x": {"dtype": "uint8"}}, batch_size=4, shuffle="global"))


def evict(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def is_known_to_be_cold(path):
    with path.open("rb") as file:
        try:
            os.preadv(file.fileno(), [bytearray(1)], 1 << 25, os.RWF_NOWAIT)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


def resident_share(path):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
        pages = np.zeros(-(-len(mapping) // mmap.PAGESIZE), np.uint8)
        start = ctypes.c_void_p(np.frombuffer(mapping, np.uint8).ctypes.data)
        ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(mapping)), pages.ctypes)
    return (pages & 1).mean()


def test_cold_files_are_warmed_in_spare_time(tmp_path):
    x = np.arange(4400 * 4096, dtype="i4").reshape(4400, 4096)
    parts = enumerate(np.split(x, [4000, 4001]))
    paths = [write(tmp_path / f"{part}.h5", {"x": rows}) for part, rows in parts]
    for path in paths:
        evict(path)
    if not is_known_to_be_cold(paths[0]):
        pytest.skip("this file system keeps files in memory, or doesn't say whether it does")
    with stoker.Loader(paths, ["x"], batch_size=4) as loader:
        batches = endless(loader)
        first = next(batches)
        wait_until(lambda: min(map(resident_share, paths)) > 0.9)
        for batch in (first, *itertools.islice(batches, 100)):
            assert_same(batch["x"], x[batch.indices])


def test_long_rows_of_cold_files_are_right(tmp_path):
    x = np.arange(3 * 600_001, dtype="i4").reshape(3, -1)
    evict(path := write(tmp_path / "data.h5", {"x": x}))
    with stoker.Loader(path, batch_size=1) as loader:
        check_epoch(loader, {"x": x})


def test_the_advised_memory_lets_a_loop_hold_its_batch_without_copies(tmp_path):
    path = write(tmp_path / "data.h5", {"x": np.ones((12, 1 << 22), "u1")})
    with pytest.raises(stoker.SpecError) as refusal:
        stoker.Loader(path, batch_size=6, memory="32MiB")
    memory = re.search(r'Set it to "(\w+)"', str(refusal.value))[1]
    with stoker.Loader(path, batch_size=6, memory=memory) as loader:
        ring = loader._stream.ring()
        for batch in itertools.islice(endless(loader), 4):
            assert np.may_share_memory(batch["x"], ring)
