"""What is too large is refused before it fills memory, and a long run doesn't slow down."""

import json
import os
import subprocess
import zipfile

import keras
import pytest
from keras import layers

from tests.support.processes import run_python

MIB = 1 << 20


def refusal(command):
    """From a small parent of its own, since a child's peak starts at its parent's."""
    script = """
        import json, resource, subprocess, sys
        done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10
        print(json.dumps([done.returncode, done.stderr, peak]))
    """
    status, said, peak = json.loads(run_python(script, *command))
    assert status in (1, 2)
    assert peak < 300 * MIB
    return said


def sequential(*stack):
    return {"class_name": "Sequential", "config": {"layers": [{"class_name": "Flatten"}, *stack]}}


def dense(units):
    return {"class_name": "Dense", "config": {"units": units}}


@pytest.mark.parametrize("member", ["metadata.json", "config.json", "model.weights.h5"])
def test_a_member_that_inflates_hugely(space, small_job, member):
    keras.Sequential([keras.Input((12, 2)), layers.Flatten(), layers.Dense(3, "softmax")]).save(
        space.path / "whole.keras"
    )
    with (
        zipfile.ZipFile(space.path / "whole.keras") as whole,
        zipfile.ZipFile(space.path / "m.keras", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb,
    ):
        for name in whole.namelist():
            bomb.writestr(name, bytes(100 * MIB) if name == member else whole.read(name))
    said = refusal(space.command(small_job | {"model": "m.keras"}))
    assert member in said
    assert "MiB" in said


def test_an_enormous_job_file(space, stoker_program):
    with open(space.path / "job.json", "w") as file:
        file.truncate(100_000 * MIB)
    assert "64.0 MiB" in refusal([stoker_program, "train", space.path / "job.json"])


def test_a_model_with_too_many_layers(space, small_job):
    job = small_job | {"model": sequential(*[dense(3)] * 100_000)}
    assert "4096 layers" in refusal(space.command(job))


@pytest.mark.parametrize("what", ["weights", "activations"])
def test_a_model_that_cannot_fit_though_each_array_could(space, small_job, what):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if what == "weights":
        stack = [dense(int((memory / 4 / 40) ** 0.5))] * 21  # half, without gradients and moments
    else:
        small_job["train"]["batch_size"] = 200
        stack = [dense(memory // (4 * 200 * 400)), dense(1)] * 500
    assert "memory" in refusal(space.command(small_job | {"model": sequential(*stack, dense(3))}))


def test_late_epochs_write_no_more_than_early_ones(space, small_job):
    """Each file holds the whole history, so writing them after each epoch would be quadratic."""
    job = small_job | {"train": {"files": "train.h5", "batch_size": 200}, "validation": None}

    def written_in(epochs):
        command = space.command(job | {"epochs": epochs}, "--overwrite")
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as trainer:
            os.waitid(os.P_PID, trainer.pid, os.WEXITED | os.WNOWAIT)
            with open(f"/proc/{trainer.pid}/io") as counts:
                written = int(dict(line.split() for line in counts)["wchar:"])
        assert len(space.history()["loss"]) == epochs
        return written

    assert written_in(2000) / 2000 < written_in(100) / 100
