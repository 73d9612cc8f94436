"""How gpu-check runs its tests, tried on programs that hang, crash and talk."""

import json
import sys
import tarfile
import time

import pytest

from tests.gpu import assemble
from tests.gpu.evidence import Evidence
from tests.gpu.runner import Runner
from tests.gpu.targets import against_targets
from tests.gpu.trial import Unavailable


def python(code):
    return lambda trial: trial.run(sys.executable, "-uc", code).strip()


def results_in(folder):
    lines = (folder / "results.jsonl").read_text().splitlines()
    return {result["test"]: result for result in map(json.loads, lines)}


def test_a_hang_or_crash_fails_one_test_and_all_that_it_printed_is_kept(tmp_path):
    def missing_tool(trial):
        raise Unavailable("no such tool")

    tests = {
        "hangs": python("print('figures: {\"rate\": 3}'); import time; time.sleep(600)"),
        "crashes": python("import os; [print('line', n) for n in range(500)]; os.abort()"),
        "raises": lambda trial: {}["key"],
        "lacks": missing_tool,
        "passes": python("print('fine')"),
    }
    Runner("cpu", Evidence(tmp_path)).run_tests("step", tests, 1, time.monotonic() + 10)
    results = results_in(tmp_path)
    verdicts = [results[f"step/{name}"]["verdict"] for name in tests]
    assert verdicts == ["FAILED", "FAILED", "FAILED", "skipped", "passed"]
    assert results["step/hangs"]["figures"] == {"rate": 3}
    assert (tmp_path / "output.log").read_text().count("step/crashes: line") == 500
    assert "its time ran out" in (tmp_path / "summary.txt").read_text()


def test_evidence_is_written_while_a_test_still_runs(tmp_path):
    code = f"""
import pathlib
print("so", "far")
while "so far" not in pathlib.Path({str(tmp_path)!r}, "output.log").read_text():
    pass
"""
    result = Runner("cpu", Evidence(tmp_path)).attempt("test", python(code), time.monotonic() + 60)
    assert result["verdict"] == "passed"


def test_speeds_are_held_against_their_targets_by_the_fastest_peer():
    figures = {
        "stoker-mlp": {"step_seconds": 2, "waiting_share": 0.005},
        "torch-mlp": {"eager": 7, "graphs": 3},
        "jax-mlp": {"compiled": 1},
        "stoker-resnet50": {"step_seconds": 10.5, "waiting_share": 0.02},
        "torch-resnet50": {"eager": 10},
        "torch-lstm": {"eager": 1, "graphs": 1},
    }

    def found(net):
        return [line.split(": ")[-1] for line in against_targets(net, figures)]

    assert found("mlp") == ["3.50, met", "0.50, MISSED", "0.50%, met"]
    assert found("resnet50") == ["0.95, met", "2.00%, MISSED"]
    assert found("lstm") == ["not measured"] * 3


def test_a_mend_has_all_that_changed_since_the_pack(tmp_path):
    kit = tmp_path / "gpu-check"
    kit.mkdir()
    for name in ("data", "program", "script"):
        (kit / name).write_text(name)
    assemble.pack(kit, tmp_path / "pack.tar.xz")
    with pytest.raises(SystemExit, match="nothing has changed"):
        assemble.pack_mend(kit, tmp_path / "mend.tar.xz")
    for name in ("program", "new"):
        (kit / name).write_text("mended")
        assemble.pack_mend(kit, tmp_path / "mend.tar.xz")
    with tarfile.open(tmp_path / "mend.tar.xz") as mend:
        assert mend.getnames() == ["gpu-check/new", "gpu-check/program"]
