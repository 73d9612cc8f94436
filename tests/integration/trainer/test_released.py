"""What each release stored goes on to the end that the release itself reached."""

import json
import shutil
import tarfile
from pathlib import Path

import keras
import numpy as np
import pytest
from released.make import FOLDER

from tests.support.processes import PATIENCE, report_of, run_stoker

ARCHIVES = sorted(Path(__file__).with_name("released").glob("*.tar.gz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.split(".")[0])
def stored(request, space):
    with tarfile.open(request.param) as archive:
        archive.extractall(space.path)
    return space.path


either_run = pytest.mark.parametrize("prefix", ["", "odd-"], ids=["plain files", "old meanings"])


def assert_ends_as_unbroken(stored, name, prefix=""):
    ours, theirs = (stored / (prefix + run) for run in (name, "unbroken"))
    history = json.loads((ours / "history.json").read_text())
    for key, values in json.loads((theirs / "history.json").read_text()).items():
        np.testing.assert_allclose(history[key], values, rtol=1e-3, err_msg=key)
    models = [keras.saving.load_model(run / "model.keras") for run in (ours, theirs)]
    for our, their in zip(*(model.get_weights() for model in models), strict=True):
        np.testing.assert_allclose(our, their, atol=1e-3)


@either_run
def test_a_checkpoint_in_mid_epoch_resumes(stored, prefix):
    result = run_stoker("train", stored / f"{prefix}stopped.json", "--resume")
    assert "resuming after step" in result.stdout, result.stderr
    assert_ends_as_unbroken(stored, "stopped", prefix)


def test_a_run_keeps_its_meanings_under_later_checkpoints_and_no_new_run_has_them(stored):
    job = json.loads((stored / "stopped.json").read_text())
    (stored / "shorter.json").write_text(json.dumps(job | {"epochs": 3}))
    assert run_stoker("train", stored / "shorter.json", "--resume").returncode == 0
    refusal = run_stoker("check", stored / "stopped.json", "--overwrite").stderr
    assert ('"delta"' in refusal, '"rows"' in refusal) == (True, True)
    (stored / "start.keras").unlink()
    assert run_stoker("train", stored / "stopped.json", "--resume").returncode == 0
    assert_ends_as_unbroken(stored, "stopped")


@either_run
def test_a_resolved_job_repeats_its_run(stored, prefix):
    resolved = stored / f"{prefix}unbroken/resolved_job.json"
    job = json.loads(resolved.read_text().replace(str(FOLDER), str(stored)))
    for keys in (job, job["train"], job["validation"]):
        del keys["cpus"]
    resolved.write_text(json.dumps(job | {"output": str(stored / f"{prefix}again")}))
    assert run_stoker("train", resolved).stderr == ""
    assert_ends_as_unbroken(stored, "again", prefix)


@either_run
def test_a_finished_run_is_scored_and_left_as_it_is(stored, prefix):
    job, output = stored / f"{prefix}unbroken.json", stored / f"{prefix}unbroken"
    before = (output / "model.keras").read_bytes()
    assert run_stoker("train", job, "--resume").returncode == 0
    assert (output / "model.keras").read_bytes() == before
    losses = json.loads((output / "history.json").read_text())["val_loss"]
    expected = losses[-1] if prefix else min(losses)  # the plain run restores its best weights
    assert report_of("evaluate", job)["scores"]["loss"] == pytest.approx(expected, rel=1e-4)
    on = stored / ("test-odd.h5" if prefix else "test.h5")
    assert report_of("evaluate", job, "--on", on)["scores"]["loss"] == pytest.approx(
        expected, rel=1e-4
    )


def test_a_new_run_has_no_old_meaning_of_its_files(stored):
    assert run_stoker("train", stored / "odd-stopped.json", "--overwrite").returncode == 1


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_a_stored_job_goes_on_under_the_next_daemon(stored, service, has_checkpoint):
    if not has_checkpoint:
        shutil.rmtree(stored / "submitted")
    record = stored / "state/1/record.json"
    record.write_text(record.read_text().replace(str(FOLDER), str(stored)))
    service.daemon.terminate()
    service.daemon.wait(PATIENCE)
    service.state = stored / "state"
    service.start()
    assert service.report("wait", 1)["state"] == "finished"
    assert ("resuming after step" in service.log(1)) == has_checkpoint
    assert_ends_as_unbroken(stored, "submitted")
