"""The manual's examples, run as they are written, on files that have the names they use."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

from tests.support.processes import BIN, ask, daemon_at, wait_until

ROOT = Path(__file__).parents[3]
# These install, build, or need a GPU, systemd, a launcher or minutes. Other tests cover them.
NOT_RUN = re.compile(
    r"scripts/|cmake|sudo|systemctl|loginctl|examples/|build/|-m bench|pip |stoker top|tar "
    r"|conda |stoker service|gpu-check|mpirun|torchrun"
)
TUTORIAL = "docs/tutorial.md"  # its steps depend on each other, so it has a test of its own


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def pages_with(language):
    pages = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
    return [page for page in pages if page != TUTORIAL and blocks_of(page, language)]


def commands_of(page):
    lines = "".join(blocks_of(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if line.strip() and not NOT_RUN.search(line)]


@pytest.fixture
def shell(space, tmp_path_factory):
    """Runs a script beside the data, with a service running."""
    runtime = tmp_path_factory.mktemp("run")
    socket = runtime / "stoker/stokerd.sock"
    path = f"{BIN}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "XDG_RUNTIME_DIR": str(runtime)}

    def run(script):
        command = ["bash", "-ec", script]
        result = subprocess.run(command, cwd=space.path, env=environment, capture_output=True)
        assert result.returncode == 0, (script, result.stderr)
        return result.stdout.decode()

    with daemon_at(socket) as daemon:
        run.job = lambda: ask(socket, "job.status", id=1)["result"]
        yield run
        daemon.terminate()
        daemon.wait()


@pytest.mark.parametrize("page", [page for page in pages_with("sh") if commands_of(page)])
def test_commands(space, small_job, shell, page):
    space.write_data("new.h5", x=np.zeros((9, 12, 2), "f4"))
    space.write_data("cells.h5", X=np.eye(9), labels=np.arange(9), barcodes=np.arange(9))
    is_endless = page in ("docs/tuning.md", "docs/protocol.md")
    space.command(small_job | ({"epochs": 100_000} if is_endless else {}))
    if page == "docs/evaluating.md":
        shell("stoker train job.json")
    if page == "docs/tuning.md":
        shell("stoker submit job.json")
        wait_until(lambda: shell.job()["epoch"] > 0)

    functions = ""
    for line in commands_of(page):
        if re.match(r"\w+\(\)", line):
            functions += line + "\n"
            continue
        if re.match(r"stoker (train|submit|repack)", line):
            shell("rm -rf out mixed.h5")
        if '"set"' in line:
            wait_until(lambda: shell.job()["epoch"] > 0)
        if '"remove"' in line:
            wait_until(lambda: shell.job()["state"] == "stopped")
        output = shell(functions + line)
        if line.startswith("ask"):
            assert "result" in json.loads(output), line


def test_python(space):
    for name in ("train.h5", "test.h5"):
        space.write_data(
            name, **{key: np.ones((64, 2), "f4") for key in ("x", "y", "a", "b", "label")}
        )
    space.write_data("data.h5", x=np.arange(100))
    space.write_data("series.h5", readings=np.ones((100, 3), "f4"))
    kinds = {"cell_type": pd.Categorical(["T", "B", "NK"])}
    anndata.AnnData(np.ones((3, 2), "f4"), kinds).write_h5ad(space.path / "plate1.h5ad")
    opening = """
import keras, numpy, stoker
def model_of(count):
    inputs = [keras.Input((2,)) for _ in range(count)]
    model = keras.Model(inputs if count > 1 else inputs[0], keras.layers.Dense(2)(sum(inputs)))
    model.compile("sgd", "mse")
    return model
class Ones(keras.utils.Sequence):
    def __len__(self): return 2
    def __getitem__(self, index): return (numpy.ones((4, 2), "f4"),) * 2
my_sequence = Ones()
"""
    script = opening
    for page in pages_with("python"):
        if page == "docs/recipes.md":  # test_recipes.py has its data
            continue
        script += f"model = model_of({1 if page == 'README.md' else 2})\n"
        script += (
            'loader = train = stoker.Loader("train.h5")\nvalid = train.derive(files="test.h5")\n'
        )
        script += "".join(blocks_of(page, "python"))
    result = subprocess.run([sys.executable, "-c", script], cwd=space.path, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


def test_the_tutorial(tmp_path):
    script = "import pathlib, subprocess\n"
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / TUTORIAL).read_text(), re.M | re.S)
    for language, block in blocks:
        if language == "python":
            script += block
        elif language == "json":
            script += f"pathlib.Path('job.json').write_text({block!r})\n"
        elif not NOT_RUN.search(block):
            script += f"subprocess.run(['bash', '-ec', {block!r}], check=True)\n"
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    environment.pop("KERAS_BACKEND", None)
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True
    )
    assert result.returncode == 0, result.stderr.decode()
    output = result.stdout.decode()
    assert "plan: global, cached" in output
    assert int(re.search(r"epoch 2: validation accuracy (\d+)%", output)[1]) > 90
    assert output.endswith("[8000 8001 8002]\nTrue\n")


def test_the_readmes_job(space):
    import keras

    for name in ("train.h5", "test.h5"):
        space.write_data(name, x=np.ones((256, 3), "f4"), y=np.ones(256, "f4"))
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)]).save(space.path / "model.keras")
    assert space.train(json.loads(blocks_of("README.md", "json")[0]))["epochs"] == 10


def test_the_job_file(space):
    import keras

    for name in ("train.h5", "test.h5"):
        x = np.ones((64, 3), "f4")
        space.write_data(name, data_X_0=x, data_X_1=x, data_Y=np.ones(64, "f4"))
    inputs = [keras.Input((3,)) for _ in range(2)]
    outputs = [keras.layers.Dense(1)(tensor) for tensor in inputs]
    keras.Model(inputs, outputs).save(space.path / "model.keras")
    job = json.loads(blocks_of("docs/training.md", "json")[0])
    assert space.train(job)["epochs"] > 2
    with h5py.File(space.path / job["output"] / "checkpoint.h5") as checkpoint:
        assert "weights" in checkpoint


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
                slugs = [
                    re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
                ]
                assert anchor in slugs, (page.name, target, anchor)
