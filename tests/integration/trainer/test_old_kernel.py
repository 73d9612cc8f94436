"""RHEL 8's kernel has no pidfd, io_uring, close_range or MADV_COLLAPSE."""

import json
import subprocess

import pytest

from tests.support.files import values, write
from tests.support.old_kernel import on_an_old_kernel
from tests.support.processes import BIN, PATIENCE, python_command, started


def run_old(command, **options):
    result = subprocess.run(on_an_old_kernel(command), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_calls_are_refused():
    script = """
        import ctypes, errno, mmap
        library = ctypes.CDLL(None, use_errno=True)
        for number in (425, 434, 436):  # io_uring_setup, pidfd_open, close_range
            assert library.syscall(number, 9999, 0, 0) == -1 and ctypes.get_errno() == errno.ENOSYS
        mmap.mmap(-1, 4096).madvise(22)
    """
    result = subprocess.run(on_an_old_kernel(python_command(script)), capture_output=True)
    assert b"[Errno 22]" in result.stderr


@pytest.mark.parametrize("options", [{}, {"chunks": (50, 2000), "compression": "gzip"}])
def test_streams_read_a_cold_file_and_outlive_a_worker(tmp_path, options):
    script = """
        import os, signal, sys, stoker
        from tests.support.files import check_epoch, read
        from tests.support.processes import worker_pids
        expected = {"x": read(sys.argv[1], "x")}
        for keys in ({}, {"shuffle": False}, {"map": lambda sample, rng: sample}):
            with open(sys.argv[1]) as file:
                os.fsync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            with stoker.Loader(sys.argv[1], batch_size=100, **keys) as loader:
                check_epoch(loader, expected)
                os.kill(worker_pids(loader)[0], signal.SIGKILL)
                check_epoch(loader, expected)
    """
    path = write(tmp_path / "data.h5", {"x": values((1000, 2000))}, **options)
    run_old(python_command(script, path))


def test_a_shared_daemon_sees_a_client_die_whose_child_holds_the_socket(tmp_path):
    script = """
        import os, socket, sys
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(sys.argv[1])
        connection.sendall(b'{"jsonrpc":"2.0","id":1,"method":"status"}\\n')
        assert b"result" in connection.recv(1 << 16)
        if os.fork() == 0:
            print("hung up" if connection.recv(1) == b"" else "spoke")
    """
    socket = tmp_path / "d.sock"
    command = on_an_old_kernel([BIN / "stokerd", "--socket", socket])
    with started(command, stderr=subprocess.PIPE) as daemon:
        assert "listening" in daemon.stderr.readline()
        assert run_old(python_command(script, socket), timeout=PATIENCE) == "hung up\n"


def test_two_ranks_train_as_on_this_kernel(space, small_job):
    losses = []
    for wrap in (list, on_an_old_kernel):
        command = space.command(small_job, "--ranks", "2", "--overwrite")
        subprocess.run(wrap(command), check=True, capture_output=True)
        history = json.loads((space.output / "history.json").read_text())
        losses.append(history["loss"])
    assert losses[0] == losses[1]
