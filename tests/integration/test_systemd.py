"""The units and packages as installed, and the daemon as systemd's own tools start it."""

import configparser
import os
import shutil
import socket as sockets
import subprocess

import pytest

from tests.support.processes import BIN, PATIENCE, ask, conda_prefix, started, wait_until

needs_systemd = pytest.mark.skipif(
    not shutil.which("systemd-socket-activate"), reason="needs systemd"
)


def run(*command, **options):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("a prefix")
    run("cmake", "--install", BIN.parent, "--prefix", prefix, "--component", "programs")
    return prefix


def test_systemd_finds_nothing_wrong_with_the_units(prefix):
    verify = ["systemd-analyze", "verify", "--recursive-errors=no"]
    user_units = sorted((prefix / "share/systemd/user").iterdir())
    assert [unit.name for unit in user_units] == ["stoker.service", "stoker.socket"]
    assert run(*verify, "--user", *user_units) == ""
    assert run(*verify, prefix / "lib/systemd/system/stoker@.service") == ""


def test_the_units_start_the_installed_daemon(prefix):
    for unit in ("share/systemd/user/stoker.service", "lib/systemd/system/stoker@.service"):
        settings = configparser.ConfigParser(interpolation=None)
        settings.read(prefix / unit)
        assert settings["Service"]["ExecStart"].startswith(f'"{prefix}/bin/stokerd"')
        assert settings["Service"]["Type"] == "notify"
    assert run(prefix / "bin/stokerd", "--version") == run(BIN / "stoker", "--version")


def test_the_debian_package_has_programs_units_and_dependencies(tmp_path):
    if conda_prefix():
        pytest.skip("conda's libraries are in no Debian package")
    only_programs = ["-D", "CPACK_COMPONENTS_ALL=programs"]
    run("cpack", "--config", BIN.parent / "CPackConfig.cmake", "-B", tmp_path, *only_programs)
    (package,) = tmp_path.glob("stoker_*.deb")
    assert "libblosc1" in run("dpkg-deb", "--field", package, "Depends")
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    usr = tmp_path / "root/usr"
    programs = {path.name for path in (usr / "bin").iterdir()}
    assert programs == {"stoker", "stokerd", "stoker-trainer", "stoker-worker"}
    assert f"{usr}/bin/../lib/stoker/libhdf5" in run("ldd", usr / "bin/stoker-worker")
    for unit in ("user/stoker.service", "system/stoker@.service"):
        assert 'ExecStart="/usr/bin/stokerd"' in (usr / "lib/systemd" / unit).read_text()


@needs_systemd
def test_a_connection_starts_the_daemon_and_the_socket_outlasts_it(tmp_path):
    socket = tmp_path / "d.sock"
    command = ["systemd-socket-activate", "--listen", socket, BIN / "stokerd"]
    with started(command, stderr=subprocess.PIPE) as daemon:
        assert "Listening" in daemon.stderr.readline()
        assert ask(socket, "status")["result"]["pid"] == daemon.pid
        daemon.terminate()
        assert f"listening on {socket}" in daemon.communicate(timeout=PATIENCE)[1]
        assert daemon.returncode == 0
    assert socket.exists()


@needs_systemd
def test_a_socket_of_the_wrong_kind_is_refused(tmp_path):
    socket = tmp_path / "d.sock"
    command = ["systemd-socket-activate", "--datagram", "--listen", socket, BIN / "stokerd"]
    with (
        started(command, stderr=subprocess.PIPE) as daemon,
        sockets.socket(sockets.AF_UNIX, sockets.SOCK_DGRAM) as sender,
    ):
        wait_until(socket.exists)
        sender.sendto(b"?", str(socket))
        assert "ListenStream=" in daemon.communicate(timeout=PATIENCE)[1]


@pytest.mark.parametrize("is_abstract", [False, True])
def test_the_manager_hears_of_start_life_and_end(tmp_path, is_abstract):
    address = f"@{tmp_path}" if is_abstract else str(tmp_path / "notify")
    environment = os.environ | {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "2000000"}
    socket = tmp_path / "d.sock"
    with sockets.socket(sockets.AF_UNIX, sockets.SOCK_DGRAM) as manager:
        manager.bind(address.replace("@", "\0"))
        manager.settimeout(PATIENCE)
        with started([BIN / "stokerd", "--socket", socket], env=environment) as daemon:
            assert manager.recv(100) == b"READY=1"
            assert "result" in ask(socket, "status")
            assert [manager.recv(100) for _ in range(2)] == [b"WATCHDOG=1"] * 2
            daemon.terminate()
            while (message := manager.recv(100)) != b"STOPPING=1":
                assert message == b"WATCHDOG=1"
            assert daemon.wait(PATIENCE) == 0


def test_the_journal_gets_priorities_and_no_time_stamps(tmp_path):
    reader, writer = os.pipe()
    stream = os.fstat(writer)
    environment = os.environ | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
    socket = tmp_path / "d.sock"
    with (
        started([BIN / "stokerd", "--socket", socket], env=environment, stderr=writer),
        open(reader) as journal,
    ):
        os.close(writer)
        assert journal.readline() == f"<6>listening on {socket}\n"
