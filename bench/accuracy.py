#!/usr/bin/env python3
"""Trains examples to the end, and fails unless they are as good as they should be.

    python bench/accuracy.py fashion_mnist
    python bench/accuracy.py forecasting weather.csv
    python bench/accuracy.py bfloat16

The first must classify 91% of Fashion-MNIST's test images. The second's mean test error over a few
seeds must be within 5% of that of Keras, which draws its own weights and is fed by a Loader with
the job's own streams. examples/forecasting/make_data.py says where weather.csv is from. The third
trains on Fashion-MNIST in both precisions, whose mean accuracies must be within half a point.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
LEAST_ACCURACY = 0.91
MOST_EXCESS_ERROR = 0.05
MOST_ACCURACY_GAP = 0.005
SEEDS = range(3)


def scores_on_test(programs: Path, directory: Path, job: dict[str, Any]) -> dict[str, float]:
    path = directory / "job.json"
    path.write_text(json.dumps(job | {"output": "out"}))
    command = [str(programs / "stoker"), "train", str(path), "--overwrite", "--json"]
    return dict(json.loads(subprocess.check_output(command))["test"])


def check_fashion_mnist(programs: Path, directory: Path) -> bool:
    example = EXAMPLES / "fashion_mnist"
    subprocess.check_call([sys.executable, example / "make_data.py", "--output-dir", directory])
    job = json.loads((example / "accurate.json").read_text())
    accuracy = scores_on_test(programs, directory, job)["accuracy"]
    print(f"test accuracy {accuracy:.4f}, where {LEAST_ACCURACY} is wanted")
    return accuracy >= LEAST_ACCURACY


def check_bfloat16(programs: Path, directory: Path) -> bool:
    example = EXAMPLES / "fashion_mnist"
    subprocess.check_call([sys.executable, example / "make_data.py", "--output-dir", directory])
    job = json.loads((example / "job.json").read_text())
    job["test"] = job.get("test") or job.pop("validation")
    means = []
    for precision in ("float32", "mixed_bfloat16"):
        runs = [job | {"precision": precision, "seed": seed} for seed in SEEDS]
        each = [scores_on_test(programs, directory, run)["accuracy"] for run in runs]
        means.append(statistics.mean(each))
        print(f"{precision}: mean test accuracy {means[-1]:.4f} of {each}")
    return abs(means[0] - means[1]) <= MOST_ACCURACY_GAP


def keras_test_error(directory: Path, job: dict[str, Any]) -> float:
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import keras

    import stoker

    keras.utils.set_random_seed(job["seed"])
    # The same layers and settings, but none of the weights.
    trained = keras.saving.load_model(directory / "out/model.keras")
    model = keras.models.clone_model(trained)
    model.compile_from_config(trained.get_compile_config())
    fields = (job["inputs"][0], job["targets"][0])
    with (
        stoker.Loader(**job["train"] | {"files": directory / "weather.h5"}) as train,
        train.derive(**job["test"]) as test,
    ):
        model.fit(train.keras(*fields), epochs=job["epochs"], verbose=0)
        return float(model.evaluate(test.keras(*fields), verbose=0))


def check_forecasting(programs: Path, directory: Path, table: Path) -> bool:
    example = EXAMPLES / "forecasting"
    subprocess.check_call(
        [sys.executable, example / "make_data.py", table, directory / "weather.h5"]
    )
    job = json.loads((example / "job.json").read_text())
    ours, theirs = [], []
    for seed in SEEDS:
        job["seed"] = job["train"]["seed"] = seed
        ours.append(scores_on_test(programs, directory, job)["loss"])
        theirs.append(keras_test_error(directory, job))
    resolved = json.loads((directory / "out/resolved_job.json").read_text())
    (degrees,) = resolved["train"]["fields"]["next"]["normalize"]["std"]
    for name, errors in (("Stoker", ours), ("Keras", theirs)):
        each = ", ".join(f"{error * degrees:.3f}" for error in errors)
        print(f"{name}: mean test error {statistics.mean(errors) * degrees:.3f} °F ({each})")
    excess = statistics.mean(ours) / statistics.mean(theirs) - 1
    print(f"Stoker's is {excess:+.1%} from Keras's, where {MOST_EXCESS_ERROR:+.0%} is allowed")
    return excess <= MOST_EXCESS_ERROR


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default=Path("build/release/bin"))
    examples = parser.add_subparsers(dest="example", required=True)
    examples.add_parser("fashion_mnist")
    examples.add_parser("bfloat16")
    examples.add_parser("forecasting").add_argument("table", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.example == "fashion_mnist":
            passed = check_fashion_mnist(arguments.programs, Path(directory))
        elif arguments.example == "bfloat16":
            passed = check_bfloat16(arguments.programs, Path(directory))
        else:
            passed = check_forecasting(arguments.programs, Path(directory), arguments.table)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
