import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.support.processes import children_of, run_python, started
from tests.support.public_data import DATA, needs_data

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("five_inputs")
    script = EXAMPLES / "five_inputs/make_data.py"
    subprocess.run([sys.executable, script, "--output-dir", directory], check=True)
    return directory


@pytest.mark.parametrize("framework", ["keras", "torch", "jax"])
def test_the_example_learns(directory, framework):
    result = subprocess.run(
        [sys.executable, EXAMPLES / f"python/train_{framework}.py", directory],
        env={**os.environ, "KERAS_BACKEND": "jax"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split("test loss")[-1]) < 0.2  # it is 1 without learning


def test_the_example_learns_from_jpegs(tmp_path):
    command = [sys.executable, EXAMPLES / "python/train_jpegs.py", tmp_path / "shapes.h5"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split("test accuracy")[-1]) > 0.9  # it is a third without learning


@needs_data
def test_forecasting_sees_no_nan_and_no_test_hour(tmp_path):
    path = tmp_path / "weather.h5"
    table = DATA / "nycflights13/weather.csv"
    subprocess.run([sys.executable, EXAMPLES / "forecasting/make_data.py", table, path], check=True)
    script = """
        import runpy, sys, h5py, numpy as np
        example = runpy.run_path(sys.argv[1])
        with h5py.File(sys.argv[2]) as file:
            airports, hours = file["airport"][...], file["hour"][...]
            assert np.isnan(file["readings"]).any()
        seen = []
        for loader in example["open_loaders"](sys.argv[2]):
            batches = list(loader)
            assert all(np.isfinite(values).all() for batch in batches for values in batch.values())
            rows = np.concatenate([batch.indices for batch in batches])[:, None] + np.arange(25)
            assert (np.diff(hours[rows]) == 1).all()
            seen.append({name: hours[rows[airports[rows] == name]] for name in set(airports)})
        for name in set(airports):
            assert seen[0][name].max() < seen[1][name].min()
            assert seen[1][name].max() < seen[2][name].min()
        example["main"](sys.argv[2])
    """
    environment = {**os.environ, "KERAS_BACKEND": "jax"}
    output = run_python(script, EXAMPLES / "forecasting/train.py", path, env=environment)
    unchanged, trained = map(float, re.findall(r"°F: (\S+)", output))
    assert trained < unchanged


def torchrun(directory):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous = ["--standalone", "--local-addr=127.0.0.1"]
    example = [EXAMPLES / "cluster/train_ddp.py", directory, "--epochs=8", "--save-every=7"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    return started([*launcher, *rendezvous, *example], stdout=subprocess.PIPE, env=environment)


def test_two_ranks_killed_in_mid_epoch_end_with_the_weights_of_an_unbroken_run(directory):
    checkpoint = directory / "ddp.pt"
    with torchrun(directory) as launcher:
        launcher.communicate()
        assert launcher.returncode == 0
    unbroken = torch.load(checkpoint)
    checkpoint.unlink()

    with torchrun(directory) as launcher:
        assert launcher.stdout.readline().startswith("step 7 ")
        ranks = children_of(launcher.pid)
        for rank in ranks:
            os.kill(rank, signal.SIGKILL)
        launcher.communicate()
    assert len(ranks) == 2
    step = torch.load(checkpoint)["loader"]["next_batch"]
    assert step % 64 != 0  # in mid-epoch

    with torchrun(directory) as launcher:
        assert launcher.communicate()[0].startswith(f"step {step + 7} ")
        assert launcher.returncode == 0
    torch.testing.assert_close(torch.load(checkpoint)["net"], unbroken["net"], rtol=0, atol=0)
