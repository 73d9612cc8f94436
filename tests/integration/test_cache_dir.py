"""`cache_dir` spares the server, within its size, and nothing that befalls it changes a batch."""

import contextlib
import fcntl
import os
import random
import shutil
import stat
import subprocess
import time

import numpy as np
import pytest

import stoker
from tests.support.disks import far_away
from tests.support.files import check_epoch, values, write
from tests.support.processes import PATIENCE, python_command, started

X = values((1000, 4001))
MIB = 1 << 20
READ_ALL = """
    import sys, h5py, numpy as np, stoker
    x = h5py.File(sys.argv[1])["x"][...]
    with stoker.Loader(sys.argv[1], ["x"], cache_dir=sys.argv[2], **eval(sys.argv[3])) as loader:
        for batch in (batch for _ in range(2) for batch in loader):
            assert np.array_equal(batch["x"], x[batch.indices])
"""


def settled(path):
    """Nothing is kept of a file that has changed within a tick of its file system's clock."""
    time.sleep(0.05)
    return path


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    datasets = {"x": X, "z": (X, {"chunks": (1, 4001), "compression": 1})}
    return settled(write(tmp_path_factory.mktemp("source") / "data.h5", datasets))


@pytest.fixture
def mount(path):
    with far_away(path.parent, 0.001, bytes_per_second=1e9, has_page_cache=False) as mount:
        yield mount


def mirrors_in(cache):
    return sorted(cache.glob("stoker-*/*-*"))


def held_in(cache):
    return sum(file.stat().st_size for file in mirrors_in(cache))


def bytes_for_an_epoch(mount, name="data.h5", x=X, field="x", **keys):
    before = mount.counts().bytes
    with stoker.Loader(mount.path / name, [field], **keys) as loader:
        check_epoch(loader, {field: x})
    return mount.counts().bytes - before


@pytest.mark.parametrize(("field", "keys"), [("x", {}), ("z", {"memory": "28MiB", "mixing": 2})])
def test_a_second_epoch_and_a_second_job_read_nothing(mount, tmp_path, monkeypatch, field, keys):
    monkeypatch.setenv("STOKER_CACHE", "off")
    file = mount.path / "data.h5"
    with stoker.Loader(file, [field], cache_dir=tmp_path, workers=0, **keys) as loader:
        check_epoch(loader, {field: X})
        first = mount.counts().bytes
        check_epoch(loader, {field: X})
        assert mount.counts().bytes == first < 1.4 * X.nbytes
    assert bytes_for_an_epoch(mount, field=field, cache_dir=tmp_path, seed=5, batch_size=50) == 0


