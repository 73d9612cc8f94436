"""The steps of scripts/gpu-check. It runs in the folder that assemble.py fills, with only NumPy."""

import importlib.util
import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import plain_hdf5

HERE = Path(__file__).resolve().parent
PATIENCE = 1800  # seconds, for one program
# As in the tests on the CPU.
RELATIVE_TOLERANCE = 1e-4
ABSOLUTE_TOLERANCES = {"history": 1e-6, "variables": 2e-5, "predictions": 2e-5}


class Failure(Exception):
    pass


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    if result.returncode != 0:
        tail = (result.stdout + result.stderr).strip().splitlines()[-30:]
        raise Failure("\n".join([f"{Path(command[0]).name} ended with {result.returncode}", *tail]))
    return result.stdout


def stoker(*arguments):
    return json.loads(run(HERE / "bin/stoker", *arguments, "--json"))


def copy_job(source, work, device, **keys):
    folder = shutil.copytree(source, work / source.name)
    job = json.loads((folder / "job.json").read_text()) | {"device": device, "output": "out"}
    (folder / "job.json").write_text(json.dumps(job | keys))
    return folder


def train(folder, device):
    report = stoker("train", folder / "job.json")
    if not report["device"].startswith(device):
        raise Failure(f"it ran on {report['device']}")
    return report


def conformance(device, work):
    path = work / "conformance.json"
    command = [HERE / "bin/trainer_tests", f"--gtest_filter=*/{device}"]
    options = {"env": os.environ | {"STOKER_REQUIRE_GPU": "1"}}
    run(*command, "--gtest_brief=1", f"--gtest_output=json:{path}", **options)
    tests = [t for suite in json.loads(path.read_text())["testsuites"] for t in suite["testsuite"]]
    if not tests or any(test["result"] != "COMPLETED" for test in tests):
        raise Failure("tests were skipped")
    return f"{len(tests)} tests"


def run_case(source, device, work):
    folder = copy_job(source, work, device, threads=1)
    history = train(folder, device)["history"]
    stoker("predict", folder / "job.json", "--on", folder / "test.h5", "-o", folder / "said.h5")
    with zipfile.ZipFile(folder / "out/model.keras") as archive:
        archive.extract("model.weights.h5", folder)
    return folder, history


def compare_case(folder, history):
    """The largest difference from Keras, as a share of the tolerance, and where it is."""
    errors = []
    with (
        plain_hdf5.File(folder / "model.weights.h5") as variables,
        plain_hdf5.File(folder / "said.h5") as predictions,
        np.load(folder / "expected.npz") as expected,
    ):
        results = {"history": history, "variables": variables, "predictions": predictions}
        for key, theirs in expected.items():
            kind, name = key.split(":", 1)
            ours = np.asarray(results[kind][name], "float64")
            if ours.shape != theirs.shape:
                raise Failure(f"{key} has the shape {ours.shape}, and in Keras {theirs.shape}")
            tolerance = ABSOLUTE_TOLERANCES[kind] + RELATIVE_TOLERANCE * np.abs(theirs)
            errors.append((np.nan_to_num(np.abs(ours - theirs) / tolerance, nan=np.inf).max(), key))
    return max(errors)


def parity(device, work):
    cases = sorted((HERE / "cases").iterdir())
    worst, failures = 0, []
    # Most of a case's time goes into starting CUDA.
    with ThreadPoolExecutor(max(1, min(8, len(os.sched_getaffinity(0)) // 2))) as pool:
        runs = [pool.submit(run_case, case, device, work) for case in cases]
        for case, result in zip(cases, runs, strict=True):
            try:
                share, where = compare_case(*result.result())
                if share > 1:
                    raise Failure(f"{where} is off by {share:.3g} times the tolerance")
                worst = max(worst, share)
            except Failure as failure:
                failures.append(f"{case.name}: {failure}")
    if failures:
        raise Failure("\n".join([f"{len(failures)} of {len(cases)} cases", *failures]))
    return f"{len(cases)} cases agree with Keras; the worst uses {worst:.0%} of the tolerance"


def torch(device, _work):
    _ours, _, outer = os.environ["LD_LIBRARY_PATH"].partition(":")
    libraries = [HERE / "lib" / name for name in (HERE / "python/needs").read_text().split()]
    data = HERE / "examples/fashion_mnist/train.h5"
    environment = os.environ | {"LD_LIBRARY_PATH": outer}
    command = [sys.executable, "-B", HERE / "torch_step.py", device, data, *libraries]
    return run(*command, env=environment).strip()


def make_five_inputs(folder):
    """Its noise would not fit in the pack, so the example's own script makes it here."""
    with (
        mock.patch.dict(sys.modules, h5py=plain_hdf5),
        mock.patch.object(sys, "argv", ["make_data.py"]),
        redirect_stdout(None),
    ):
        runpy.run_path(str(folder / "make_data.py"), run_name="__main__")


def examples(device, work):
    lines = ["both have learnt"]
    for name, score, least, most in (
        ("fashion_mnist", "val_accuracy", 0.84, 1),
        ("five_inputs", "val_main_loss", 0, 0.05),
    ):
        folder = copy_job(HERE / "examples" / name, work, device)
        if name == "five_inputs":
            make_five_inputs(folder)
        report = train(folder, device)
        shutil.rmtree(folder)
        value, pace = report["history"][score][-1], report["last_epoch"]
        if not least <= value <= most:
            raise Failure(f"{name} ended with {score} {value:.4f}, not from {least} to {most}")
        lines.append(
            f"{name}: {score} {value:.4f}; in the last epoch {1000 * pace['step_seconds']:.2f} ms "
            f"a step, and {pace['waiting_share']:.1%} of the time waiting for data"
        )
    return "\n".join(lines)


def find_nvidia_libraries():
    """Often the only cuDNN and cuBLAS are those that pip installed for PyTorch."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations if spec else []
    patterns = ("*/lib/libcudnn.so.*", "*/lib/libcublas.so.*")
    found = [p.parent for root in roots for pattern in patterns for p in Path(root).glob(pattern)]
    folders = [os.environ["LD_LIBRARY_PATH"], *map(str, dict.fromkeys(found))]
    os.environ["LD_LIBRARY_PATH"] = ":".join(folders)


def main(words):
    device = "cpu" if "--cpu" in words else "cuda"
    steps = [conformance, parity, torch, examples]
    steps = [step for step in steps if step.__name__ in words] or steps
    find_nvidia_libraries()
    os.environ.pop("STOKER_SOCKET", None)
    failed = []
    for step in steps:
        print(f"{step.__name__:12}", end="", flush=True)
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="gpu-check-") as work:
            os.environ["STOKER_CACHE"] = f"{work}/cache"
            try:
                verdict, text = "ok", step(device, Path(work))
            except (Failure, OSError, subprocess.TimeoutExpired) as failure:
                verdict, text = "FAILED", str(failure)
                failed.append(step.__name__)
        print(f"{verdict} ({time.monotonic() - start:.0f} s): " + text.replace("\n", "\n    "))
    where = "the GPU" if device == "cuda" else "the CPU; nothing ran on a GPU"
    print(f"{len(steps) - len(failed)} of {len(steps)} steps passed on {where}")
    return 1 if failed else 0


sys.exit(main(sys.argv[1:]))
