"""One test of gpu-check. All that touches the device runs in processes that can be killed."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

KIT = Path(__file__).resolve().parents[1]
FIGURES = "figures: "  # starts a line of JSON, by which a program reports even if it then fails

_running = set()


class Failure(Exception):
    pass


class OutOfTime(Failure):
    pass


class Unavailable(Exception):
    """The machine lacks a tool that the check can do without."""


def with_our_libraries():
    """Only for Stoker's programs: the pack's libraries must not take the place of PyTorch's."""
    folders = [str(KIT / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    return {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}


def kill(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):  # a driver may never let it go
        process.wait(2)


def kill_all():
    for process in list(_running):
        kill(process)


class Trial:
    def __init__(self, name, target, work, deadline, evidence):
        self.name, self.target, self.work, self.deadline = name, target, work, deadline
        self.device = "cpu" if target == "cpu" else "cuda"
        self.environment = {"STOKER_CACHE": str(work / "cache")}
        self.figures = {}
        self.lines = []
        self._evidence = evidence

    def run(self, *command, kill_when=None, **environment):
        """Returns its standard output."""
        command = list(map(str, command))
        self._evidence.output(self.name, "$ " + shlex.join(command))
        process = subprocess.Popen(
            command,
            env=os.environ | self.environment | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        _running.add(process)
        output = []
        readers = [self._read(process.stdout, output), self._read(process.stderr, [])]
        try:
            while process.poll() is None and not (kill_when and kill_when()):
                if time.monotonic() > self.deadline:
                    raise OutOfTime(
                        f"{Path(command[0]).name} was still running when its time ran out"
                    )
                time.sleep(0.005)
        finally:
            kill(process)
            _running.discard(process)
            for reader in readers:
                reader.join(2)  # a child of its own may hold the pipe
        if process.returncode != (-signal.SIGKILL if kill_when else 0):
            raise Failure(f"{Path(command[0]).name} ended with {process.returncode}")
        return "".join(output)

    def stoker(self, *arguments, **options):
        """Returns the report."""
        output = self.run(
            KIT / "bin/stoker", *arguments, "--json", **options, **with_our_libraries()
        )
        return output and json.loads(output)

    def copy_job(self, source, **keys):
        """Returns the job's file, which `keys` have changed."""
        folder = self.work / f"job-{len(list(self.work.glob('job-*')))}"
        shutil.copytree(source, folder, copy_function=os.symlink, ignore=lambda *_: ["job.json"])
        job = json.loads((source / "job.json").read_text())
        job |= {"device": self.device, "output": "out"}
        for key, value in keys.items():
            job[key] = job[key] | value if isinstance(job.get(key), dict) else value
        (folder / "job.json").write_text(json.dumps(job))
        return folder / "job.json"

    def train(self, job, *flags):
        report = self.stoker("train", job, *flags)
        if not report["device"].startswith(json.loads(job.read_text())["device"]):
            raise Failure(f"it ran on {report['device']}")
        if any("captured step" in warning for warning in report["warnings"]):
            raise Failure("a captured step differs from a plain one")
        return report

    def _read(self, pipe, kept):
        def follow():
            with pipe:
                for line in pipe:
                    kept.append(line)
                    self.lines.append(line.rstrip())
                    self._evidence.output(self.name, line.rstrip())
                    if line.startswith(FIGURES):
                        self.figures |= json.loads(line.removeprefix(FIGURES))

        reader = threading.Thread(target=follow, daemon=True)
        reader.start()
        return reader


def report_figures(**figures):
    print(FIGURES + json.dumps(figures), flush=True)
