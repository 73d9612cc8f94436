"""Each parity case, against what Keras made of it."""

import functools
import zipfile

import numpy as np

from . import plain_hdf5
from .conformance import modes_of
from .trial import KIT, Failure

# As in the tests on the CPU.
RELATIVE_TOLERANCE = 1e-4
ABSOLUTE_TOLERANCES = {"history": 1e-6, "variables": 2e-5, "predictions": 2e-5}


def largest_difference(folder, history):
    """As a share of the tolerance, and where it is."""
    errors = []
    with (
        plain_hdf5.File(folder / "model.weights.h5") as variables,
        plain_hdf5.File(folder / "said.h5") as predictions,
        np.load(folder / "expected.npz") as expected,
    ):
        results = {"history": history, "variables": variables, "predictions": predictions}
        for key, theirs in expected.items():
            kind, name = key.split(":", 1)
            ours = np.asarray(results[kind][name], "float64")
            if ours.shape != theirs.shape:
                raise Failure(f"{key} has the shape {ours.shape}, and in Keras {theirs.shape}")
            tolerance = ABSOLUTE_TOLERANCES[kind] + RELATIVE_TOLERANCE * np.abs(theirs)
            errors.append((np.nan_to_num(np.abs(ours - theirs) / tolerance, nan=np.inf).max(), key))
    return max(errors)


def run_case(source, environment, trial):
    trial.environment |= environment
    job = trial.copy_job(source, threads=1)
    folder = job.parent
    history = trial.train(job)["history"]
    trial.stoker("predict", job, "--on", folder / "test.h5", "-o", folder / "said.h5")
    with zipfile.ZipFile(folder / "out/model.keras") as archive:
        archive.extract("model.weights.h5", folder)
    share, where = largest_difference(folder, history)
    trial.figures["share_of_tolerance"] = float(share)
    if share > 1:
        raise Failure(f"{where} is off by {share:.3g} times the tolerance")


def tests(trial):
    """The stand-in's modes take turns."""
    modes = list(modes_of(trial).items())
    found = {}
    for number, case in enumerate(sorted((KIT / "cases").iterdir())):
        mode, environment = modes[number % len(modes)]
        found[case.name + mode] = functools.partial(run_case, case, environment)
    return found
