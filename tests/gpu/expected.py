"""Keras's results for the parity cases.

They take minutes, so they are kept until Keras or the cases change. The tests on the CPU add those
that they come by.
"""

import hashlib
import importlib.metadata
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np

TESTS = Path(__file__).resolve().parents[1]
CASES = TESTS / "integration/trainer/parity_cases.py"
# Of tests/models/cases, a few that have each kind of step which those above lack.
MODEL_CASES = (
    "convolution-grouped_depthwise_and_separable_images",
    "convolution-transposed_images",
    "convolution-volumes",
    "nets_records-masked_words",
    "nets_signals-transformer_encoder",
    "normalization-by_group",
    "pooling-volumes",
    "recurrent-other_cells_and_merges",
    "shaping-images",
)


def cache_in(build):
    sources = [CASES, TESTS / "support/parity.py", TESTS / "models/nets.py", Path(__file__)]
    sources += [TESTS / f"models/cases/{name.split('-')[0]}.py" for name in MODEL_CASES]
    recipe = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return build / "parity-cases" / f"{importlib.metadata.version('keras')}-{recipe[:16]}"


def variables_of(model, folder):
    """By their paths in Keras's own weight file."""
    variables = {}

    def add(path, item):
        if isinstance(item, h5py.Dataset) and path.startswith(("layers/", "optimizer/")):
            variables[path] = item[()]

    model.save(folder / "trained.keras")
    with zipfile.ZipFile(folder / "trained.keras") as archive:
        content = io.BytesIO(archive.read("model.weights.h5"))
    with h5py.File(content) as file:
        file.visititems(add)
    return variables


def keep(folder, source, case, job, history):
    """`source` has the case's files, and its model has just been trained in Keras."""
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(prefix=".", dir=folder.parent))
    for name in ("train.h5", "test.h5", "start.keras"):
        shutil.copy(source / name, partial)
    (partial / "job.json").write_text(json.dumps(job))
    results = {"history": history, "variables": variables_of(case.model, source)}
    results["predictions"] = case.predictions_of(case.model)
    flat = {f"{kind}:{key}": x for kind, group in results.items() for key, x in group.items()}
    np.savez(partial / "expected.npz", **flat)
    partial.chmod(0o755)
    partial.rename(folder)


def train_missing(build, cases):
    import keras

    if missing := [name for name in cases if not (cache_in(build) / name).exists()]:
        print(f"Training {len(missing)} cases in Keras, for their expected values.", flush=True)
    for name in missing:
        keras.utils.set_random_seed(0)
        case = cases[name](np.random.default_rng(0))
        with tempfile.TemporaryDirectory() as source:
            job = case.write_files(Path(source))
            keep(cache_in(build) / name, Path(source), case, job, case.fit_in_keras())


def folders_of_cases(build):
    """Each table is trained on its own tests' back end of Keras, and a process has only one."""
    complete = cache_in(build) / "complete"
    if not complete.exists():
        settings = {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        settings |= {"KERAS_TORCH_DEVICE": "cpu"}
        command = [sys.executable, "-m", __name__, build.resolve()]
        trainers = [
            subprocess.Popen(
                command, cwd=TESTS.parent, env=os.environ | settings | {"KERAS_BACKEND": name}
            )
            for name in ("jax", "torch")
        ]
        if any([trainer.wait() for trainer in trainers]):
            sys.exit("gpu-check: Keras could not train the parity cases.")
        complete.touch()
    return sorted(file.parent for file in cache_in(build).glob("[!.]*/expected.npz"))


def main(build):
    if os.environ["KERAS_BACKEND"] == "jax":
        sys.path.insert(0, str(CASES.parent))
        cases = importlib.import_module(CASES.stem).CASES
    else:
        every = importlib.import_module("tests.models.cases").all_cases()
        cases = {name: every[name] for name in MODEL_CASES}
    train_missing(Path(build), cases)


if __name__ == "__main__":
    main(*sys.argv[1:])
