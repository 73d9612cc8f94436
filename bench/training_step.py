#!/usr/bin/env python3
"""Times a training step of the examples' nets on the CPU, in Stoker and in each Keras back end.

    python bench/training_step.py [NET ...]

Both get the same random data and all the cores that this script may use. Stoker reads an HDF5 file
as it trains, and Keras has arrays in memory. A figure is the median of the epochs after the first.
Then Stoker trains for many short epochs, while the memory of all its processes is watched.
"""

import argparse
import importlib.util
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
# Each net's job, and the steps that make an epoch of about half a second.
NETS = {
    "five_inputs": ("five_inputs/job.json", 60),
    "fashion_mnist": ("fashion_mnist/job.json", 80),
    "fashion_mnist_accurate": ("fashion_mnist/accurate.json", 20),
    "forecasting": ("forecasting/job.json", 60),
}
# A name, the back end, and whether XLA compiles the step. PyTorch runs eagerly.
KERAS_RUNS = [
    ("TensorFlow", "tensorflow", False),
    ("TensorFlow, XLA", "tensorflow", True),
    ("JAX", "jax", True),
    ("PyTorch", "torch", False),
]
TIMED_EPOCHS = 3
WATCHED_EPOCHS = 40


def write_job(net: str, directory: Path) -> Path:
    """The example's model, loss and batch size, with Adam, over random float32 data."""
    name, steps = NETS[net]
    example = json.loads((EXAMPLES / name).read_text())
    model = example["model"]
    if isinstance(model, str):
        model = json.loads((EXAMPLES / name).with_name(model).read_text())
    shapes = [
        layer["config"]["batch_shape"][1:]
        for layer in model["config"]["layers"]
        if layer["class_name"] == "InputLayer"
    ]
    batch_size = example["train"]["batch_size"]
    random = np.random.default_rng(0)
    with h5py.File(directory / f"{net}.h5", "w") as file:
        for i, shape in enumerate(shapes):
            file[f"x{i}"] = random.random((steps * batch_size, *shape), np.float32)
        file["y"] = random.integers(0, 10, (steps * batch_size, 1)).astype(np.float32)
    job = {
        "train": {"files": f"{net}.h5", "batch_size": batch_size},
        "model": model,
        "inputs": [f"x{i}" for i in range(len(shapes))],
        "targets": ["y"] * len(example["targets"]),
        "loss": example["loss"],
        "device": "cpu",
        "output": net,
    }
    path = directory / f"{net}.json"
    path.write_text(json.dumps(job))
    return path


def stoker_epochs(programs: Path, path: Path, **changes: Any) -> Iterator[tuple[float, int]]:
    """Yields each epoch's samples a second, and the process's id, as the epoch ends."""
    changed = path.with_suffix(".run.json")
    changed.write_text(json.dumps(json.loads(path.read_text()) | changes))
    command = [str(programs / "stoker"), "train", str(changed), "--overwrite"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            if found := re.match(r"epoch \d+/\d+ +[\d.]+s +([\d,]+) samples/s", line):
                yield float(found[1].replace(",", "")), process.pid
    if process.returncode != 0:
        sys.exit(f"stoker train failed on {path.stem}")


def memory_of_tree(pid: int) -> int:
    """In bytes, with each shared page counted once."""
    process = Path(f"/proc/{pid}")
    own = re.findall(r"^Pss: +(\d+) kB", (process / "smaps_rollup").read_text(), re.MULTILINE)
    children = " ".join(path.read_text() for path in process.glob("task/*/children")).split()
    return 1024 * int(own[0]) + sum(memory_of_tree(int(child)) for child in children)


def watch_memory(programs: Path, path: Path) -> str:
    train = json.loads(path.read_text())["train"] | {"steps_per_epoch": NETS[path.stem][1] // 4}
    # By the fifth epoch every row has been read. After the last the processes are gone.
    epochs = stoker_epochs(programs, path, train=train, epochs=WATCHED_EPOCHS + 5)
    sizes = [memory_of_tree(pid) for n, (_, pid) in enumerate(epochs, 1) if 5 < n <= WATCHED_EPOCHS]
    first, last = (statistics.median(part) / 2**20 for part in (sizes[:5], sizes[-5:]))
    return f"{first:.1f} MiB in epochs 6 to 10, {last:.1f} MiB up to epoch {WATCHED_EPOCHS}"


def keras_rate(path: Path, use_xla: bool) -> float:
    """Runs in a process of its own, whose environment names the back end."""
    import keras

    job = json.loads(path.read_text())
    model = keras.saving.load_model(path.with_suffix("") / "model.keras", compile=False)
    model.compile("adam", [job["loss"]] * len(job["targets"]), jit_compile=use_xla)
    with h5py.File(path.with_suffix(".h5")) as file:
        x, y = ([file[name][:] for name in job[key]] for key in ("inputs", "targets"))
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(
        x if len(x) > 1 else x[0],
        y if len(y) > 1 else y[0],
        batch_size=job["train"]["batch_size"],
        epochs=1 + TIMED_EPOCHS,
        shuffle=False,
        callbacks=[clock],
        verbose=0,
    )
    return len(y[0]) / float(np.median(np.diff(ends)))


def keras_rates(paths: list[Path], backend: str, use_xla: bool) -> list[float]:
    command = [sys.executable, __file__, "--keras", *map(str, paths), *["--xla"] * use_xla]
    settings = {"KERAS_BACKEND": backend, "CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "2"}
    output = subprocess.check_output(command, env=os.environ | settings, text=True)
    return [float(word) for word in output.split()]


def compare(programs: Path, paths: list[Path], runs: list[tuple[str, str, bool]]) -> None:
    ours = []
    for path in paths:
        rates = [rate for rate, _ in stoker_epochs(programs, path, epochs=1 + TIMED_EPOCHS)]
        ours.append(statistics.median(rates[1:]))
    print(f"{'samples/s':18}" + "".join(f"{path.stem:>24}" for path in paths))
    print(f"{'Stoker':18}" + "".join(f"{rate:24,.0f}" for rate in ours), flush=True)
    theirs = []
    for name, backend, use_xla in runs:
        theirs.append(keras_rates(paths, backend, use_xla))
        print(f"{name:18}" + "".join(f"{rate:24,.0f}" for rate in theirs[-1]), flush=True)
    if theirs:
        ratios = np.array(ours) / np.max(theirs, axis=0)
        print(f"{'Stoker / fastest':18}" + "".join(f"{ratio:24.2f}" for ratio in ratios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=list(NETS), help=", ".join(NETS))
    parser.add_argument("--programs", type=Path, default=Path("build/release/bin"))
    parser.add_argument("--backends", nargs="*", default=["tensorflow", "jax", "torch"])
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--keras", nargs="+", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--xla", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.keras:
        print(*(keras_rate(path, arguments.xla) for path in arguments.keras))
        return
    if unknown := set(arguments.nets) - set(NETS):
        parser.error(f"no net is named {unknown.pop()}; there are {', '.join(NETS)}")

    installed = [name for name in arguments.backends if importlib.util.find_spec(name)]
    for name in sorted(set(arguments.backends) - set(installed)):
        print(f"{name} is not installed, and is left out")
    with tempfile.TemporaryDirectory() as directory:
        paths = [write_job(net, Path(directory)) for net in arguments.nets]
        if arguments.only != "memory":
            compare(arguments.programs, paths, [run for run in KERAS_RUNS if run[1] in installed])
        for path in paths if arguments.only != "speed" else []:
            print(f"{path.stem}: {watch_memory(arguments.programs, path)}", flush=True)


if __name__ == "__main__":
    main()
