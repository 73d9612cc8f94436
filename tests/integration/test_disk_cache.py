"""Surveys, indexes and statistics come from the disk cache, and are never stale or wrong."""

import fcntl
import os
import signal
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import stoker
from tests.support.disks import faulty_disk
from tests.support.files import check_epoch, values, write

ROWS = 5000
NORMALIZED = {"x": {"dataset": "x", "normalize": "standard"}}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def settle():
    """Nothing is kept of a file that has changed within a tick of the file system's clock."""
    time.sleep(0.05)


def chunked(path, seed=0):
    """Enough chunks for an index to be kept. Some are never written."""
    x = values((ROWS, 4), seed=seed)
    with h5py.File(path, "w") as file:
        options = {"chunks": (1, 4), "compression": "gzip", "fillvalue": 0}
        file.create_dataset("x", x.shape, x.dtype, **options)[20:] = x[20:]
    x[:20] = 0
    settle()
    return {"x": x}


def wide(path, seed=0):
    """Enough bytes for statistics to be kept."""
    x = values((ROWS, 420), seed=seed)
    write(path, {"x": x, "even": np.arange(ROWS) % 2 == 0})
    settle()
    return x


def parts(directory, count=200):
    x = values((count, 3))
    for index in range(count):
        write(directory / f"part{index:03}.h5", {"x": x[index : index + 1]})
    settle()
    return {"x": x}


def check(files, expected, **keys):
    with stoker.Loader(files, batch_size=500, **keys) as loader:
        check_epoch(loader, expected)


def mean_of(path, fields=NORMALIZED, **keys):
    with stoker.Loader(path, fields, **keys) as loader:
        return loader.spec["fields"]["x"]["normalize"]["mean"]


def is_hit(cache, opening):
    """A hit renews the entry's time. A miss puts another file in its place."""
    (entry,) = cache.iterdir()
    with entry.open() as held:
        os.utime(entry, (1, 1))
        opening()
        return entry.stat().st_mtime > 1 and os.fstat(held.fileno()).st_nlink == 1


def test_an_index_is_kept_whatever_the_order(tmp_path, cache):
    path = tmp_path / "data.h5"
    expected = chunked(path)
    check(path, expected)
    assert cache.stat().st_mode & 0o077 == 0
    assert is_hit(cache, lambda: check(path, expected, seed=3, workers=1))


def test_a_survey_is_kept_until_a_file_comes_goes_or_changes(tmp_path, cache):
    expected, files = parts(tmp_path, 201), tmp_path / "part*.h5"
    check(files, expected)
    assert is_hit(cache, lambda: check(files, expected))

    with (tmp_path / "part007.h5").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(stoker.DataError, match="open for writing"):
            stoker.Loader(files)

    x = np.concatenate([expected["x"][:-1], values((2, 3), seed=1)])
    write(tmp_path / "part200.h5", {"x": x[200:]})
    check(files, {"x": x})
    (tmp_path / "part200.h5").unlink()
    check(files, {"x": x[:200]})
    write(tmp_path / "part300.h5", {"x": x[:1]})
    check(files, {"x": np.concatenate([x[:200], x[:1]])})


def test_the_plan_does_not_depend_on_the_cache(tmp_path, monkeypatch):
    chunked(tmp_path / "data.h5")
    with_cache = stoker.inspect(tmp_path / "data.h5")
    monkeypatch.setenv("STOKER_CACHE", "off")
    assert stoker.inspect(tmp_path / "data.h5") == with_cache


def test_a_file_that_was_empty_is_noticed_when_it_gains_rows(tmp_path):
    write(tmp_path / "part200.h5", {"x": values((0, 3))})
    expected, files = parts(tmp_path), tmp_path / "part*.h5"
    check(files, expected)
    write(tmp_path / "part200.h5", {"x": expected["x"][:2]})
    check(files, {"x": np.concatenate([expected["x"], expected["x"][:2]])})


@pytest.mark.parametrize("links", [1, 2])
def test_statistics_follow_a_virtual_datasets_source_through_links(tmp_path, links):
    def link(name, target, dataset):
        with h5py.File(tmp_path / name, "w") as file:
            file["x"] = h5py.ExternalLink(target, dataset)

    versions = {"a": values((ROWS, 420)), "b": values((ROWS, 420), seed=1)}
    write(tmp_path / "data.h5", versions)
    link("2.h5", "1.h5", "x")
    layout = h5py.VirtualLayout((ROWS, 420), versions["a"].dtype)
    layout[:] = h5py.VirtualSource(f"{links}.h5", "x", (ROWS, 420))
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    for name, x in versions.items():
        link("1.h5", "data.h5", name)
        settle()
        mean = mean_of(tmp_path / "virtual.h5")
        np.testing.assert_allclose(mean, x.mean(0, np.float64), atol=1e-12)


def test_what_a_link_leads_to_is_looked_at_each_time(tmp_path):
    x = values((201, 3))
    with h5py.File(tmp_path / "data.h5", "w") as file:
        for index in range(200):
            file[f"{index:03}/x"] = x[index]
        file["200"] = h5py.ExternalLink("late.h5", "/")
    with pytest.raises(stoker.DataError, match="link that leads to no dataset"):
        check(tmp_path / "data.h5", {"x": x[:200]}, fields={"x": "*/x"})
    write(tmp_path / "late.h5", {"other": 1})
    settle()
    check(tmp_path / "data.h5", {"x": x[:200]}, fields={"x": "*/x"})
    write(tmp_path / "late.h5", {"x": x[200]})
    check(tmp_path / "data.h5", {"x": x}, fields={"x": "*/x"})


