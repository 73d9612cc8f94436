"""The conformance suite, a process for each test, as a bad address spoils all that follow."""

import functools
import json
import os
import shutil

from .trial import KIT, Failure, Unavailable, with_our_libraries

PROGRAM = KIT / "bin/trainer_tests"
STAND_IN_MODES = ("late", "eager", "bare")
# Those with shared memory and barriers. A search for races in cuDNN's kernels is slow.
OUR_KERNELS = ["--kernel-name", "kns=interpret", "--kernel-name", "kns=transpose_tiles"]
SANITIZERS = {"memcheck": [], "racecheck": OUR_KERNELS, "synccheck": OUR_KERNELS}
# Thousands of tiny steps, which show a sanitizer nothing that the other tests don't.
TOO_SLOW_TO_SANITIZE = "NetworkGradients"


def names_of_tests(trial):
    path = trial.work / "list.json"
    flags = [
        f"--gtest_filter=*/{trial.device}",
        "--gtest_list_tests",
        f"--gtest_output=json:{path}",
    ]
    trial.run(PROGRAM, *flags, **with_our_libraries())
    suites = json.loads(path.read_text())["testsuites"]
    return [f"{suite['name']}.{test['name']}" for suite in suites for test in suite["testsuite"]]


def short(name):
    return name.split(".")[1].split("/")[0]


def run_tests(pattern, trial, under=(), **environment):
    path = trial.work / "results.json"
    command = [*under, PROGRAM, f"--gtest_filter={pattern}", f"--gtest_output=json:{path}"]
    trial.run(*command, STOKER_REQUIRE_GPU="1", **with_our_libraries(), **environment)
    tests = [t for suite in json.loads(path.read_text())["testsuites"] for t in suite["testsuite"]]
    if not tests or any(test["result"] != "COMPLETED" for test in tests):
        raise Failure("tests were skipped")


def warm_up(trial):
    """Brings NVIDIA's libraries from the disk, on no step's time."""
    run_tests("*.ConvolvesForwardAndBackward/cuda:*.MultipliesMatrices*/cuda", trial)


def modes_of(trial):
    """By what each adds to a test's name, its environment."""
    if trial.target != "stand-in":
        return {"": {}}
    return {f"-{mode}": {"STAND_IN_MODE": mode} for mode in STAND_IN_MODES}


def tests(trial):
    return {
        short(name) + mode: functools.partial(run_tests, name, **environment)
        for name in names_of_tests(trial)
        for mode, environment in modes_of(trial).items()
    }


def sanitize(program, tool, names, trial):
    under = [program, "--tool", tool, "--error-exitcode", "86", *SANITIZERS[tool]]
    under += ["--report-api-errors", "no"]  # cuDNN tries calls that may fail
    try:
        run_tests(":".join(names), trial, under)
    except Failure:
        if any("Device not supported" in line for line in trial.lines):
            raise Unavailable("compute-sanitizer doesn't support this device") from None
        raise


def sanitized_tests(trial):
    program = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if program is None:
        raise Unavailable("there is no compute-sanitizer on PATH")
    names = [name for name in names_of_tests(trial) if TOO_SLOW_TO_SANITIZE not in name]
    groups = {(tool, tool): names for tool in SANITIZERS if tool != "memcheck"}
    groups |= {("memcheck", f"memcheck-{short(name)}"): [name] for name in names}
    return {
        title: functools.partial(sanitize, program, tool, group)
        for (tool, title), group in groups.items()
    }
