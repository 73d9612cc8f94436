"""Real reads hang, fail and crawl in the kernel."""

import os
import re
import signal
import subprocess
import threading

import h5py
import numpy as np
import pytest

import stoker
from tests.support.disks import faulty_disk
from tests.support.files import check_epoch, digests, read, values, write
from tests.support.processes import python_command, report_of, started, status_field, wait_until

ROWS = 400
ROW_BYTES = 16384
SPOILT_ROW = 300  # opening reads none near it
KEYS = {"fields": ["plain"], "batch_size": 20, "workers": 2, "prefetch": 2}
BATCHES = ROWS // KEYS["batch_size"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    x = values((ROWS, ROW_BYTES // 4))
    datasets = {"plain": x, "chunked": (x[:, :512], {"chunks": (1, 256)})}
    return write(tmp_path_factory.mktemp("disk") / "data.h5", datasets)


@pytest.fixture
def disk(path, tmp_path):
    with faulty_disk(path, tmp_path) as disk:
        yield disk


def bytes_of_rows(path, first, count=1):
    with h5py.File(path) as file:
        start = file["plain"].id.get_offset() + first * ROW_BYTES
    return start, start + count * ROW_BYTES


def bytes_of_chunk_index(path):
    """The last node of the B-tree, which nothing reads before the index is built."""
    start = path.read_bytes().rindex(b"TREE\x01")
    return start, start + 1


def calm_digests(path, **keys):
    with stoker.Loader(path, **{**KEYS, **keys}) as loader:
        return digests(loader, BATCHES)


def byte_named_in(error):
    return int(re.search(r"data\.h5.* byte ([\d,]+)", str(error))[1].replace(",", ""))


def is_stuck_though_killed(pid):
    """Not at once: the signal wakes it, and it needs a core to go back to sleep."""
    is_killed = int(status_field(pid, "ShdPnd") or "0", 16) & 1 << signal.SIGKILL - 1
    return is_killed and status_field(pid, "State") == "D"


@pytest.mark.parametrize("method", ["auto", "mapped", "direct", "pread"])
def test_a_worker_that_hangs_in_the_kernel_is_replaced(path, disk, monkeypatch, method):
    expected = calm_digests(path)
    monkeypatch.setenv("STOKER_IO", method)
    disk.set("hang", *bytes_of_rows(path, SPOILT_ROW), times=1)
    with stoker.Loader(disk.path, hang_timeout=0.2, **KEYS) as loader:
        assert digests(loader, BATCHES) == expected
        assert loader.stats()["restarts"] >= 1
        (reader,) = wait_until(lambda: disk.struck)
        wait_until(lambda: is_stuck_though_killed(reader))


def test_a_read_that_hangs_does_not_cost_a_restart_in_every_epoch(path, disk, monkeypatch):
    epochs, expected = 12, {"plain": read(path, "plain")}
    monkeypatch.setenv("STOKER_IO", "mapped")
    disk.set("hang", *bytes_of_rows(path, SPOILT_ROW), times=1)
    with stoker.Loader(disk.path, **KEYS) as loader:
        for _ in range(epochs):
            check_epoch(loader, expected)
        assert 1 <= loader.stats()["restarts"] < epochs / 2


def test_a_daemon_is_replaced_while_its_worker_hangs_in_the_kernel(path, disk, monkeypatch):
    expected = calm_digests(path, shuffle=False)
    monkeypatch.setenv("STOKER_IO", "pread")
    disk.set("hang", *bytes_of_rows(path, 30), times=1)
    with stoker.Loader(disk.path, hang_timeout=1, shuffle=False, **KEYS) as loader:
        (reader,) = wait_until(lambda: disk.struck)
        os.kill(int(status_field(reader, "PPid")), signal.SIGKILL)
        assert digests(loader, BATCHES) == expected
        wait_until(lambda: is_stuck_though_killed(reader))


