"""One user's streams on the same data decode it once and hold it once, whoever dies."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

import stoker
from bench.decodes import InflateCounter, build_library
from tests.support.files import assert_same, check_epoch, digests, read, values, write
from tests.support.processes import (
    children_of,
    daemon_at,
    python_command,
    run_stoker,
    started,
    status_field,
    wait_until,
)

ROWS = 2400
CHUNKS = 240
COMPARED = 2  # chunks that are decoded to check the index
ZIPPED = {"chunks": (ROWS // CHUNKS, 1000), "compression": 0}  # so all are of one size

RANK = """
    import json, sys
    import numpy as np
    import stoker
    with stoker.Loader(**json.loads(sys.argv[1])) as loader:
        while sys.stdin.readline():
            rows = [(batch.indices.copy(), batch["x"].copy()) for batch in loader]
            np.savez(sys.argv[2], *map(np.concatenate, zip(*rows)))
            print(json.dumps(loader.stats()["shared"]), flush=True)
"""

# One worker stops as it is about to read a chunk.
STOPPER = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <signal.h>
    #include <stdlib.h>
    #include <sys/stat.h>
    int libdeflate_zlib_decompress(void* a, const void* b, size_t c, void* d, size_t e, size_t* f) {
      static int calls;
      if (++calls == 150 && mkdir(getenv("STOP_MARK"), 0700) == 0) raise(SIGSTOP);
      __typeof__(&libdeflate_zlib_decompress) real = dlsym(RTLD_NEXT, __func__);
      return real(a, b, c, d, e, f);
    }
"""


@pytest.fixture
def path(tmp_path):
    x = values((ROWS, 1000))
    x[::7, 3] = np.nan
    return write(tmp_path / "data.h5", {"x": (x, ZIPPED), "y": np.arange(ROWS) % 3})


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    return InflateCounter(folder), build_library(folder / "stop.so", STOPPER)


@pytest.fixture
def decoded(libraries, monkeypatch):
    """Gives the chunks that any worker has inflated since the test began."""
    counter = libraries[0]
    for name, value in (counter.environment | {"STOKER_CACHE": "off"}).items():
        monkeypatch.setenv(name, value)
    before = counter.read()
    return lambda: counter.read() - before


class Rank:
    """A process with a stream, which goes through an epoch when asked."""

    def __init__(self, process, output):
        self.process, self._output = process, output

    def begin_epoch(self):
        print(file=self.process.stdin, flush=True)

    def end_epoch(self, expected):
        """Returns its rows, and what it shares."""
        shared = json.loads(self.process.stdout.readline())
        with np.load(self._output) as saved:
            rows, x = saved.values()
        np.testing.assert_allclose(
            x, expected[rows], atol=0 if expected.dtype == x.dtype else 1e-6, rtol=0
        )
        return rows.tolist(), shared

    def epoch(self, expected):
        self.begin_epoch()
        return self.end_epoch(expected)

    def family(self):
        """Itself, its daemon and its workers."""
        pids = [self.process.pid]
        for pid in pids:
            pids += children_of(pid)
        return pids


@pytest.fixture
def start(path, tmp_path):
    def start_rank(environment=None, **keys):
        output = tmp_path / f"{len(ranks)}.npz"
        keys = {"files": str(path), "fields": ["x"], "batch_size": 50, "workers": 1} | keys
        process = started(
            python_command(RANK, json.dumps(keys), output),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | (environment or {}),
        )
        ranks.append(Rank(stack.enter_context(process), output))
        return ranks[-1]

    ranks = []
    with contextlib.ExitStack() as stack:
        yield start_rank


@pytest.fixture
def start_stuck(start, libraries, tmp_path):
    """Starts a rank whose worker stops halfway through the data, and returns that worker too."""

    def start_rank(**keys):
        preload = {"LD_PRELOAD": f"{libraries[1]} {libraries[0].environment['LD_PRELOAD']}"}
        settings = {"STOKER_IO": "mapped", "STOP_MARK": str(tmp_path / "stopped")}
        rank = start(preload | settings, hang_timeout=100, **keys)
        stopped = wait_until(
            lambda: [pid for pid in rank.family() if status_field(pid, "State") == "T"]
        )
        return rank, stopped[0]

    return start_rank


