"""The daemon's socket, and the commands that report."""

import json
import os
import signal
import socket as sockets
import stat
import subprocess

import numpy as np
import pytest

import stoker
from tests.support.files import values, write
from tests.support.processes import (
    BIN,
    daemon_at,
    exchange,
    is_alive,
    python_command,
    report_of,
    run_stoker,
    started,
    status_field,
    wait_until,
    worker_pids,
)

STATUS = '{"jsonrpc":"2.0","id":1,"method":"status"}'


@pytest.fixture
def path(tmp_path):
    x = (values((300, 28, 28), "u1") // 64, {"compression": "gzip", "chunks": (50, 28, 28)})
    return write(tmp_path / "data.h5", {"x": x, "y": np.arange(300), "names": [b"a", b"b"]})


@pytest.fixture
def socket(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "d.sock"
    with daemon_at(path):
        yield path


def test_status_lists_a_stream_while_it_is_open(socket, path):
    assert stat.S_IMODE(socket.stat().st_mode) == 0o600
    with stoker.Loader(path, workers=2, socket=socket) as loader:
        list(loader)
        answer = exchange(socket, STATUS)
        assert (answer["jsonrpc"], answer["id"], answer["result"]["jobs"]) == ("2.0", 1, [])
        (stream,) = answer["result"]["streams"]
        assert [set(worker) for worker in stream["workers"]] == [{"pid", "cpu", "state"}] * 2
        assert (stream["restarts"], stream["samples"]) == (0, 300)
        assert stream["bottleneck"] in ("consumer", "disk", "cpu")
        workers = worker_pids(loader)
    assert exchange(socket, STATUS)["result"]["streams"] == []
    wait_until(lambda: not any(map(is_alive, workers)))


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("{nonsense", -32700),
        ("[]", -32600),
        ('{"id":1,"method":"status"}', -32600),
        ('{"jsonrpc":"2.0","id":1,"method":"statis"}', -32601),
        ('{"jsonrpc":"2.0","id":1,"method":"stream.close","params":{"id":9}}', -32602),
        ('{"jsonrpc":"2.0","id":1,"method":"stream.open","params":[]}', -32602),
    ],
)
def test_a_bad_request_gets_its_code_and_the_daemon_goes_on(socket, line, code):
    assert exchange(socket, line)["error"]["code"] == code
    assert "result" in exchange(socket, STATUS)


def test_a_batch_is_answered_but_for_its_notifications(socket):
    answers = exchange(socket, f'[{{"jsonrpc":"2.0","method":"status"}},{STATUS}]')
    assert [answer["id"] for answer in answers] == [1]


def test_a_second_daemon_leaves_the_first_its_socket(socket):
    second = subprocess.run([BIN / "stokerd", "--socket", socket], capture_output=True, text=True)
    assert second.returncode == 1
    assert "already listens" in second.stderr
    assert "result" in exchange(socket, STATUS)


def test_sigterm_ends_the_workers_and_removes_the_socket(tmp_path, path):
    socket = tmp_path / ("long" * 30) / "d.sock"
    socket.parent.mkdir()
    with daemon_at(socket) as daemon, stoker.Loader(path, socket=socket) as loader:
        workers = worker_pids(loader)
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait() == 0
        wait_until(lambda: not any(map(is_alive, workers)))
    assert not socket.exists()


def test_the_status_command_sees_private_daemons(path):
    with stoker.Loader(path) as loader:
        streams = [
            stream for stream in report_of("status")["streams"] if stream["name"] == str(path)
        ]
        assert [stream["consumer_pid"] for stream in streams] == [os.getpid()]
        assert f"worker {worker_pids(loader)[0]}" in run_stoker("status").stdout


def test_inspect_describes_each_dataset_and_the_plan(path):
    report = report_of("inspect", path)
    names, x, y = report["files"][0]["datasets"]
    assert (x["shape"], x["dtype"], x["chunks"]) == ([300, 28, 28], "uint8", [50, 28, 28])
    assert (x["filters"], y["layout"], names["reader"]) == (["deflate"], "contiguous", "libhdf5")
    assert report["plan"]["name"] == "global, cached"
    assert report == stoker.inspect(path)
    assert "chunks of (50, 28, 28)" in run_stoker("inspect", path).stdout


def test_bench_drains_a_file_or_a_job(path):
    job = path.parent / "job.json"
    job.write_text(json.dumps({"train": {"files": "data.h5", "fields": ["x"], "batch_size": 10}}))
    report = report_of("bench", job, "--epochs", 2)
    assert report["samples"] == 2 * 300 - 10  # the clock starts at the first batch
    assert report["bytes_per_second"] == pytest.approx(784 * report["samples_per_second"])
    assert "limited by" in run_stoker("bench", path, "--seconds", 0.1, "--workers", 1).stdout


def test_a_client_is_not_dropped_for_the_death_of_the_one_before(tmp_path):
    """The daemon sees the one go and the other come in one turn of its loop."""
    socket = tmp_path / "d.sock"
    request = b'{"jsonrpc":"2.0","id":1,"method":"status"}\n'
    script = f"""
        import socket, sys
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(sys.argv[1])
        connection.sendall({request!r})
        print(connection.recv(1), flush=True)
        input()
        connection.close()
        print(flush=True)
        input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        daemon_at(socket) as daemon,
        started(python_command(script, socket), **pipes) as earlier,
        sockets.socket(sockets.AF_UNIX) as later,
    ):
        earlier.stdout.readline()
        daemon.send_signal(signal.SIGSTOP)
        wait_until(lambda: status_field(daemon.pid, "State") == "T")
        print(file=earlier.stdin, flush=True)
        earlier.stdout.readline()
        later.connect(str(socket))
        earlier.kill()
        earlier.wait()
        daemon.send_signal(signal.SIGCONT)
        answers = later.makefile()
        for _ in range(3):
            later.sendall(request)
            assert "result" in answers.readline()


def test_bench_takes_the_keys_that_inspect_finds_where_the_default_fields_do_not_fit(tmp_path):
    path = write(tmp_path / "data.h5", {"x": values((7, 4, 500)), "y": values((9, 500))})
    result = run_stoker("bench", path, "--epochs", 1, "--batch-size", 100, "--json")
    assert "stoker inspect" in result.stderr
    assert json.loads(result.stdout)["plan"]["fields"]["x"]["shape"] == [7, 4]
    assert run_stoker("bench", path, "--fields", "x,y").returncode == 1
