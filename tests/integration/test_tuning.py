"""Real streams: what limits them, how many workers they get, and changing that while they run."""

import json
import os
import pty
import re
import subprocess
import time

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import stoker
from tests.support.disks import faulty_disk
from tests.support.files import digest, digests, endless, values, write
from tests.support.processes import (
    BIN,
    ask,
    daemon_at,
    is_alive,
    report_of,
    run_stoker,
    started,
    wait_until,
    worker_pids,
)

# Each batch inflates a megabyte for each sample that it delivers.
HEAVY = {"fields": ["zipped"], "shuffle": "global", "memory": "90MiB", "batch_size": 4}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    x = values((6000, 2000))
    datasets = {"plain": x, "zipped": (x, {"chunks": (125, 2000), "compression": 1})}
    return write(tmp_path_factory.mktemp("tuning") / "data.h5", datasets)


def consume_until(loader, condition, pause=0.0):
    """Returns the stats that met the condition."""
    batches = endless(loader)

    def look():
        for _ in range(1 if pause else 20):
            next(batches)
        time.sleep(pause)
        stats = loader.stats()
        return condition(stats) and stats

    return wait_until(look)


def after(seconds):
    return lambda stats: stats["seconds"]["elapsed"] > seconds


def test_a_sleeping_consumer_is_the_bottleneck_and_gets_one_worker(path):
    with stoker.Loader(path, ["plain"], cpus=sorted(os.sched_getaffinity(0))[:2]) as loader:
        first = worker_pids(loader)
        stats = consume_until(loader, lambda now: after(3)(now) and len(now["workers"]) == 1, 0.05)
        assert stats["bottleneck"] == "consumer"
        assert "more workers would not help" in stats["verdict"]
        assert stats["seconds"]["workers_waiting"] > stats["seconds"]["copying"] > 0
        wait_until(lambda: not any(map(is_alive, first[1:])))
        wait_until(lambda: loader.stats()["ready"] == loader.stats()["prefetch"])


@pytest.mark.filterwarnings("ignore:.*decode")
def test_heavy_decoding_is_the_bottleneck(path):
    with stoker.Loader(path, workers=1, **HEAVY) as loader:
        stats = consume_until(loader, after(1))
    assert stats["bottleneck"] == "cpu"
    assert re.search(r"The worker is busy inflating gzip.*stoker repack", stats["verdict"])
    assert stats["seconds"]["decoding"] > stats["seconds"]["copying"]


def test_a_throttled_disk_is_the_bottleneck_and_more_workers_are_tried(path, tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_IO", "buffered")  # as a local disk is read, and not as FUSE is
    with (
        faulty_disk(path, tmp_path) as disk,
        stoker.Loader(disk.path, ["plain"], batch_size=1, workers=1, hang_timeout=30) as loader,
    ):
        disk.set("throttle")
        report_of("set", loader.stats()["id"], "workers=auto")
        batches = endless(loader)

        def look():
            next(batches)
            stats = loader.stats()
            return len(stats["workers"]) > 2 and stats

        stats = wait_until(look)
    assert stats["bottleneck"] == "disk"
    assert "waiting for the disk" in stats["verdict"]
    assert stats["seconds"]["reading"] > stats["seconds"]["copying"]


def test_bench_gives_a_verdict(path):
    flags = ["--fields", "zipped", "--shuffle", "global", "--memory", "90MiB", "--seconds", 0.3]
    report = report_of("bench", path, *flags, "--batch-size", 4)
    assert report["bottleneck"] == "cpu"
    assert re.match(r"The reader waited for data \d+% of the time.*gzip", report["verdict"])


def test_set_changes_workers_and_cores_but_no_batch(path):
    cores = sorted(os.sched_getaffinity(0))
    keys = {"fields": ["plain"], "workers": 1, "hang_timeout": 60}
    with stoker.Loader(path, **keys) as loader:
        batches, seen = endless(loader), []
        (label,) = [
            stream["label"]
            for stream in report_of("status")["streams"]
            if stream["name"] == str(path)
        ]
        for count, core in ((4, cores[0]), (2, cores[-1]), (1, cores[0]), (3, cores[-1])):
            before = worker_pids(loader)
            report_of("set", label, f"workers={count}", f"cpus={core}", f"prefetch={count}")
            seen += [digest(next(batches)) for _ in range(30)]
            pids = wait_until(lambda count=count: len(p := worker_pids(loader)) == count and p)
            assert [os.sched_getaffinity(pid) for pid in pids] == [{core}] * count
            wait_until(lambda gone=set(before) - set(pids): not any(map(is_alive, gone)))
        assert (loader.stats()["restarts"], loader.stats()["prefetch"]) == (0, 3)
        assert "(auto)" in run_stoker("set", label, "workers=auto").stdout

        for change, reason in (
            ("cpus=8000", "the cores allowed here are"),
            ("wrokers=2", 'Did you mean "workers"'),
            ("workers=many", 'a number or "auto"'),
            ("prefetch=256", 'more "prefetch"'),
            ("workers", "KEY=VALUE"),
        ):
            result = run_stoker("set", label, change)
            assert (result.returncode, reason in result.stderr) == (2, True), result.stderr
    with stoker.Loader(path, **keys) as calm:
        assert seen == digests(calm, len(seen))


def test_set_keeps_within_memory(path, tmp_path):
    socket = tmp_path / "d.sock"
    with daemon_at(socket), stoker.Loader(path, ["plain"], memory="90MiB", socket=socket) as loader:
        answer = ask(socket, "set", id=loader.stats()["id"], workers=64)
        assert re.search(r'room for \d+ workers, not 64.*"memory"', answer["error"]["message"])


def test_prometheus_reads_the_metrics(tmp_path):
    path = write(tmp_path / 'a "quoted" \\ name.h5', {"x": np.arange(100)})
    socket = tmp_path / "d.sock"
    with daemon_at(socket), stoker.Loader(path, workers=2, socket=socket) as loader:
        list(loader)
        text = ask(socket, "metrics")["result"]
    samples = [
        sample for family in text_string_to_metric_families(text) for sample in family.samples
    ]
    found = {sample.name: sample.value for sample in samples}
    assert (found["stoker_stream_samples_total"], found["stoker_stream_workers"]) == (100, 2)
    assert {sample.labels["name"] for sample in samples} == {str(path)}
    assert "decoding" in {sample.labels.get("activity") for sample in samples}


def test_a_slow_opening_shows_progress_on_a_terminal(path, tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_IO", "mapped")  # reading far ahead would load it too soon to show
    ours, theirs = pty.openpty()
    with faulty_disk(path, tmp_path) as disk:
        disk.set("hang")
        command = [
            BIN / "stoker",
            "bench",
            disk.path,
            "--fields",
            "zipped",
            "--epochs",
            "1",
            "--json",
        ]
        with started(command, stdout=subprocess.PIPE, stderr=theirs) as bench:
            os.close(theirs)
            shown = b""
            while b"finding the datasets: " not in shown:
                shown += os.read(ours, 4096)
            disk.set("throttle")
            while not re.search(rb"loading the data: \d+", shown):
                shown += os.read(ours, 4096)
            disk.set("none")
            assert json.loads(bench.communicate()[0])["samples"] > 0
    os.close(ours)
