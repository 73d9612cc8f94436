"""Fills a folder with all that check.py needs: programs, libraries, Keras's results and data."""

import argparse
import hashlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .expected import folders_of_cases

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ("stoker", "stokerd", "stoker-worker", "stoker-trainer", "trainer_tests")
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
MOST_BYTES = 60_000_000
# Every machine has the first, which must match each other. The others are the driver's, or too big.
LEFT_OUT = re.compile(
    r"lib(c|m|mvec|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so|libcu(blas|dnn|da)|libnv"
)
LITTER = shutil.ignore_patterns("__pycache__", "*.h5", "runs")


def libraries_of(path):
    listing = subprocess.check_output(["ldd", path], text=True)
    found = re.findall(r"^\s*(\S+) => (/.+) \(", listing, re.MULTILINE)
    return {name: source for name, source in found if not LEFT_OUT.match(name)}


def in_order_of_loading(libraries):
    """Their names and those of all that they need, each after its own needs."""
    for path in libraries.values():
        libraries = libraries | libraries_of(path)
    return sorted(libraries, key=lambda name: (len(libraries_of(libraries[name])), name))


def add_binary(source, kit, place):
    (kit / place).parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["strip", "--strip-unneeded", "-o", kit / place, source], check=True)
    (kit / "lib").mkdir(exist_ok=True)
    for name, library in libraries_of(source).items():
        if not (kit / "lib" / name).exists():
            shutil.copyfile(library, kit / "lib" / name)


def add_programs(build, kit):
    for name in PROGRAMS:
        add_binary(build / "bin" / name, kit, f"bin/{name}")
    libraries = libraries_of(build / "bin/stoker-worker")
    hdf5 = next(name for name in libraries if "hdf5" in name and "_hl" not in name)
    (kit / "lib/hdf5_needs").write_text("\n".join(in_order_of_loading({hdf5: libraries[hdf5]})))
    shutil.copy(ROOT / "scripts/gpu-check", kit)
    shutil.copytree(Path(__file__).parent, kit / "checks", ignore=LITTER)


def add_stand_in(build, kit, module="stand_in_cuda.so"):
    """The trainer takes it for the CUDA back end, and for a driver if kit/lib is on its path."""
    add_binary(build / "stand-in" / module, kit, "lib/stoker/cuda.so")
    add_binary(build / "stand-in/libcuda.so.1", kit, "lib/libcuda.so.1")


def add_python_package(build, kit):
    extension = build / "portable/_native.abi3.so"
    shutil.copytree(ROOT / "python/stoker", kit / "python/stoker", ignore=LITTER)
    add_binary(extension, kit, f"python/stoker/{extension.name}")
    (kit / "python/stoker/bin").symlink_to("../../bin")
    (kit / "python/needs").write_text("\n".join(in_order_of_loading(libraries_of(extension))))
    # The part of nanobind that differs between versions of Python.
    with tempfile.TemporaryDirectory() as wheels:
        for version in PYTHONS:
            command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            command += ["--only-binary=:all:", "--python-version", version, "--dest", wheels]
            subprocess.run([*command, "nanobind-backend"], check=True)
        for wheel in sorted(Path(wheels).iterdir()):
            shutil.unpack_archive(wheel, kit / "python", "zip")


def add_data(build, kit):
    for folder in folders_of_cases(build):
        shutil.copytree(folder, kit / "cases" / folder.name)
    for name in ("fashion_mnist", "five_inputs"):
        shutil.copytree(ROOT / "examples" / name, kit / "examples" / name, ignore=LITTER)
    maker = kit / "examples/fashion_mnist/make_data.py"
    subprocess.run([sys.executable, maker], check=True, stdout=subprocess.DEVNULL)


def digests_of(kit):
    files = (path for path in sorted(kit.rglob("*")) if path.is_file())
    return {
        str(path.relative_to(kit.parent)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in files
    }


def archive(kit, members, path):
    """Returns its size, in words."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder) / path.name
        command = ["tar", "--create", "--use-compress-program=xz -T0", "--owner=0", "--group=0"]
        subprocess.run([*command, "--file", partial, "-C", kit.parent, *members], check=True)
        size = partial.stat().st_size
        if size >= MOST_BYTES:
            sys.exit(f"gpu-check: the pack would take {size / 1e6:.1f} MB. Build with less.")
        partial.rename(path)
    return f"{path}: {size / 1e6:.1f} MB"


def pack(kit, path):
    said = archive(kit, [kit.name], path)
    kit.with_suffix(".packed").write_text(json.dumps(digests_of(kit)))
    print(f"{said}. There, run: tar xf {path.name} && {kit.name}/gpu-check")


def pack_mend(kit, path):
    """All that differs from the last whole pack, so the latest mend is the only one needed."""
    if not kit.with_suffix(".packed").exists():
        sys.exit("gpu-check: nothing has been packed here. Use --pack first.")
    packed = json.loads(kit.with_suffix(".packed").read_text())
    changed = [name for name, digest in digests_of(kit).items() if packed.get(name) != digest]
    if not changed:
        sys.exit("gpu-check: nothing has changed since the last pack.")
    print(f"{archive(kit, changed, path)}. Unpack it over the pack. It has: {' '.join(changed)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("kit", type=Path, help="is replaced")
    parser.add_argument("target", choices=["gpu", "cpu", "stand-in"])
    parser.add_argument("--pack", type=Path)
    parser.add_argument("--mend", type=Path)
    arguments = parser.parse_args()
    build, kit = arguments.build, arguments.kit
    shutil.rmtree(kit, ignore_errors=True)
    add_programs(build, kit)
    if arguments.target == "stand-in":
        add_stand_in(build, kit)
    else:
        add_python_package(build, kit)
    if arguments.target == "gpu":
        add_binary(build / "lib/stoker/cuda.so", kit, "lib/stoker/cuda.so")
    add_data(build, kit)
    if arguments.pack:
        pack(kit, arguments.pack)
    if arguments.mend:
        pack_mend(kit, arguments.mend)


if __name__ == "__main__":
    main()