def signal_all(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def shared_segments(pids):
    """Their sizes, by their inodes."""
    sizes = {}
    for link in (link for pid in pids for link in Path(f"/proc/{pid}/fd").glob("*")):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(link).startswith("/memfd:stoker-shared"):
                sizes[link.stat().st_ino] = link.stat().st_size
    return sizes


def is_held(inode):
    """Each opening of a shared segment has a lock on it, for as long as it is open or mapped."""
    return f" 00:01:{inode} " in Path("/proc/locks").read_text()


def sharers(loader):
    shared = loader.stats()["shared"]
    return {name: segment["streams"] for segment in shared for name in segment["fields"]}


@pytest.mark.parametrize("has_common_daemon", [False, True])
def test_ranks_and_a_later_job_decode_and_hold_one_copy(
    path, decoded, start, tmp_path, has_common_daemon
):
    x = read(path, "x")
    socket = tmp_path / "daemon.sock"
    with daemon_at(socket) if has_common_daemon else contextlib.nullcontext():
        environment = {"STOKER_SOCKET": str(socket)} if has_common_daemon else {}
        ranks = [start(environment, rank=rank, world_size=4) for rank in range(4)]
        for rank in ranks:
            rank.begin_epoch()
        assert sorted(row for rank in ranks for row in rank.end_epoch(x)[0]) == list(range(ROWS))
        shared = [rank.epoch(x)[1][0] for rank in ranks]
        assert [(each["fields"], each["bytes"], each["streams"]) for each in shared] == [
            (["x"], x.nbytes, 4)
        ] * 4
        assert sum(each["decoded_here"] for each in shared) == pytest.approx(1)
        held = shared_segments(rank.process.pid for rank in ranks)
        assert x.nbytes < sum(held.values()) < 1.01 * x.nbytes
        assert decoded() == CHUNKS + COMPARED
        assert 'shares "x"' in run_stoker("status", env=os.environ | environment).stdout

        with stoker.Loader(path, ["x"], batch_size=7, seed=5, memory="1GiB") as job:
            check_epoch(job, {"x": x})
            assert job.stats()["shared"][0]["decoded_here"] == 0
        assert decoded() == CHUNKS + COMPARED


def test_the_opening_passes_are_made_once(path, decoded, start):
    x = read(path, "x")
    kept = np.flatnonzero(~np.isnan(x).any(1))
    expected = (x - np.nanmean(x, 0, "f8")) / np.nanstd(x.astype("f8"), 0)
    fields = {"x": {"normalize": "standard", "missing": "drop"}}
    ranks = [start(fields=fields, rank=rank, world_size=3, pad=False) for rank in range(3)]
    for rank in ranks:
        rank.begin_epoch()
    assert sorted(row for rank in ranks for row in rank.end_epoch(expected)[0]) == kept.tolist()
    # Each of the two passes reads ahead into a second round, for at most as much again.
    together = decoded()
    assert 3 * CHUNKS <= together <= 5 * CHUNKS + COMPARED
    assert sorted(start(fields=fields).epoch(expected)[0]) == kept.tolist()
    assert decoded() == together


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("stage", ["loading", "choosing"])
def test_a_sharer_that_dies_or_stops_only_delays(path, decoded, start_stuck, fate, stage):
    x = read(path, "x")
    fields = {"x": {"missing": "drop"}} if stage == "choosing" else ["x"]
    kept = np.flatnonzero(~np.isnan(x).any(1) | (stage == "loading")).tolist()
    # With so little memory, a pass has given some batches before its worker stops.
    keys = {"fields": fields, "memory": "32MiB"}
    stuck, _ = start_stuck(**keys)
    family = stuck.family()
    signal_all(family, signal.SIGSTOP)
    try:
        with contextlib.ExitStack() as stack:
            if (stage, fate) == ("choosing", signal.SIGKILL):
                signal_all(family, fate)
            loader = stack.enter_context(stoker.Loader(path, give_up_after=2, **keys))
            signal_all(family, fate)
            rows = []
            for batch in loader:
                assert_same(batch["x"], x[batch.indices])
                rows += batch.indices.tolist()
            assert sorted(rows) == kept
            assert loader.stats()["restarts"] == 0
            if stage == "loading":
                assert 0 < loader.stats()["shared"][0]["decoded_here"] < 1
                assert decoded() < 1.25 * CHUNKS
    finally:
        signal_all(family, signal.SIGCONT)
    if fate == signal.SIGSTOP:
        assert sorted(stuck.epoch(x)[0]) == kept


def test_a_writer_that_wakes_to_a_changed_file_spoils_nothing(path, decoded, start_stuck, tmp_path):
    x = read(path, "x")
    other = write(tmp_path / "other.h5", {"x": (-x, ZIPPED), "y": read(path, "y")})
    _, worker = start_stuck()
    with stoker.Loader(path, ["x"]) as loader:
        check_epoch(loader, {"x": x})
        with path.open("r+b") as file:
            file.write(other.read_bytes())
        before = decoded()
        os.kill(worker, signal.SIGCONT)
        wait_until(lambda: decoded() > before and status_field(worker, "State") == "S")
        check_epoch(loader, {"x": x})


def test_an_idle_sharer_holds_up_nobody_and_gains(path, decoded):
    x = read(path, "x")
    with stoker.Loader(path, ["x"], workers=0) as idle:
        with stoker.Loader(path, ["x"]) as busy:
            check_epoch(busy, {"x": x})
        check_epoch(idle, {"x": x})
        assert idle.stats()["shared"][0]["decoded_here"] == 0
    assert decoded() == CHUNKS + COMPARED


def test_the_copy_outlives_its_maker_but_not_its_last_holder(path, decoded, start):
    x = read(path, "x")
    folders = [Path("/dev/shm"), Path(os.environ["XDG_RUNTIME_DIR"])]
    pids, segments = [], {}
    for _ in range(3):
        rank = start()
        rank.epoch(x)
        signal_all(pids, signal.SIGKILL)
        rank.epoch(x)
        pids = rank.family()
        segments |= shared_segments(pids)
    assert decoded() == CHUNKS + COMPARED
    assert len(segments) == 2  # the rows and the index
    assert all(map(is_held, segments))
    signal_all(pids, signal.SIGKILL)
    wait_until(lambda: not any(map(is_held, segments)))
    assert not [name for folder in folders for name in folder.rglob("*stoker-shared*")]
    assert start().epoch(x)[1][0]["decoded_here"] == 1


def test_only_its_owner_may_open_a_copy_or_the_folder_that_leads_to_it(path):
    with stoker.Loader(path, ["x"]):
        links = [link for link in Path("/proc/self/fd").iterdir() if link.exists()]
        modes = {link.stat().st_mode & 0o777 for link in links if "-shared" in os.readlink(link)}
        assert modes == {0o600}
        assert Path(os.environ["XDG_RUNTIME_DIR"], "stoker").stat().st_mode & 0o777 == 0o700


def test_a_forked_child_holds_no_copy(path):
    with stoker.Loader(path, {"x": {"missing": "drop"}}):
        assert shared_segments([os.getpid()])
        if (child := os.fork()) == 0:
            is_mapped = "stoker-shared" in Path("/proc/self/maps").read_text()
            os._exit(is_mapped or bool(shared_segments([os.getpid()])))
        assert os.waitpid(child, 0)[1] == 0


def test_a_field_is_shared_whatever_its_name_its_steps_and_its_company(path, tmp_path):
    x, y = read(path, "x"), read(path, "y")
    (tmp_path / "link.h5").symlink_to(path)
    fields = {"y": "y", "a": {"dataset": "x", "dtype": "float64"}, "b": "x"}
    with (
        stoker.Loader(path, ["x"], window={"length": 4}) as first,
        stoker.Loader(tmp_path / "link.h5", fields, shuffle=False) as second,
    ):
        check_epoch(second, {"y": y, "a": x.astype("f8"), "b": x})
        assert sharers(second) == {"a": 2, "b": 2}
        for batch in first:
            assert_same(batch["x"], x[batch.indices[:, None] + np.arange(4)])


@pytest.fixture(scope="module")
def many_forms(tmp_path_factory):
    path = tmp_path_factory.mktemp("forms") / "data.h5"
    rows = 600
    lengths = np.arange(rows) % 50 * 40
    records = np.zeros((rows, 500), [("a", "f4"), ("b", "f4")])
    records["a"], records["b"] = values((rows, 500), seed=1), values((rows, 500), seed=2)
    datasets = {f"x{seed}": values((rows, 600), seed=seed) for seed in range(8)}
    datasets |= {"records": records, "packed": values((rows, 1000), "i2")}
    datasets |= {"flat": values(lengths.sum()), "offsets": np.cumsum([0, *lengths])}
    datasets |= {"group": np.arange(rows) // 20, "mask": np.arange(rows) % 5 > 0}
    datasets["labels"] = (values((rows, 600), "u1") > 200) * (np.arange(rows)[:, None] > 300) * 1
    write(path, datasets, compression=1)
    with h5py.File(path, "a") as file:
        file["packed"].attrs.update(scale_factor=np.float32(0.5), add_offset=np.float32(3))
        lists = file.create_dataset("lists", (rows,), h5py.vlen_dtype("f4"))
        for row, length in enumerate(lengths):
            lists[row] = values(length, seed=row)
    return path


def one(dataset, **keys):
    return {"fields": {"x": {"dataset": dataset, **keys}}}


def boxes(**keys):
    return {"fields": ["x0"], "patch": {"shape": [50, 100], **keys}}


@pytest.mark.parametrize(
    ("keys", "other"),
    [
        (one("x0"), one("x1")),
        (one("records", member="a"), one("records", member="b")),
        (one("x0", columns=list(range(500))), one("x0", columns=list(range(1, 501)))),
        (one("packed", decode="cf"), one("packed", decode="raw")),
        (one("x0") | {"split": [0, 0.5]}, one("x0") | {"split": [0.5, 1]}),
        (one("x0", normalize="standard"), one("x0", normalize="standard") | {"rows": "mask"}),
        (one(["x0", "x1"]), one(["x1", "x0"])),
        (one("flat", offsets="offsets", ragged=True), one("lists", ragged=True)),
        ({"fields": [f"x{n}" for n in range(8)]}, {"fields": [f"x{n}" for n in range(1, 8)]}),
        (
            one("x0") | {"sample_by": {"balance": "group"}},
            one("x0") | {"sample_by": {"weights": "group"}},
        ),
        (
            boxes(foreground={"field": "labels", "above": 0.1}),
            boxes(random=30, foreground={"field": "labels", "share": 0.5}),
        ),
    ],
)
def test_sharing_changes_no_batch_and_mixes_up_no_streams(many_forms, monkeypatch, keys, other):
    def deliver(loader):
        return digests(loader, len(loader))

    with contextlib.ExitStack() as stack:
        loaders = [stack.enter_context(stoker.Loader(many_forms, **k)) for k in [keys, other] * 2]
        delivered = [deliver(loader) for loader in loaders]
        assert all(min(sharers(loader).values()) >= 2 for loader in loaders)
    monkeypatch.setenv("STOKER_SHARING", "off")
    for own, shared in zip([keys, other], [delivered[::2], delivered[1::2]], strict=True):
        with stoker.Loader(many_forms, **own) as alone:
            assert shared == [deliver(alone)] * 2
            assert sharers(alone) == {}


def test_a_file_that_is_rewritten_with_its_old_times_is_decoded_anew(path):
    x = read(path, "x")
    with stoker.Loader(path, ["x"]) as old:
        check_epoch(old, {"x": x})
        times = path.stat()
        changed = x.copy()
        changed[700] = 7
        with h5py.File(path, "a") as file:
            file["x"][700] = 7
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
        with stoker.Loader(path, ["x"]) as new:
            check_epoch(new, {"x": changed})
        check_epoch(old, {"x": x})


def test_a_file_that_is_mapped_for_writing_is_not_shared(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "f4", (10_000, 50))
    x[:] = values(x.shape)
    with stoker.Loader(tmp_path / "x.npy", ["x"], batch_size=1000) as old:
        check_epoch(old, {"x": x})
        x[3000] = 7  # its page is dirty already, so the file's times stay
        with stoker.Loader(tmp_path / "x.npy", ["x"], batch_size=1000) as new:
            check_epoch(new, {"x": x})


def test_rows_that_were_never_written_are_refused_though_a_sharer_skips_them(tmp_path):
    x, is_written = values((ROWS, 1000)), np.arange(ROWS) // 10 != 100
    with h5py.File(tmp_path / "holed.h5", "w") as file:
        dataset = file.create_dataset("x", x.shape, "f4", **ZIPPED)
        dataset[:1000], dataset[1010:] = x[:1000], x[1010:]
    with stoker.Loader(tmp_path / "holed.h5", ["x"], rows=np.flatnonzero(is_written)) as careful:
        next(iter(careful))
        with pytest.raises(stoker.DataError, match="never written at row 1,000"):
            stoker.Loader(tmp_path / "holed.h5", ["x"])


def test_each_sharer_is_told_of_a_damaged_chunk(path):
    with h5py.File(path) as file:
        place = file["x"].id.get_chunk_info(30).byte_offset
    with path.open("r+b") as file:
        file.seek(place + 500)
        file.write(b"damage")
    with stoker.Loader(path, ["x"]) as first, stoker.Loader(path, ["x"]) as second:
        for loader in (first, second):
            with pytest.raises(stoker.DataError, match="corrupt chunk at row 300"):
                next(iter(loader))


def test_a_wrong_setting_is_refused(path, monkeypatch):
    monkeypatch.setenv("STOKER_SHARING", "0")
    with pytest.raises(stoker.SpecError, match='STOKER_SHARING is "0"'):
        stoker.Loader(path)
