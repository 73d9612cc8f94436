"""Whole jobs, through real workers and a real ring."""

import functools
import itertools
import sys

import numpy as np

from . import nets
from .conformance import modes_of
from .trial import KIT, Failure

FASHION_MNIST = KIT / "examples/fashion_mnist"
SHORT = {
    "epochs": 3,
    "train": {"steps_per_epoch": 8, "batch_size": 32},
    "validation": {"split": [0, 0.015]},
}
# For 24 steps. Rounding tips a ReLU now and then, and Adam magnifies that.
LOSS_TOLERANCES = {"float32": 2e-3, "tf32": 1e-2, "mixed_bfloat16": 2e-2}


def short_job(precision, environment, trial):
    keys = SHORT | {"precision": precision}
    trial.environment |= environment
    report = trial.train(trial.copy_job(FASHION_MNIST, **keys))
    ours = report["history"]
    on_cpu = trial.train(trial.copy_job(FASHION_MNIST, **keys, device="cpu"))["history"]
    gap = max(np.abs(np.divide(ours[key], on_cpu[key]) - 1).max() for key in ("loss", "val_loss"))
    facts = ("page_locked", "captured", "repeatable", "device_check")
    trial.figures |= {key: report[key] for key in facts}
    if gap > LOSS_TOLERANCES[precision]:
        raise Failure(f"its history is {ours}, and the CPU back end's {on_cpu}")
    said = f"page_locked {report['page_locked']}, captured {report['captured']}"
    has_both = environment.get("STAND_IN_MODE") != "bare"
    if environment and (report["page_locked"], report["captured"]) != (has_both, has_both):
        raise Failure(f"the report has {said}")
    return (
        f"loss {ours['loss'][0]:.4f} to {ours['loss'][-1]:.4f}, within {gap:.0e} of the CPU back "
        f"end's; on {report['device_description']}; {said}"
    )


def short_jobs(trial):
    """On the stand-in, each precision has one of the modes."""
    modes = itertools.cycle(reversed(modes_of(trial).items()))
    return {
        precision + mode: functools.partial(short_job, precision, environment)
        for precision, (mode, environment) in zip(LOSS_TOLERANCES, modes, strict=False)
    }


def example(name, score, least, most, trial):
    job = trial.copy_job(KIT / "examples" / name)
    if not job.with_name("train.h5").exists():  # noise, which would not fit in the pack
        maker = [job.with_name("make_data.py"), "--output-dir", job.parent]
        trial.run(sys.executable, "-B", "-m", f"{__package__}.plain_hdf5", *maker)
    report = trial.train(job)
    value, pace = report["history"][score][-1], report["last_epoch"]
    trial.figures |= {score: value, **pace, "device_check": report["device_check"]}
    if not least <= value <= most:
        raise Failure(f"it ended with {score} {value:.4f}, not from {least} to {most}")
    return (
        f"{score} {value:.4f}; in the last epoch {1000 * pace['step_seconds']:.2f} ms a step, and "
        f"{pace['waiting_share']:.1%} of the time waiting for data"
    )


def examples(_trial):
    return {
        "fashion_mnist": functools.partial(example, "fashion_mnist", "val_accuracy", 0.84, 1),
        "five_inputs": functools.partial(example, "five_inputs", "val_main_loss", 0, 0.05),
    }


def is_in_second_epoch(output):
    history, checkpoint = output / "history.json", output / "checkpoint.h5"
    return history.exists() and checkpoint.stat().st_mtime_ns > history.stat().st_mtime_ns


def kill_and_resume(name, trial):
    source = FASHION_MNIST if name == "fashion_mnist" else nets.write_job(name, trial.work, True)
    keys = {"epochs": 2, "train": {"batch_size": 16, "steps_per_epoch": 60}, "threads": 1}
    if name == "fashion_mnist":
        keys["validation"] = SHORT["validation"]
    unbroken = trial.copy_job(source, **keys)
    expected = trial.train(unbroken)

    job = trial.copy_job(source, **keys, checkpoint_every=0.001)
    trial.stoker("train", job, kill_when=lambda: is_in_second_epoch(job.with_name("out")))
    report = trial.train(job, "--resume")
    place = [line for line in trial.lines if line.startswith("resuming after")]
    if not place:
        raise Failure("it started again")
    if not expected["repeatable"]:
        np.testing.assert_allclose(report["history"]["loss"], expected["history"]["loss"], 0.05)
        return f"{place[0]}, it ends near the unbroken run, which says that it doesn't repeat"
    ours, theirs = (path.with_name("out").joinpath("model.keras") for path in (job, unbroken))
    if report["history"] != expected["history"] or ours.read_bytes() != theirs.read_bytes():
        raise Failure("it differs from the unbroken run, which says that it repeats")
    return f"{place[0]}, it ends with the unbroken run's bits"


def resumptions(_trial):
    return {name: functools.partial(kill_and_resume, name) for name in ("fashion_mnist", "lstm")}
