"""Fills a folder with all that check.py needs: programs, libraries, Keras's results and data."""

import argparse
import hashlib
import importlib.metadata
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np

ROOT = Path(__file__).resolve().parents[2]
CASES = ROOT / "tests/integration/trainer/parity_cases.py"
PROGRAMS = ("stoker", "stokerd", "stoker-worker", "stoker-trainer", "trainer_tests")
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
MOST_BYTES = 60_000_000
# Every machine has the first, which must match each other. The others are the driver's, or too big.
LEFT_OUT = re.compile(
    r"lib(c|m|mvec|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so|libcu(blas|dnn|da)|libnv"
)


def libraries_of(path):
    listing = subprocess.check_output(["ldd", path], text=True)
    found = re.findall(r"^\s*(\S+) => (/.+) \(", listing, re.MULTILINE)
    return {name: source for name, source in found if not LEFT_OUT.match(name)}


def add_programs(build, kit):
    binaries = {build / "bin" / name: kit / "bin" / name for name in PROGRAMS}
    if (module := build / "lib/stoker/cuda.so").exists():
        binaries[module] = kit / "lib/stoker/cuda.so"
    extension = build / "portable/_native.abi3.so"
    binaries[extension] = kit / "python/stoker" / extension.name
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "python/stoker", kit / "python/stoker", ignore=ignored)
    (kit / "python/stoker/bin").symlink_to("../../bin")
    (kit / "python/needs").write_text("\n".join(reversed(libraries_of(extension))))
    (kit / "lib").mkdir()
    for source, target in binaries.items():
        target.parent.mkdir(exist_ok=True)
        subprocess.run(["strip", "--strip-unneeded", "-o", target, source], check=True)
        for name, library in libraries_of(source).items():
            shutil.copyfile(library, kit / "lib" / name)
    shutil.copy(ROOT / "scripts/gpu-check", kit)
    for name in ("check.py", "has_gpu.py", "plain_hdf5.py", "torch_step.py"):
        shutil.copy(Path(__file__).with_name(name), kit)


def add_python_back_ends(folder):
    """The part of nanobind that differs between versions of Python."""
    with tempfile.TemporaryDirectory() as wheels:
        for version in PYTHONS:
            command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            command += ["--only-binary=:all:", "--python-version", version, "--dest", wheels]
            subprocess.run([*command, "nanobind-backend"], check=True)
        for wheel in Path(wheels).iterdir():
            shutil.unpack_archive(wheel, folder, "zip")


def variables_of(model):
    """By their paths in Keras's own weight file."""
    variables = {}

    def add(path, item):
        if isinstance(item, h5py.Dataset) and path.startswith(("layers/", "optimizer/")):
            variables[path] = item[()]

    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model.keras")
        with zipfile.ZipFile(Path(folder) / "model.keras") as archive:
            content = io.BytesIO(archive.read("model.weights.h5"))
    with h5py.File(content) as file:
        file.visititems(add)
    return variables


def write_cases(folder):
    os.environ |= {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    sys.path.insert(0, str(CASES.parent))
    keras, cases = map(importlib.import_module, ("keras", CASES.stem))
    print(f"Training {len(cases.CASES)} cases in Keras, for their expected values.", flush=True)
    for name, make in cases.CASES.items():
        keras.utils.set_random_seed(0)
        case = make(np.random.default_rng(0))
        (folder / name).mkdir(parents=True)
        (folder / name / "job.json").write_text(json.dumps(case.write_files(folder / name)))
        results = {"history": case.fit_in_keras()}
        results["variables"] = variables_of(case.model)
        results["predictions"] = case.predictions_of(case.model)
        flat = {f"{kind}:{key}": x for kind, group in results.items() for key, x in group.items()}
        np.savez(folder / name / "expected.npz", **flat)


def add_cases(cache, kit):
    """Keras takes minutes, so its results are kept until it or the cases change."""
    recipe = CASES.read_bytes() + Path(__file__).read_bytes()
    version = importlib.metadata.version("keras")
    folder = cache / f"{version}-{hashlib.sha256(recipe).hexdigest()[:16]}"
    if not folder.exists():
        shutil.rmtree(cache, ignore_errors=True)
        write_cases(cache / "partial")
        (cache / "partial").rename(folder)
    shutil.copytree(folder, kit / "cases")


def add_examples(kit):
    for name in ("fashion_mnist", "five_inputs"):
        ignored = shutil.ignore_patterns("*.h5", "runs", "__pycache__")
        shutil.copytree(ROOT / "examples" / name, kit / "examples" / name, ignore=ignored)
    maker = kit / "examples/fashion_mnist/make_data.py"
    subprocess.run([sys.executable, maker], check=True, stdout=subprocess.DEVNULL)


def pack(kit, path):
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder) / path.name
        command = ["tar", "--create", "--use-compress-program=xz -T0", "--owner=0", "--group=0"]
        subprocess.run([*command, "--file", partial, "-C", kit.parent, kit.name], check=True)
        size = partial.stat().st_size
        if size >= MOST_BYTES:
            sys.exit(f"gpu-check: the pack would take {size / 1e6:.1f} MB. Build with less.")
        partial.rename(path)
    print(f"{path}: {size / 1e6:.1f} MB. There, run: tar xf {path.name} && {kit.name}/gpu-check")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("kit", type=Path, help="is replaced")
    parser.add_argument("--pack", type=Path)
    arguments = parser.parse_args()
    kit = arguments.kit
    shutil.rmtree(kit, ignore_errors=True)
    add_programs(arguments.build, kit)
    add_python_back_ends(kit / "python")
    add_cases(arguments.build / "parity-cases", kit)
    add_examples(kit)
    if arguments.pack:
        pack(kit, arguments.pack)


if __name__ == "__main__":
    main()
