"""Times a training step on the CPU, in Stoker and in each Keras back end.

    python -m bench.training_step [NET ...]

The nets are the examples' four and three large ones. Both get the same random data and all the
cores that this script may use. Stoker reads an HDF5 file as it trains, and Keras has arrays in
memory. A rate is the median of the epochs after the first, and memory is the sum of each process's
peak. Then Stoker trains the examples for many short epochs, while its memory is watched.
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
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bench.large_nets import LARGE_NETS

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
# Each net's job, and the steps that make an epoch of about half a second.
NETS = {
    "five_inputs": ("five_inputs/job.json", 60),
    "fashion_mnist": ("fashion_mnist/job.json", 80),
    "fashion_mnist_accurate": ("fashion_mnist/accurate.json", 20),
    "forecasting": ("forecasting/job.json", 60),
}
# A name, the back end, and whether XLA compiles the step. PyTorch runs eagerly.
KERAS_RUNS = {
    "tensorflow": ("TensorFlow", "tensorflow", False),
    "xla": ("TensorFlow, XLA", "tensorflow", True),
    "jax": ("JAX", "jax", True),
    "torch": ("PyTorch", "torch", False),
}
LARGE_STEPS = 2
TIMED_EPOCHS = 3
WATCHED_EPOCHS = 40


@dataclass
class Measured:
    samples_per_second: float
    peak_bytes: int


def example_job(name: str) -> dict[str, Any]:
    job: dict[str, Any] = json.loads((EXAMPLES / name).read_text())
    if isinstance(job["model"], str):
        job["model"] = json.loads((EXAMPLES / name).with_name(job["model"]).read_text())
    return job


def large_job(net: str) -> dict[str, Any]:
    return {
        "model": json.loads(LARGE_NETS[net].make().to_json()),
        "train": {"batch_size": LARGE_NETS[net].batch_size},
        "targets": ["y"],
        "loss": LARGE_NETS[net].loss,
    }


def write_job(net: str, directory: Path) -> Path:
    """The net's model, loss and batch size, with Adam, over random float32 data."""
    if net in NETS:
        example, steps, target_shape = example_job(NETS[net][0]), NETS[net][1], [1]
    else:
        example, steps, target_shape = large_job(net), LARGE_STEPS, [*LARGE_NETS[net].target_shape]
    model = example["model"]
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
        file["y"] = random.integers(0, 2, (steps * batch_size, *target_shape)).astype(np.float32)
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
            if found := re.match(r"epoch \d+/\d+ +\S+ +([\d,.]+) samples/s", line):
                yield float(found[1].replace(",", "")), process.pid
    if process.returncode != 0:
        sys.exit(f"stoker train failed on {path.stem}")


def memory_of_tree(pid: int, file: str = "smaps_rollup", key: str = "Pss") -> int:
    """In bytes. Unless told, that of the moment, with each shared page counted once."""
    process = Path(f"/proc/{pid}")
    own = re.findall(rf"^{key}:\s+(\d+) kB", (process / file).read_text(), re.MULTILINE)
    children = " ".join(path.read_text() for path in process.glob("task/*/children")).split()
    return 1024 * int(own[0]) + sum(memory_of_tree(int(child), file, key) for child in children)


def peak_of_tree(pid: int) -> int:
    return memory_of_tree(pid, "status", "VmHWM")


def measure_stoker(programs: Path, path: Path, **changes: Any) -> Measured:
    rates, peak = [], 0
    for rate, pid in stoker_epochs(programs, path, epochs=1 + TIMED_EPOCHS, **changes):
        rates.append(rate)
        if len(rates) == TIMED_EPOCHS:  # it has saved twice, and has an epoch to go
            peak = peak_of_tree(pid)
    return Measured(statistics.median(rates[1:]), peak)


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


def measure_keras(path: Path, backend: str, use_xla: bool, seconds: float) -> Measured | None:
    """None if Keras fails, or is not done in time."""
    command = [sys.executable, "-m", "bench.training_step", "--keras", str(path)]
    command += ["--xla"] * use_xla
    settings = {"KERAS_BACKEND": backend, "CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "2"}
    try:
        output = subprocess.check_output(command, env=os.environ | settings, timeout=seconds)
    except subprocess.SubprocessError as error:
        print(f"{path.stem} on {backend}: {type(error).__name__}", file=sys.stderr)
        return None
    rate, peak = output.split()
    return Measured(float(rate), int(peak))


def has_bfloat16() -> bool:
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def compare(programs: Path, path: Path, runs: list[tuple[str, str, bool]], seconds: float) -> None:
    def show(name: str, run: Measured, remark: str = "") -> None:
        figures = f"{run.samples_per_second:12,.2f} samples/s{run.peak_bytes / 2**20:8,.0f} MiB"
        print(f"  {name:18}{figures}  {remark}".rstrip(), flush=True)

    print(path.stem)
    ours = measure_stoker(programs, path)
    show("Stoker", ours)
    if path.stem in LARGE_NETS and has_bfloat16():
        mixed = measure_stoker(programs, path, precision="mixed_bfloat16")
        gain = mixed.samples_per_second / ours.samples_per_second
        show("Stoker, bfloat16", mixed, f"{gain:.2f} times float32")
    for name, backend, use_xla in runs:
        if theirs := measure_keras(path, backend, use_xla, seconds):
            ratio = ours.samples_per_second / theirs.samples_per_second
            show(name, theirs, f"Stoker is {ratio:.2f} times as fast")


def main() -> None:
    names = [*NETS, *LARGE_NETS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--programs", type=Path, default=Path("build/release/bin"))
    parser.add_argument("--backends", nargs="*", choices=KERAS_RUNS, default=list(KERAS_RUNS))
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--seconds", type=float, default=600, help="for each run of Keras")
    parser.add_argument("--keras", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--xla", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.keras:
        print(keras_rate(arguments.keras, arguments.xla), peak_of_tree(os.getpid()))
        return
    if unknown := set(arguments.nets) - set(names):
        parser.error(f"no net is named {unknown.pop()}; there are {', '.join(names)}")

    runs = []
    for name in arguments.backends:
        if importlib.util.find_spec(KERAS_RUNS[name][1]):
            runs.append(KERAS_RUNS[name])
        else:
            print(f"{name} is not installed, and is left out")
    with tempfile.TemporaryDirectory() as directory:
        paths = [write_job(net, Path(directory)) for net in arguments.nets]
        for path in paths if arguments.only != "memory" else []:
            compare(arguments.programs, path, runs, arguments.seconds)
        for path in paths if arguments.only != "speed" else []:
            if path.stem in NETS:
                print(f"{path.stem}: {watch_memory(arguments.programs, path)}", flush=True)


if __name__ == "__main__":
    main()