def test_the_variable_serves_distant_files_unless_the_key_declines(
    mount, path, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STOKER_CACHE_DIR", "new/cache")
    with stoker.Loader(path, ["x"]) as local:
        check_epoch(local, {"x": X})
    assert bytes_for_an_epoch(mount, cache_dir=False) >= X.nbytes
    assert not list(tmp_path.iterdir())
    assert bytes_for_an_epoch(mount) >= X.nbytes
    assert bytes_for_an_epoch(mount) == 0
    assert held_in(tmp_path / "new/cache") >= X.nbytes


def test_a_derived_stream_inherits_it_and_a_state_does_not_depend_on_it(path, tmp_path):
    with stoker.Loader(path, ["x"], cache_dir=tmp_path, cache_size="1GB") as loader:
        batches = iter(loader)
        next(batches)
        state = loader.state_dict()
        with loader.derive() as derived:
            assert derived.spec["cache_dir"] == str(tmp_path)
    with stoker.Loader(path, ["x"]) as loader:
        loader.load_state_dict(state)
        assert next(iter(loader)).number == 1


def test_more_data_than_fits_keeps_its_share_and_evicts_only_other_data(tmp_path):
    (source := tmp_path / "source").mkdir()
    write(source / "old.h5", {"x": X[:300]})
    settled(write(source / "data.h5", {"x": X}))
    keys = {"cache_dir": tmp_path, "cache_size": "9MiB", "workers": 0}
    with far_away(source, 0.001, bytes_per_second=1e9, has_page_cache=False) as mount:
        bytes_for_an_epoch(mount, "old.h5", X[:300], **keys)
        old = set(mirrors_in(tmp_path))
        time.sleep(0.05)
        bytes_for_an_epoch(mount, **keys)
        kept = mirrors_in(tmp_path)
        assert 7 * MIB < held_in(tmp_path) <= 9 * MIB
        assert len(old & set(kept)) < len(old)
        assert bytes_for_an_epoch(mount, seed=1, **keys) < X.nbytes - 6 * MIB
        assert mirrors_in(tmp_path) == kept


def test_ranks_that_fill_it_together_keep_to_its_size(path, tmp_path):
    with contextlib.ExitStack() as stack:
        keys = [{"rank": rank, "world_size": 3, "cache_size": "9MiB"} for rank in range(3)]
        commands = [python_command(READ_ALL, path, tmp_path, each) for each in keys]
        ranks = [stack.enter_context(started(command)) for command in commands]
        assert [rank.wait(PATIENCE) for rank in ranks] == [0, 0, 0]
    assert 4 * MIB < held_in(tmp_path) <= 9 * MIB


def flip_bytes(files):
    rng = random.Random(1)
    for file in files:
        content = bytearray(file.read_bytes())
        for place in [*rng.sample(range(len(content)), 50), *rng.sample(range(8192), 20)]:
            content[place] ^= 1 << rng.randrange(8)
        file.write_bytes(content)


def swap(files):
    first, second = files[0].read_bytes(), files[1].read_bytes()
    files[0].write_bytes(second)
    files[1].write_bytes(first)


def lose_unwritten_pages(files):
    for file in files:
        file.write_bytes(file.read_bytes()[: MIB // 2].ljust(file.stat().st_size, b"\0"))


@pytest.mark.parametrize(
    "damage",
    [
        flip_bytes,
        swap,
        lose_unwritten_pages,
        lambda files: [os.truncate(file, 100_000) for file in files],
        lambda files: [files[1].unlink(), (files[0].parent / "ledger").write_bytes(b"x" * 16)],
    ],
)
def test_damage_is_fetched_again_and_mended(mount, tmp_path, damage):
    bytes_for_an_epoch(mount, cache_dir=tmp_path)
    damage(mirrors_in(tmp_path))
    assert bytes_for_an_epoch(mount, cache_dir=tmp_path) > 0
    assert bytes_for_an_epoch(mount, cache_dir=tmp_path) == 0


def test_a_source_that_is_rewritten_with_its_old_time_is_read_again(tmp_path):
    path = settled(write(tmp_path / "data.h5", {"x": X[:100]}))
    for x in (X[:100], -X[:100]):
        then = path.stat()
        write(path, {"x": x})
        os.utime(path, ns=(then.st_atime_ns, then.st_mtime_ns))
        with stoker.Loader(settled(path), cache_dir=tmp_path) as loader:
            check_epoch(loader, {"x": x})
    assert len(mirrors_in(tmp_path)) == 2


@pytest.mark.parametrize("is_on_fuse", [False, True])
def test_a_twin_with_the_same_size_and_times_is_not_taken_for_it(tmp_path, is_on_fuse):
    twins = [tmp_path / "source" / str(fold) / "y.npy" for fold in range(2)]
    for fold, twin in enumerate(twins):
        twin.parent.mkdir(parents=True)
        np.save(twin, np.full((100, 8), fold))
    for _ in range(1000):
        for twin in twins:
            os.utime(twin, (1e9, 1e9))
        if len({twin.stat().st_ctime_ns for twin in twins}) == 1:
            break
    current = settled(tmp_path / "current")
    with far_away(tmp_path / "source", 0.001) if is_on_fuse else contextlib.nullcontext() as mount:
        for fold, twin in enumerate(twins):
            if is_on_fuse:
                current.symlink_to(mount.path / str(fold))
            else:
                twin.parent.rename(current)
            with stoker.Loader(current / "y.npy", cache_dir=tmp_path / "cache") as loader:
                assert all((batch["array"] == fold).all() for batch in loader)
            current.rename(tmp_path / f"used-{fold}")
    assert mirrors_in(tmp_path / "cache")


def test_it_fills_again_after_it_is_deleted(mount, tmp_path):
    with stoker.Loader(mount.path / "data.h5", ["x"], cache_dir=tmp_path, workers=0) as loader:
        check_epoch(loader, {"x": X})
        shutil.rmtree(next(tmp_path.glob("stoker-*")))
        check_epoch(loader, {"x": X})
        before = mount.counts().bytes
        check_epoch(loader, {"x": X})
        assert mount.counts().bytes == before


def test_a_lower_size_holds_at_once(mount, tmp_path):
    bytes_for_an_epoch(mount, cache_dir=tmp_path)
    settled(tmp_path)
    bytes_for_an_epoch(mount, cache_dir=tmp_path, cache_size="9MiB")
    assert 0 < held_in(tmp_path) <= 9 * MIB


def test_a_process_that_is_stopped_with_the_ledger_holds_nobody_up(path, tmp_path):
    (folder := tmp_path / f"stoker-{os.geteuid()}").mkdir()
    with (folder / "ledger").open("w") as ledger:
        fcntl.flock(ledger, fcntl.LOCK_EX)
        with stoker.Loader(path, ["x"], cache_dir=tmp_path, workers=1) as loader:
            check_epoch(loader, {"x": X})
    assert not mirrors_in(tmp_path)


@pytest.mark.parametrize(
    ("size", "keys", "most"), [("6m", {"cache_size": "1GB"}, 6), ("20m", {}, 10)]
)
def test_a_small_disk_changes_no_batch_and_is_half_left_free(path, tmp_path, size, keys, most):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("there are no mount namespaces")
    script = f'mount -t tmpfs -o size={size} none "$0" && "$@" && du -sk "$0"'
    command = ["unshare", "-rm", "sh", "-c", script, tmp_path]
    command += python_command(READ_ALL, path, tmp_path, keys)
    printed = subprocess.run(command, capture_output=True, text=True, timeout=240, check=True)
    assert 3 <= int(printed.stdout.split()[0]) / 1024 <= most


def test_only_its_owner_can_read_it(path, tmp_path):
    (tmp_path / f"stoker-{os.geteuid()}").mkdir(mode=0o777)
    earlier = os.umask(0)
    try:
        with stoker.Loader(path, ["x"], cache_dir=tmp_path) as loader:
            next(iter(loader))
    finally:
        os.umask(earlier)
    modes = {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.rglob("*")}
    assert modes == {0o700, 0o600}


def test_a_folder_that_another_could_have_planted_is_refused(path, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (tmp_path / f"stoker-{os.geteuid()}").symlink_to(elsewhere)
    with pytest.raises(stoker.SpecError, match="not a folder of this user's own"):
        stoker.Loader(path, cache_dir=tmp_path)
    assert not list(elsewhere.iterdir())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"cache_dir": "/proc/none"}, 'can\'t make /proc/none.*"cache_dir" to false'),
        ({"cache_dir": True}, "path of a folder"),
        ({"cache_dir": "x" * 2000}, "shorter"),
        ({"cache_size": "lots"}, "a size such as"),
    ],
)
def test_wrong_keys_are_refused(path, keys, words):
    with pytest.raises(stoker.SpecError, match=words):
        stoker.Loader(path, **keys)
