"""Two ranks, which on GPUs exchange by NCCL, against one that has twice the batch."""

import ctypes
import functools
import json

import numpy as np

from .conformance import modes_of
from .jobs import FASHION_MNIST
from .trial import Failure, Unavailable

# Batch norms exchange within both passes, and the wide layer's gradient fills a bucket while the
# backward pass goes on.
LAYERS = [
    ("InputLayer", {"shape": [28, 28, 1]}),
    ("AveragePooling2D", {"pool_size": 4}),
    ("Conv2D", {"filters": 4, "kernel_size": 3, "use_bias": False}),
    ("BatchNormalization", {"momentum": 0.5}),
    ("Flatten", {}),
    ("Dense", {"units": 19200, "activation": "tanh"}),
    ("Dense", {"units": 10, "activation": "softmax"}),
]


def count_gpus():
    driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    driver.cuInit(0)
    driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


def job_with_batch(trial, samples):
    """A pass has six steps, the last of one sample, so one rank sits it out."""
    train = {"rows": list(range(21)), "batch_size": samples}
    path = trial.copy_job(FASHION_MNIST, train=train, epochs=1, threads=1)
    job = json.loads(path.read_text())
    layers = [{"class_name": kind, "config": config} for kind, config in LAYERS]
    job["model"] = {"class_name": "Sequential", "config": {"layers": layers}}
    job["optimizer"] = {"name": "sgd", "learning_rate": 0.003, "momentum": 0.5}
    job["validation"] |= {"rows": list(range(21, 28)), "files": job["train"]["files"]}
    for stream in ("train", "validation"):
        job[stream].pop("split", None)
    for key in ("test", "early_stopping"):
        job.pop(key, None)
    path.write_text(json.dumps(job))
    return path


def two_against_one(environment, trial):
    if trial.target == "gpu" and count_gpus() < 2:
        raise Unavailable("it takes two GPUs")
    trial.environment |= environment | {"STAND_IN_GPUS": "2"}
    alone = job_with_batch(trial, 4)
    alone.write_text(json.dumps(json.loads(alone.read_text()) | {"device": "cpu"}))
    theirs = trial.train(alone)["history"]
    report = trial.train(job_with_batch(trial, 2), "--ranks", 2)
    ours = report["history"]
    gap = max(np.abs(np.divide(ours[key], theirs[key]) - 1).max() for key in ("loss", "val_loss"))
    if not gap <= 1e-3:
        raise Failure(f"their history is {ours}, and that of one rank on the CPU {theirs}")
    library = next(line.split(", ")[1] for line in trial.lines if line.startswith("ranks "))
    return f"{library}, within {gap:.0e} of one rank on the CPU; captured {report['captured']}"


def tests(trial):
    return {
        f"two{mode}": functools.partial(two_against_one, environment)
        for mode, environment in modes_of(trial).items()
    }
