"""Who may use the control socket, and what a client that misbehaves can't do to the others."""

import contextlib
import fcntl
import json
import os
import resource
import socket as sockets
import stat
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import stoker
from tests.support.files import write
from tests.support.processes import (
    BIN,
    PATIENCE,
    ask,
    daemon_at,
    exchange,
    run_stoker,
    started,
    status_field,
)

STATUS = '{"jsonrpc":"2.0","id":1,"method":"status"}'
NOBODY = 65534


@pytest.fixture
def socket(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "new" / "d.sock"
    with daemon_at(path):
        yield path


def connect(path):
    connection = sockets.socket(sockets.AF_UNIX)
    connection.connect(str(path))
    connection.settimeout(PATIENCE)
    return connection


def refusal_on(connection):
    return json.loads(connection.makefile().readline())["error"]["message"]


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_only_the_owner_can_enter_the_sockets_directory(socket, tmp_path, monkeypatch):
    assert (mode_of(socket), mode_of(socket.parent)) == (0o600, 0o700)
    (tmp_path / "stoker").mkdir(0o755)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    with started([BIN / "stokerd"], stderr=subprocess.PIPE) as daemon:
        assert "listening" in daemon.stderr.readline()
        assert mode_of(tmp_path / "stoker") == 0o700
        assert mode_of(tmp_path / "stoker/stokerd.sock") == 0o600


@contextlib.contextmanager
def as_nobody():
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to be two users")
def test_each_end_refuses_another_user():
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o777)
        ours, theirs = Path(directory, "ours.sock"), Path(directory, "theirs.sock")
        with daemon_at(ours):
            ours.chmod(0o666)
            with as_nobody(), connect(ours) as stranger:
                assert "serves another user" in refusal_on(stranger)
        with sockets.socket(sockets.AF_UNIX) as listener:
            with as_nobody():
                listener.bind(str(theirs))
                listener.listen()
            assert "another user's daemon" in run_stoker("status", "--socket", theirs).stderr


def test_a_stale_socket_is_replaced_but_no_other_file_is(tmp_path):
    path = tmp_path / "d.sock"
    for _ in range(2):
        with daemon_at(path):
            assert "result" in exchange(path, STATUS)
        assert path.exists()
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    result = subprocess.run([BIN / "stokerd", "--socket", notes], capture_output=True, text=True)
    assert (result.returncode, notes.read_text()) == (1, "mine")


def test_clients_that_misbehave_hold_up_no_other(socket):
    daemon = ask(socket, "status")["result"]["pid"]
    with (
        connect(socket),
        connect(socket) as half,
        connect(socket) as garbage,
        connect(socket) as deaf,
    ):
        half.sendall(STATUS[:20].encode())
        garbage.sendall(np.random.default_rng(0).bytes(20_000))
        deaf.settimeout(0.3)
        with pytest.raises(TimeoutError):  # the daemon has stopped listening to it
            deaf.sendall(f"{STATUS}\n".encode() * 2_000_000)
        assert "result" in exchange(socket, STATUS)
        assert int(status_field(daemon, "RssAnon")) < 20_000
        half.sendall(STATUS[20:].encode() + b"\n")
        assert "result" in json.loads(half.makefile().readline())


def test_every_line_is_answered_after_the_client_has_hung_up(socket):
    with connect(socket) as connection:
        connection.sendall("\n".join([STATUS] * 100).encode())  # the last has no end
        connection.shutdown(sockets.SHUT_WR)
        assert ["result" in json.loads(line) for line in connection.makefile()] == [True] * 100


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("[" * 100_000, "nested more than 128 deep"),
        ("[" + "{}," * 1_000_000 + "{}]", "more than 10,000 values"),
        (json.dumps(dict.fromkeys(map(str, range(20_000)))), "more than 10,000 values"),
        ("[" + ",".join([STATUS] * 101) + "]", "more than 100 requests"),
    ],
    ids=["deep", "long list", "many keys", "long batch"],
)
def test_a_request_beyond_a_limit_is_refused_by_name(socket, line, reason):
    assert reason in exchange(socket, line)["error"]["message"]


def test_a_line_without_end_is_refused(socket):
    with connect(socket) as connection:
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.sendall(b"x" * (17 << 20))
        assert "longer than 16.0 MiB" in refusal_on(connection)


def test_many_half_lines_take_bounded_memory(socket):
    daemon = ask(socket, "status")["result"]["pid"]
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(connect(socket)) for _ in range(30)]
        for connection in connections:
            connection.sendall(b"x" * (10 << 20))
        assert "too many long lines" in refusal_on(connections[0])
        assert int(status_field(daemon, "RssAnon")) < 250_000


def test_silent_connections_make_way_and_then_there_is_a_limit(socket):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:
        silent = stack.enter_context(connect(socket))
        for _ in range(1024):
            speaker = stack.enter_context(connect(socket))
            speaker.sendall(f"{STATUS}\n".encode())
            assert b"result" in speaker.recv(4096)
        assert "needs the room" in refusal_on(silent)
        assert "1,024 connections" in refusal_on(stack.enter_context(connect(socket)))


def test_names_stay_text_in_the_log_and_the_terminal(tmp_path):
    path = write(tmp_path / "é\x1b[2J\x9b\u202e\nforged.h5", {"x": np.arange(10)})
    shown = r"é\x1b[2J\xc2\x9b\xe2\x80\xae\x0aforged.h5"
    socket = tmp_path / "d.sock"
    with daemon_at(socket) as daemon, stoker.Loader(path, socket=socket):
        assert shown in daemon.stderr.readline()
        assert shown in run_stoker("status", "--socket", socket).stdout
        assert ask(socket, "status")["result"]["streams"][0]["name"] == str(path)


def test_a_log_that_nobody_reads_stops_nothing(tmp_path):
    path = write(tmp_path / ("x" * 200 + ".h5"), {"x": np.arange(10)})
    socket = tmp_path / "d.sock"
    with daemon_at(socket) as daemon:
        fcntl.fcntl(daemon.stderr, fcntl.F_SETPIPE_SZ, 4096)
        for _ in range(20):
            stoker.Loader(path, socket=socket).close()
        assert "result" in exchange(socket, STATUS)
        daemon.terminate()
        assert daemon.wait(PATIENCE) == 0