def test_statistics_come_from_the_cache(tmp_path, cache):
    path = tmp_path / "data.h5"
    x = wide(path)
    mean = mean_of(path, rows="even")
    np.testing.assert_allclose(mean, x[::2].mean(0, np.float64), atol=1e-12)
    assert mean_of(path, rows="even", batch_size=7) == mean

    (entry,) = cache.iterdir()
    forged = entry.read_bytes()[:-4].replace(struct.pack("d", mean[0]), struct.pack("d", 123))
    entry.write_bytes(forged + struct.pack("I", zlib.crc32(forged)))
    assert mean_of(path, rows="even")[0] == 123


def test_statistics_of_other_rows_or_values_are_measured(tmp_path):
    path = tmp_path / "data.h5"
    x = wide(path).astype(np.float64)
    doubled = {"x": {**NORMALIZED["x"], "scale": 2}}
    for _ in range(2):
        np.testing.assert_allclose(mean_of(path, split=[0, 0.5]), x[:2500].mean(0), atol=1e-12)
        np.testing.assert_allclose(mean_of(path, split=[0.5, 1]), x[2500:].mean(0), atol=1e-12)
        np.testing.assert_allclose(mean_of(path, doubled), 2 * x.mean(0), atol=1e-12)
        np.testing.assert_allclose(mean_of(path), x.mean(0), atol=1e-12)


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_change_that_keeps_the_size_and_the_time_is_noticed(tmp_path, is_linked):
    path = named = tmp_path / "data.h5"
    if is_linked:
        with h5py.File(named := tmp_path / "link.h5", "w") as file:
            file["x"] = h5py.ExternalLink("data.h5", "x")
    x = wide(path)
    mean_of(named)
    before = path.stat()
    with h5py.File(path, "r+") as file:
        file["x"][1234] = x[1234] = 1000
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    settle()
    np.testing.assert_allclose(mean_of(named), x.mean(0, np.float64), atol=1e-12)


def test_a_damaged_or_deleted_entry_is_made_again(tmp_path, cache):
    path = tmp_path / "data.h5"
    expected = chunked(path)
    check(path, expected)
    (entry,) = cache.iterdir()
    sound = entry.read_bytes()
    first_chunk = len(sound) - 4 - 12 * ROWS
    # Its format, its key, a chunk that is absent, one that is present, and its checksum.
    flipped = [
        sound[:at] + bytes([sound[at] ^ 0x10]) + sound[at + 1 :]
        for at in (8, 40, first_chunk + 8, first_chunk + 1200, len(sound) - 1)
    ]
    for damaged in [*flipped, b"", sound[:-100], sound + b"more"]:
        entry.write_bytes(damaged)
        check(path, expected)
        assert entry.read_bytes() == sound
    entry.unlink()
    os.mkfifo(entry)
    check(path, expected)
    assert entry.read_bytes() == sound


def test_ranks_that_open_at_once_leave_one_sound_entry(tmp_path, cache):
    path = tmp_path / "data.h5"
    expected = chunked(path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: check(path, expected), range(4)))
    assert is_hit(cache, lambda: check(path, expected))


def test_the_entries_longest_unused_make_room_and_nothing_else_does(tmp_path, cache):
    cache.mkdir()
    names = ["thesis.pdf", "a.stoker-cache.Xy12ab", "b.stoker-cache", "c.stoker-cache"]
    for age, name in enumerate(names):
        with (cache / name).open("w") as file:
            file.truncate(600 << 20)
        os.utime(cache / name, (age, age))
    check(tmp_path / "data.h5", chunked(tmp_path / "data.h5"))
    assert [name for name in names if (cache / name).exists()] == ["thesis.pdf", "c.stoker-cache"]


def test_where_the_cache_is(tmp_path, monkeypatch):
    path = tmp_path / "data.h5"
    expected = chunked(path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))

    def folders_after_opening():
        check(path, expected)
        return {entry.parent for entry in tmp_path.rglob("*.stoker-cache")}

    for unusable in ("off", str(path / "cache")):
        monkeypatch.setenv("STOKER_CACHE", unusable)
        assert not folders_after_opening()
    monkeypatch.delenv("STOKER_CACHE")
    assert folders_after_opening() == {tmp_path / "xdg/stoker"}
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert folders_after_opening() == {tmp_path / "xdg/stoker", tmp_path / "home/.cache/stoker"}


def test_a_cache_on_a_disk_that_hangs_is_passed_by(tmp_path, monkeypatch):
    path = tmp_path / "data.h5"
    expected = chunked(path)
    (tmp_path / "mount").mkdir()
    with faulty_disk(path, tmp_path / "mount") as disk:
        monkeypatch.setenv("STOKER_CACHE", str(disk.path.with_name("cache")))
        os.kill(int(disk.path.parts[2]), signal.SIGSTOP)
        with stoker.Loader(path, batch_size=500, hang_timeout=0.2) as loader:
            check_epoch(loader, expected)
            assert loader.stats()["restarts"] > 0
