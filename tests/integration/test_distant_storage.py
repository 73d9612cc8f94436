"""Files on a FUSE mount with a latency give the batches of local ones, and are read far ahead."""

import fcntl
import itertools
import os
import re
import resource
import signal
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

import stoker
from bench.decodes import build_library
from tests.support.disks import far_away
from tests.support.files import check_epoch, digests, endless, read, values, write
from tests.support.processes import run_python, wait_until, worker_pids

ROWS = 1500

# As on FUSE, where opening a file waits for the reads that others have in flight.
SLOW_OPENER = """
    #define _GNU_SOURCE
    #include <fcntl.h>
    #include <string.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    int open(const char* path, int flags, ...) {
      if (strstr(path, "data.h5") != NULL) sleep(3);
      return syscall(SYS_openat, AT_FDCWD, path, flags, 0600);
    }
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    x = values((ROWS, 4000))
    path = tmp_path_factory.mktemp("source") / "data.h5"
    write(path, {"plain": x, "zipped": (x, {"chunks": (10, 1000), "compression": 1})})
    with h5py.File(path, "a") as file:
        lists = file.create_dataset("lists", (ROWS,), h5py.vlen_dtype("i4"))
        for row in range(ROWS):
            lists[row] = np.arange(1100 + row % 50)
    return path


@pytest.mark.parametrize("has_page_cache", [True, False])
@pytest.mark.parametrize(
    ("fields", "keys"),
    [
        (["plain"], {}),
        (["plain"], {"shuffle": False, "workers": 0}),
        (["zipped"], {}),
        (["zipped", "plain"], {"memory": "40MiB", "mixing": 4}),
        (["plain"], {"window": {"length": 3, "stride": 3}}),
        (["plain"], {"patch": {"shape": [20, 300]}}),
        ({"x": {"dataset": "lists", "ragged": True}}, {}),
    ],
)
def test_batches_are_those_of_a_local_file(path, fields, keys, has_page_cache):
    with stoker.Loader(path, fields, **keys) as local:
        expected = digests(local, 60)
    with (
        far_away(path.parent, bytes_per_second=1e9, has_page_cache=has_page_cache) as mount,
        stoker.Loader(mount.path / path.name, fields, **keys) as loader,
    ):
        assert digests(loader, 60) == expected
        assert loader.stats()["restarts"] == 0


def test_one_worker_reads_many_batches_ahead_and_maps_nothing(path):
    with (
        far_away(path.parent, 0.05) as mount,
        stoker.Loader(mount.path / path.name, ["plain"], batch_size=4, workers=1) as loader,
    ):
        expected = {"plain": read(path, "plain")}
        for _ in range(2):
            check_epoch(loader, expected)
        assert mount.counts().most_in_flight > 10 * 4
        (worker,) = worker_pids(loader)
        assert path.name not in Path(f"/proc/{worker}/maps").read_text()


def test_neighbouring_chunks_are_read_together(path):
    with (
        far_away(path.parent, has_page_cache=False) as mount,
        stoker.Loader(mount.path / path.name, ["zipped"]) as loader,
        h5py.File(path) as file,
    ):
        check_epoch(loader, {"zipped": file["zipped"][...]})
        assert mount.counts().reads < file["zipped"].id.get_num_chunks() / 4


def test_a_file_that_is_slow_to_open_costs_no_restart(path, tmp_path, monkeypatch):
    with far_away(path.parent, 0.001) as mount:
        monkeypatch.setenv("LD_PRELOAD", str(build_library(tmp_path / "slow.so", SLOW_OPENER)))
        with stoker.Loader(mount.path / path.name, ["plain"], workers=1, hang_timeout=2) as loader:
            check_epoch(loader, {"plain": read(path, "plain")})
            assert loader.stats()["restarts"] == 0


@pytest.mark.parametrize("kills", [0, 1])
def test_ranks_fetch_a_shared_field_once(path, kills):
    keys = {"fields": ["zipped"], "workers": 1, "world_size": 2}
    with h5py.File(path) as file:
        expected, stored = file["zipped"][...], file["zipped"].id.get_storage_size()
    with (
        far_away(path.parent, 0.1, has_page_cache=False) as mount,
        stoker.Loader(mount.path / path.name, rank=0, **keys) as first,
        stoker.Loader(mount.path / path.name, rank=1, **keys) as second,
    ):
        for worker in worker_pids(first)[:kills]:
            os.kill(worker, signal.SIGKILL)
        for batch in itertools.chain(first, second):
            np.testing.assert_equal(batch["zipped"], expected[batch.indices])
        assert kills or mount.counts().bytes < 1.3 * stored
        assert first.stats()["shared"][0]["streams"] == 2


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_all_the_work_of_a_lost_worker_is_done_again(path, number):
    keys = {"fields": ["plain"], "batch_size": 8, "workers": 2, "prefetch": 30}
    with stoker.Loader(path, **keys) as local:
        expected = digests(local, 150)
    with (
        far_away(path.parent, 0.01, has_page_cache=False) as mount,
        stoker.Loader(mount.path / path.name, **keys) as loader,
    ):
        batches = endless(loader)
        found = digests([next(batches)], 1)
        for worker in worker_pids(loader):
            os.kill(worker, number)
        assert found + digests(batches, 149) == expected
        assert loader.stats()["restarts"] >= 2


def test_a_seek_and_take_pass_the_reads_that_are_ahead(path):
    x = read(path, "plain")
    with far_away(path.parent) as mount, stoker.Loader(mount.path / path.name, ["plain"]) as loader:
        for epoch in (3, 1):
            loader.set_epoch(epoch)
            for batch in itertools.islice(loader, 3):
                np.testing.assert_array_equal(batch["plain"], x[batch.indices])
                np.testing.assert_array_equal(loader.take([7, 900])["plain"], x[[7, 900]])


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_the_nodes_of_a_chunk_index_are_read_side_by_side(tmp_path, libver):
    x = values((6000, 300))
    options = {"chunks": (1, 300), "maxshape": (None, 300)}
    path = write(tmp_path / "data.h5", {"x": x}, {"libver": libver}, **options)
    with (
        far_away(tmp_path, 0.02, has_page_cache=False) as mount,
        stoker.Loader(mount.path / path.name, workers=0, rows=[5, 5999]) as loader,
    ):
        assert mount.counts().most_in_flight >= 4
        batch = next(iter(loader))
        np.testing.assert_array_equal(batch["x"], x[batch.indices])


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    zipped = {"chunks": (1, 1024), "compression": 1}
    arrays = [values((6, 1024), seed=seed) for seed in range(120)]
    paths = [
        write(folder / f"{number:03}.h5", {"x": x, "z": (x, zipped)})
        for number, x in enumerate(arrays)
    ]
    time.sleep(0.05)  # nothing is remembered of files that have just changed
    return paths


@pytest.mark.parametrize(("field", "visits"), [("x", 1), ("z", 2)])
def test_many_files_are_opened_at_once_and_once_for_each_stage(many, field, visits):
    with (
        far_away(many[0].parent, 0.02) as mount,
        stoker.Loader(mount.path / "*.h5", [field], workers=0) as loader,
    ):
        counts = mount.counts()
        assert counts.most_in_flight >= 3
        # The chunks of at most 64 datasets are compared with libhdf5's.
        assert counts.opens <= visits * len(many) + (visits - 1) * 64
        assert counts.direct_opens <= 64
        check_epoch(loader, {field: read(many, field)})


def test_many_small_files_are_indexed_at_once(many):
    with far_away(many[0].parent, 0.05) as mount:
        with pytest.raises(
            stoker.SpecError, match="drop_last"
        ):  # after a survey that is remembered
            stoker.Loader(mount.path / "*.h5", ["z"], batch_size=1000, drop_last=True)
        mount.counts()
        with stoker.Loader(mount.path / "*.h5", ["z"], workers=0):
            assert mount.counts().most_in_flight >= 3


def test_more_files_than_descriptors(many):
    script = """
        import sys, stoker
        with stoker.Loader(sys.argv[1], ["x"], memory="128MiB") as loader:
            print(sum(float(batch["x"].sum(dtype="f8")) for _ in range(2) for batch in loader))
    """
    with far_away(many[0].parent) as mount:
        printed = run_python(
            script,
            mount.path / "*.h5",
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100)),
        )
    assert float(printed) == pytest.approx(2 * read(many, "x").sum(dtype="f8"))


def test_a_file_that_is_being_written_is_refused_though_its_survey_is_remembered(many):
    with far_away(many[0].parent) as mount:
        stoker.Loader(mount.path / "*.h5", ["x"]).close()
        before = mount.counts()
        with stoker.Loader(mount.path / "*.h5", ["x"], workers=0):
            assert mount.counts().reads == before.reads
        with (mount.path / many[70].name).open("rb") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            with pytest.raises(stoker.DataError, match=r"070\.h5.*open for writing"):
                stoker.Loader(mount.path / "*.h5", ["x"])


def test_a_change_on_the_server_ends_the_stream(tmp_path):
    path = write(tmp_path / "data.h5", {"x": np.ones((500, 2000), "f4")})
    with far_away(tmp_path) as mount, stoker.Loader(mount.path / path.name) as loader:
        path.touch()
        with pytest.raises(stoker.DataError, match=r"data\.h5.*changed"):
            for _ in endless(loader):
                pass


@pytest.mark.parametrize(
    ("settings", "keys", "words"),
    [
        ({}, {"prefetch": 1, "batch_size": 2}, r'latency of .* too few reads.*"pooled"'),
        ({"bytes_per_second": 5e6}, {"shuffle": False}, r'bandwidth is used up.*"cache_dir"'),
        ({"requests": 4}, {"batch_size": 4}, r'answers only .* latency.*"pooled"'),
    ],
)
def test_the_verdict_names_what_the_storage_lacks(path, settings, keys, words):
    with (
        far_away(path.parent, 0.04, **settings) as mount,
        stoker.Loader(mount.path / path.name, ["plain"], workers=1, **keys) as loader,
    ):
        batches = endless(loader)
        wait_until(lambda: next(batches) and re.search(words, loader.stats()["verdict"]))