@pytest.mark.parametrize("victim", ["worker", "daemon"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_fault_while_indexing_changes_no_batch(path, disk, victim, number):
    def strike():
        (worker,) = wait_until(lambda: disk.struck)
        os.kill(worker if victim == "worker" else int(status_field(worker, "PPid")), number)

    keys = {"fields": ["chunked"], "shuffle": "global", "hang_timeout": 0.3}
    disk.set("hang", *bytes_of_chunk_index(path), times=1)
    striker = threading.Thread(target=strike)
    striker.start()
    with stoker.Loader(disk.path, **{**KEYS, **keys}) as loader:
        striker.join()
        assert digests(loader, BATCHES) == calm_digests(path, **keys)
        assert loader.stats()["restarts"] >= 1


def test_a_disk_that_hangs_for_good_is_an_error_and_status_answers(path, disk):
    def watch():
        while not done.is_set():
            states.extend(s["state"] for s in report_of("status")["streams"] if s["name"] == name)
            done.wait(0.1)

    name, states, done = str(disk.path), [], threading.Event()
    first, end = bytes_of_rows(path, SPOILT_ROW)
    disk.set("hang", first, end)
    with stoker.Loader(disk.path, hang_timeout=0.2, give_up_after=2, **KEYS) as loader:
        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            with pytest.raises(stoker.StalledError, match="no progress for 2 s") as error:
                list(loader)
            wait_until(lambda: "failed" in states)
        finally:
            done.set()
            watcher.join()
    assert "running" in states
    assert first - 2 * ROW_BYTES <= byte_named_in(error.value) <= end + ROW_BYTES


@pytest.mark.parametrize("method", ["auto", "mapped", "direct", "pread"])
def test_a_read_error_names_the_file_and_the_byte(path, disk, monkeypatch, method):
    monkeypatch.setenv("STOKER_IO", method)
    first, end = bytes_of_rows(path, SPOILT_ROW)
    disk.set("fail", first, end)
    expected = read(path, "plain")
    with (
        stoker.Loader(disk.path, **KEYS) as loader,
        pytest.raises(stoker.DataError, match="Input/output error") as error,
    ):
        for batch in loader:
            np.testing.assert_array_equal(batch["plain"], expected[batch.indices])
    assert first - ROW_BYTES <= byte_named_in(error.value) <= end


def test_a_read_error_in_the_chunk_index_is_not_taken_for_absent_chunks(path, disk):
    disk.set("fail", *bytes_of_chunk_index(path))
    with pytest.raises(stoker.DataError, match=r"data\.h5.* byte .*Input/output error"):
        digests(stoker.Loader(disk.path, ["chunked"]), BATCHES)


def test_a_slow_disk_costs_few_restarts(path, disk, monkeypatch):
    """Each batch is one read, which takes longer than the first deadline."""
    keys = {"shuffle": False, "batch_size": 4, "workers": 1}
    with stoker.Loader(path, **{**KEYS, **keys}) as calm:
        expected = digests(calm, 8)
    monkeypatch.setenv("STOKER_IO", "direct")
    disk.set("delay", *bytes_of_rows(path, 9, 22))
    with stoker.Loader(disk.path, **{**KEYS, **keys}) as loader:
        assert digests(loader, 8) == expected
        assert len(disk.struck) >= 6
        assert loader.stats()["restarts"] < 6


def test_a_slow_server_costs_no_restart(path, disk):
    expected = calm_digests(path)
    disk.set("delay", *bytes_of_rows(path, SPOILT_ROW))
    with stoker.Loader(disk.path, **KEYS) as loader:
        assert digests(loader, BATCHES) == expected
        wait_until(lambda: disk.struck)
        assert loader.stats()["restarts"] == 0


def test_the_stream_works_where_direct_reads_are_refused(path, disk, monkeypatch):
    expected = calm_digests(path)
    monkeypatch.setenv("STOKER_IO", "direct")
    disk.set("refuse-direct")
    with stoker.Loader(disk.path, **KEYS) as loader:
        assert digests(loader, BATCHES) == expected
    wait_until(lambda: disk.struck)


HOLDING_OPEN_FILES = """
    held = [open(path, "rb"), h5py.File(path)["plain"], numpy.memmap(path, mode="r")]
"""
HOLDING_A_MAPPING_ALONE = """
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.POINTER(ctypes.c_uint8)
    with open(path) as file:
        start = libc.mmap(None, 1 << 20, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    held = [numpy.ctypeslib.as_array(start, [1 << 20])]
"""


@pytest.mark.parametrize(
    "holding", [HOLDING_OPEN_FILES, HOLDING_A_MAPPING_ALONE], ids=["open", "mapped"]
)
def test_only_python_workers_wait_for_the_dead_disk_of_what_they_are_sent(disk, tmp_path, holding):
    script = f"""
    import ctypes, h5py, mmap, numpy, stoker, sys
    path = sys.argv[1]
    {holding}
    first = stoker.supervise(lambda: [int(held[-1][1])])
    print(*first, flush=True)
    input()
    try:
        list(stoker.supervise(lambda: [len(held)], give_up_after=0.3))
    except stoker.StalledError:
        print("stalled", flush=True)
    """
    command = [*disk.inside, *python_command(script, tmp_path / "data.h5")]
    with started(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as consumer:
        try:
            assert consumer.stdout.readline() == f"{ord('H')}\n"
            disk.set("dead")
            print(file=consumer.stdin, flush=True)
            assert consumer.stdout.readline() == "stalled\n"
        finally:
            disk.unplug()
