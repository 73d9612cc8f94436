"""Runs gpu-check's steps, in the folder that assemble.py fills. It needs only NumPy."""

import os
import shutil
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from . import conformance, jobs, parity, ranks, request, speed
from .evidence import Evidence
from .runner import Runner
from .trial import KIT, Unavailable, kill_all

# Each gives its tests by name. A test may return a line for the summary.
TESTS = {
    "conformance": conformance.tests,
    "job": jobs.short_jobs,
    "examples": jobs.examples,
    "parity": parity.tests,
    "resume": jobs.resumptions,
    "ranks": ranks.tests,
    "torch": speed.torch_uploads,
    "sanitizer": conformance.sanitized_tests,
    "speed": speed.tests,
}
TIMED_STEPS = ("examples", "speed")  # their tests run one at a time
PLACES = {
    "gpu": "the GPU",
    "cpu": "the CPU; nothing ran on a GPU",
    "stand-in": "the stand-in; nothing ran on a GPU",
}


def run_tests(runner, step, tests, deadline):
    lanes = 1 if step in TIMED_STEPS else min(8, len(os.sched_getaffinity(0)))
    return runner.run_tests(step, tests, lanes, deadline)


def run_step(runner, step, deadline):
    """Returns its tests' results."""
    tests = {}
    listing = runner.attempt(step, lambda trial: tests.update(TESTS[step](trial)), deadline)
    return run_tests(runner, step, tests, deadline) if tests else [listing]


def finish_step(runner, step, deadline):
    """Tries again the tests that had too little time."""
    names = [name for name in runner.unfinished if name.startswith(f"{step}/")]
    return run_tests(runner, step, {n.split("/")[1]: runner.unfinished[n] for n in names}, deadline)


def run_steps(runner, steps, seconds):
    """True if nothing failed."""
    start, say = time.monotonic(), runner.evidence.say
    if runner.target == "gpu":
        if runner.attempt("machine", describe_machine, start + 60)["verdict"] == "FAILED":
            return False
        runner.attempt("warm-up", conformance.warm_up, start + 90)
    results = {}

    def go_through(steps, run, title):
        for number, step in enumerate(steps):
            now = time.monotonic()
            share = request.SHARES[step] / sum(request.SHARES[later] for later in steps[number:])
            say(step + title)
            own = run(runner, step, now + share * (start + seconds - now))
            results.update((result["test"], result) for result in own)
            if step == "speed":
                say(speed.table(results))
            say(f"  {tally(own)}, in {time.monotonic() - now:.0f} s")

    go_through(steps, run_step, "")
    short_of_time = {name.split("/")[0] for name in runner.unfinished if "/" in name}
    go_through([step for step in steps if step in short_of_time], finish_step, ", again")
    say(f"In {time.monotonic() - start:.0f} s on {PLACES[runner.target]}.")
    say(f"The evidence is in {runner.evidence.folder}.\n{tally(results.values())}")
    return all(result["verdict"] != "FAILED" for result in results.values())


def tally(results):
    verdicts = Counter(result["verdict"] for result in results)
    return (
        f"{verdicts['passed']} passed, {verdicts['FAILED']} failed, {verdicts['skipped']} skipped"
    )


def describe_machine(trial):
    trial.run(sys.executable, "-B", "-m", f"{__package__}.request")
    if not shutil.which("nvidia-smi"):
        raise Unavailable("there is no nvidia-smi")
    return trial.run(
        "nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"
    ).strip()


def end(number, _frame):
    kill_all()
    os._exit(128 + number)


def main():
    asked = request.parse()
    if (asked.target == "stand-in") != (KIT / "lib/libcuda.so.1").exists():
        sys.exit("gpu-check: --stand-in goes with a folder that holds the stand-in, and only that.")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, end)
    os.environ.pop("STOKER_SOCKET", None)
    # Where the trainer looks for the cuDNN and cuBLAS that came with this Python's PyTorch.
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    runner = Runner(asked.target, Evidence(asked.log or KIT / "log"))
    return 0 if run_steps(runner, asked.steps, asked.seconds) else 1


if __name__ == "__main__":
    sys.exit(main())
