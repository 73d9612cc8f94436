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
import sys
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np

CASES = Path(__file__).resolve().parents[1] / "integration/trainer/parity_cases.py"


def cache_in(build):
    sources = (CASES, CASES.parents[2] / "support/parity.py", Path(__file__))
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
    partial = Path(tempfile.mkdtemp(dir=folder.parent))
    for name in ("train.h5", "test.h5", "start.keras"):
        shutil.copy(source / name, partial)
    (partial / "job.json").write_text(json.dumps(job))
    results = {"history": history, "variables": variables_of(case.model, source)}
    results["predictions"] = case.predictions_of(case.model)
    flat = {f"{kind}:{key}": x for kind, group in results.items() for key, x in group.items()}
    np.savez(partial / "expected.npz", **flat)
    partial.chmod(0o755)
    partial.rename(folder)


def folders_of_cases(build):
    os.environ |= {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    sys.path.insert(0, str(CASES.parent))
    keras, cases = map(importlib.import_module, ("keras", CASES.stem))
    folders = [cache_in(build) / name for name in cases.CASES]
    if missing := [folder for folder in folders if not folder.exists()]:
        print(f"Training {len(missing)} cases in Keras, for their expected values.", flush=True)
    for folder in missing:
        keras.utils.set_random_seed(0)
        case = cases.CASES[folder.name](np.random.default_rng(0))
        with tempfile.TemporaryDirectory() as source:
            job = case.write_files(Path(source))
            keep(folder, Path(source), case, job, case.fit_in_keras())
    return folders
