"""Stoker beside PyTorch and JAX. Only a wrong or missing figure fails, and never a slow one."""

import functools
import importlib.util
import sys

import numpy as np

from . import nets, plain_hdf5
from .jobs import FASHION_MNIST
from .targets import against_targets
from .trial import Failure, Unavailable

# Each column's title, its test, and its figure.
COLUMNS = [
    ("Stoker", "stoker", "step_seconds"),
    ("PyTorch", "torch", "eager"),
    ("with graphs", "torch", "graphs"),
    ("JAX", "jax", "compiled"),
]


def run_module(trial, name, *arguments):
    return trial.run(sys.executable, "-B", "-m", f"{__package__}.{name}", *arguments)


def torch_uploads(_trial):
    def test(trial):
        return run_module(trial, "torch_step", trial.device, FASHION_MNIST / "train.h5").strip()

    return {"uploads": test}


def time_stoker(name, sizes, trial):
    report = trial.train(trial.copy_job(nets.write_job(name, trial.work, trial.device == "cpu")))
    sizes[name] = report["parameters"]
    trial.figures |= report["last_epoch"] | {
        key: report[key] for key in ("captured", "device_check")
    }


def time_peer(peer, name, sizes, trial):
    if importlib.util.find_spec(peer) is None:
        raise Unavailable(f"{peer} is not installed")
    run_module(trial, f"peer_{peer}", name, trial.device)
    if (theirs := trial.figures["parameters"]) != sizes.get(name, theirs):
        raise Failure(f"its net has {theirs} parameters, and Stoker's {sizes[name]}")


def time_feeding(trial):
    rows = 512 if trial.device == "cpu" else 8192
    images = np.random.default_rng(0).random((rows, 3, 64, 64), np.float32)
    np.save(trial.work / "images.npy", images)
    plain_hdf5.write(trial.work / "images.h5", x=images)
    run_module(trial, "torch_feeding", trial.device, trial.work)


def tests(_trial):
    sizes = {}
    found = {f"stoker-{name}": functools.partial(time_stoker, name, sizes) for name in nets.NETS}
    found["feeding"] = time_feeding
    for peer, names in {"torch": nets.NETS, "jax": nets.SMALL_NETS}.items():
        for name in names:
            found[f"{peer}-{name}"] = functools.partial(time_peer, peer, name, sizes)
    return found


def table(results):
    figures = {name.removeprefix("speed/"): result["figures"] for name, result in results.items()}

    def row(title, cells):
        return f"  {title:28}" + "".join(f"{cell:>14}" for cell in cells)

    lines = [row("ms a step", [title for title, _, _ in COLUMNS] + ["Stoker waits"])]
    for name in nets.NETS:
        times = [figures.get(f"{test}-{name}", {}).get(key) for _, test, key in COLUMNS]
        waits = figures.get(f"stoker-{name}", {}).get("waiting_share")
        cells = ["-" if seconds is None else f"{1000 * seconds:.3f}" for seconds in times]
        lines.append(row(name, [*cells, "-" if waits is None else f"{waits:.1%}"]))
    lines += [f"  {line}" for name in nets.NETS for line in against_targets(name, figures)]
    lines.append(row("samples of 48 KiB a second", ["alone", "training"]))
    for name, rates in figures.get("feeding", {}).items():
        lines.append(row(name, [f"{rate:,.0f}" for rate in rates.values()]))
    return "\n".join(lines)
