"""Containers forbid system calls. A real seccomp filter does it here."""

import errno

import pytest

from tests.support.files import values, write
from tests.support.processes import run_python

SCRIPT = """
    import ctypes, os, signal, sys
    import stoker
    from tests.support.files import check_epoch, read
    from tests.support.processes import worker_pids

    path, code, *calls = sys.argv[1:]
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))  # allow the rest
    for call in calls:
        number = seccomp.seccomp_syscall_resolve_name(call.encode())
        assert seccomp.seccomp_rule_add(rules, 0x50000 | int(code), number, 0) == 0
    assert seccomp.seccomp_load(rules) == 0

    file = os.open(path, os.O_RDONLY)
    expected = {"x": read(path, "x")}
    os.fsync(file)
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
    with stoker.Loader(path, workers=2, hang_timeout=0.2) as loader:
        os.kill(worker_pids(loader)[0], signal.SIGSTOP)
        while not loader.stats()["restarts"]:
            check_epoch(loader, expected)
        check_epoch(loader, expected)
"""


@pytest.mark.parametrize(
    ("calls", "code"),
    [
        (["io_uring_setup"], errno.EPERM),
        (["membarrier"], errno.EPERM),
        (["preadv2", "pidfd_open"], errno.ENOSYS),
        (["flock"], errno.ENOSYS),
    ],
)
def test_the_stream_works_without(tmp_path, calls, code):
    run_python(SCRIPT, write(tmp_path / "data.h5", {"x": values((500, 2000))}), code, *calls)
