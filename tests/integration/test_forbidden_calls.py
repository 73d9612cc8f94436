"""Containers forbid system calls and shrink /dev/shm. A real filter and mount do it here."""

import errno
import subprocess

import pytest

from tests.support.files import values, write
from tests.support.processes import python_command, run_python

FORBIDDING = """
    import ctypes, os, signal, sys
    import stoker
    from tests.support.files import check_epoch, read
    from tests.support.processes import processes_of

    path, code, *calls = sys.argv[1:]
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))  # allow the rest
    for call in calls:
        number = seccomp.seccomp_syscall_resolve_name(call.encode())
        assert seccomp.seccomp_rule_add(rules, 0x50000 | int(code), number, 0) == 0
    assert seccomp.seccomp_load(rules) == 0
"""
SCRIPT = """
    file = os.open(path, os.O_RDONLY)
    expected = {"x": read(path, "x")}
    os.fsync(file)
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
    with stoker.Loader(path, workers=2, hang_timeout=0.2) as loader:
        worker, _, daemon = processes_of(loader)
        os.kill(worker, signal.SIGSTOP)
        while not loader.stats()["restarts"]:
            check_epoch(loader, expected)
        check_epoch(loader, expected)
        os.kill(daemon, signal.SIGKILL)
        while loader.stats()["state"] != "running":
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
    path = write(tmp_path / "data.h5", {"x": values((500, 2000))})
    run_python(FORBIDDING + SCRIPT, path, code, *calls)


@pytest.mark.parametrize("forbidden", [[], ["close_range"]])
def test_a_daemon_inherits_no_other_descriptor(tmp_path, forbidden):
    script = """
    import psutil
    for _ in range(400):  # more than one listing holds
        os.set_inheritable(os.open(path, os.O_RDONLY), True)
    with stoker.Loader(path) as loader:
        daemon = processes_of(loader)[-1]
        assert path not in [file.path for file in psutil.Process(daemon).open_files()]
        assert [os.readlink(f"/proc/{daemon}/fd/{n}") for n in (0, 1)] == ["/dev/null"] * 2
    """
    path = write(tmp_path / "data.h5", {"x": values((10, 2))})
    run_python(FORBIDDING + script, path.resolve(), errno.ENOSYS, *forbidden)


def test_python_workers_see_changed_arrays_without_userfaultfd():
    script = """
    import numpy
    array = numpy.zeros(1 << 20)
    source = stoker.supervise(lambda: [int(array.sum())])
    for place in (0, 500_000, -1):
        array[place] = 1
        print(*source, *source)
    """
    output = run_python(FORBIDDING + script, "", errno.EPERM, "userfaultfd", "membarrier")
    assert output.split() == list("112233")


def test_the_stream_works_where_dev_shm_has_64_mb(tmp_path):
    script = """
        import shutil, sys, stoker
        from tests.support.files import check_epoch, read
        with stoker.Loader(sys.argv[1], batch_size=1000, prefetch=12) as loader:
            check_epoch(loader, {"x": read(sys.argv[1], "x")})
            assert loader.spec["prefetch"] * 1000 * 8000 > shutil.disk_usage("/dev/shm").total
            assert shutil.disk_usage("/dev/shm").free > 30e6
    """
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    in_namespace = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    trial = subprocess.run([*in_namespace, "true"], capture_output=True, text=True)
    if trial.returncode != 0:
        pytest.skip(f"can't mount in a namespace here: {trial.stderr.strip()}")
    path = write(tmp_path / "data.h5", {"x": values((2000, 2000))})
    subprocess.run([*in_namespace, *python_command(script, path)], check=True, timeout=240)
