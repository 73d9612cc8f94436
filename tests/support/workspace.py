"""Runs `stoker train` as a user does."""

import json
import os
import subprocess
from pathlib import Path

import h5py

ROOT = Path(__file__).resolve().parents[2]
STOKER = Path(os.environ.get("STOKER_BIN", ROOT / "build/release/bin")).resolve() / "stoker"


class Workspace:
    """A directory with data, a job and its output."""

    def __init__(self, path):
        self.path = path
        self.output = path / "out"
        self.program = STOKER

    def write_data(self, name, **datasets):
        with h5py.File(self.path / name, "w") as file:
            for key, values in datasets.items():
                file[key] = values

    def command(self, job, *flags, verb="train"):
        (self.path / "job.json").write_text(json.dumps({"output": "out", "device": "cpu"} | job))
        return [self.program, verb, self.path / "job.json", *flags]

    def run(self, job, *flags, verb="train", **options):
        command = self.command(job, *flags, verb=verb)
        return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)

    def train(self, job, *flags, **options):
        """Returns the report."""
        result = self.run(job, "--json", *flags, **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def evaluate(self, job, *flags, **options):
        return self.train(job, *flags, verb="evaluate", **options)

    def predict(self, job, *flags, **options):
        """Returns the datasets that it wrote."""
        path = self.path / "predicted.h5"
        self.train(job, "-o", path, "--overwrite", *flags, verb="predict", **options)
        with h5py.File(path) as file:
            return {name: dataset[()] for name, dataset in file.items()}

    def failure(self, job, *flags, status, **options):
        """Returns the one line that the failure printed."""
        result = self.run(job, *flags, **options)
        assert result.returncode == status, result.stderr
        (line,) = result.stderr.splitlines()
        assert line.startswith("stoker: ")
        return line

    def history(self):
        return json.loads((self.output / "history.json").read_text())

    def results(self):
        names = ("model.keras", "checkpoint.h5", "history.json")
        return {name: (self.output / name).read_bytes() for name in names}
