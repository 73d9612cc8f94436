"""`stoker doctor`, on this machine and on ones that lack something."""

import json
import os
import platform
import shutil
import subprocess

import pytest

from tests.gpu import assemble
from tests.support.old_kernel import on_an_old_kernel
from tests.support.processes import BIN, daemon_at, report_of, run_stoker

needs_stand_in = pytest.mark.skipif(
    not (BIN.parent / "stand-in").exists(), reason="this build has no CUDA back end"
)


def findings(program=BIN / "stoker", wrap=list, status=0, **variables):
    command = wrap([program, "doctor", "--json"])
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def test_it_fits_a_screen_and_agrees_with_the_machine():
    lines = run_stoker("doctor").stdout.splitlines()
    assert len(lines) <= 24
    assert all(len(line) <= 80 for line in lines if str(BIN) not in line)
    found = {name: entry["found"] for name, entry in report_of("doctor").items()}
    assert found["cores"].startswith(f"{len(os.sched_getaffinity(0))} of {os.cpu_count()}")
    assert platform.release() in found["system"]
    assert found["libhdf5"] == "2.2.0"
    assert all(name in found["filters"] for name in ("zstd", "blosc2", "szip"))
    assert {"GPU", "io_uring", "memory", "shared memory"} <= set(found)


def test_each_lack_comes_with_advice():
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    report = findings(wrap=lambda command: on_an_old_kernel(one_core + command))
    assert "--cpus-per-task" in report["cores"]["advice"]
    assert "Linux 5.6" in report["io_uring"]["advice"]
    assert "stoker service install" in report["service"]["advice"]


def test_it_finds_the_service(tmp_path):
    with daemon_at(tmp_path / "stoker/stokerd.sock") as daemon:
        service = findings(XDG_RUNTIME_DIR=tmp_path)["service"]
    assert (service["found"].endswith(f"process {daemon.pid}"), service["advice"]) == (True, None)


def test_programs_that_are_missing_or_crash_are_named(tmp_path):
    program = shutil.copy(BIN / "stoker", tmp_path)
    (tmp_path / "stoker-trainer").write_text("#!/bin/sh\nkill -KILL $$\n")
    (tmp_path / "stoker-trainer").chmod(0o755)
    report = findings(program, status=1)
    assert "No such file" in report["stoker-worker"]["found"]
    assert "signal 9" in report["stoker-trainer"]["found"]


@needs_stand_in
def test_a_gpu_is_described_as_a_job_would_find_it(tmp_path):
    assemble.add_programs(BIN.parent, tmp_path)
    assemble.add_stand_in(BIN.parent, tmp_path)
    machine = {"LD_LIBRARY_PATH": tmp_path / "lib", "STAND_IN_GPUS": 3}
    gpu = findings(tmp_path / "bin/stoker", **machine)["GPU"]
    assert ("cuDNN 9" in gpu["found"], "3 in all" in gpu["found"], gpu["advice"]) == (
        True,
        True,
        None,
    )

    (tmp_path / "lib/stoker/cuda.so").unlink()
    assert "wheel" in findings(tmp_path / "bin/stoker", **machine)["GPU"]["advice"]
