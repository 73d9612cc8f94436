"""Puts libraries and their licences into wheels. scripts/build-wheel runs it in its environment."""

import argparse
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

PREFIX = Path(sys.prefix)
PLATFORM = "manylinux_2_28_x86_64"
# Compiled into the binaries, so no file of the wheel names them.
CONDA_INCLUDED = (
    "cereal",
    "cli11",
    "fmt",
    "libboost-headers",
    "libstdcxx",
    "nlohmann_json",
    "spdlog",
)
PYPI_INCLUDED = ("nanobind", "nvidia-cuda-cccl", "nvidia-cuda-runtime")
PYPI_LIBRARIES = {"libdnnl": "onednn-cpu-gomp"}


def run(*command: str | Path) -> str:
    environment = os.environ | {"AUDITWHEEL_LD_LIBRARY_PATH": str(PREFIX / "lib")}
    return subprocess.check_output(command, text=True, env=environment)


def conda_licences(name: str) -> list[Path]:
    record = json.loads(next(PREFIX.glob(f"conda-meta/{name}-[0-9]*.json")).read_text())
    shared = [PREFIX / file for file in record["files"] if file.startswith("share/licenses/")]
    return [*Path(record["link"]["source"]).glob("info/licenses/**/*"), *shared]


def pypi_licences(name: str) -> list[Path]:
    files = importlib.metadata.files(name) or []
    return [
        Path(file.locate()) for file in files if re.match("licen[cs]e|third.party", file.name, re.I)
    ]


def licences_for(libraries: list[str]) -> dict[str, list[Path]]:
    """By package. `libraries` are names such as "libzstd"."""
    owners = {
        Path(file).name.split(".so")[0]: record["name"]
        for path in PREFIX.glob("conda-meta/*.json")
        for record in [json.loads(path.read_text())]
        for file in record["files"]
        if re.fullmatch(r"lib/[^/]+\.so[.\d]*", file) and not (PREFIX / file).is_symlink()
    }
    from_conda = {owners[library] for library in libraries if library not in PYPI_LIBRARIES}
    licences = {name: conda_licences(name) for name in (*from_conda, *CONDA_INCLUDED)}
    # GCC's packages have only its exception to the GPL.
    licences["libgomp"] += [
        path for path in conda_licences("binutils_impl_linux-64") if path.name == "COPYING3"
    ]
    return licences | {
        name: pypi_licences(name) for name in (*PYPI_LIBRARIES.values(), *PYPI_INCLUDED)
    }


def add_licences(root: Path) -> None:
    folder = next(root.glob("*.dist-info")) / "licenses"
    shutil.move(root / "stoker/lib/stoker/licenses", folder)  # of libhdf5 and its like
    bundled = [re.sub(r"-[0-9a-f]{8}\.so.*", "", path.name) for path in root.glob("stoker.libs/*")]
    for package, paths in licences_for(bundled).items():
        files = [path for path in paths if path.is_file()]
        if not files:
            sys.exit(f"{package} is bundled, but its package has no licence.")
        (folder / package).mkdir(exist_ok=True)
        for file in files:
            name = file.name
            while (folder / package / name).exists():
                name = f"{file.parent.name}-{name}"
            shutil.copy(file, folder / package / name)


def forget_build_folders(root: Path) -> None:
    """Whoever could make such a folder on a user's machine could plant a library there."""
    for path in root.rglob("*"):
        if path.is_file() and (".so" in path.suffixes or path.parent.name == "bin"):
            folders = run("patchelf", "--print-rpath", path).strip().split(":")
            kept = [folder for folder in folders if folder.startswith("$ORIGIN")]
            if not kept:
                run("patchelf", "--remove-rpath", path)
            elif kept != folders:
                run("patchelf", "--force-rpath", "--set-rpath", ":".join(kept), path)


def rename_zlib_ng_versions(root: Path) -> None:
    """auditwheel takes them for versions of the system's zlib that no manylinux has."""
    for pattern in ("libz-ng.so*", "libblosc2.so*"):
        path = next(root.rglob(pattern))
        path.write_bytes(path.read_bytes().replace(b"\0ZLIB_NG_", b"\0ZLIBNG__"))


def repack(wheel: Path, changes: list[Callable[[Path], None]], output: Path) -> None:
    with tempfile.TemporaryDirectory() as unpacked:
        run("wheel", "unpack", "--dest", unpacked, wheel)
        root = next(Path(unpacked).iterdir())
        for change in changes:
            change(root)
        output.mkdir(exist_ok=True)
        run("wheel", "pack", "--dest-dir", output, root)


def finish(wheel: Path, output: Path, work: Path) -> None:
    repack(wheel, [rename_zlib_ng_versions], work / "renamed")
    nvidia = ["--exclude", "libcudnn*", "--exclude", "libcublas*"]
    repair = ["auditwheel", "repair", "--plat", PLATFORM, "--only-plat", "-z", "0", *nvidia]
    run(*repair, "--wheel-dir", work, work / "renamed" / wheel.name)
    repaired = next(work.glob("*.whl"))
    repack(repaired, [add_licences, forget_build_folders], output)
    print(output / repaired.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()
    for wheel in arguments.wheels:
        with tempfile.TemporaryDirectory() as work:
            finish(wheel, arguments.output, Path(work))


if __name__ == "__main__":
    main()
