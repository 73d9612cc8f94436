"""Fetches the libraries that distributions lack or have too old, for CarriedLibraries.cmake.

Leaves lib/, whose files find each other wherever they are put, and include/PACKAGE.
"""

import argparse
import asyncio
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import rattler

# Each package's exact build, and the one library that is taken from it. All else that these need
# is the system's: conda's own zlib, zstd or libstdc++ would take the place of those.
PACKAGES = {
    "hdf5": ('version="==2.2.0",build="nompi_*",build_number="==101"', "libhdf5.so.320"),
    "libaec": ('version="==1.1.5",build_number="==0"', "libsz.so.2"),
    "c-blosc2": ('version="==3.3.5",build_number="==0"', "libblosc2.so.9"),
    "zlib-ng": ('version="==2.3.3",build_number="==1"', "libz-ng.so.2"),
}
# libhdf5 looks for plug-ins under its prefix, which must not be a folder of the build.
NOMINAL_PREFIX = "/usr/local"


async def unpack(name: str, build: str, channel: str, work: Path) -> tuple[Path, Path]:
    """Returns the package's prefix, and the folder with its licences."""
    platform = rattler.Subdir.current()
    found = await rattler.Gateway(cache_dir=work / "index").query(
        [channel], [platform], [f"{name}[{build}]"], recursive=False, channel_relations="disabled"
    )
    records = [record for source in found for record in source]
    if not records:
        sys.exit(f"{channel} has no {name}[{build}] for {platform}.")
    cache, prefix = work / "packages" / name, work / "prefixes" / name
    await rattler.install(
        [min(records, key=lambda record: record.file_name)],
        prefix,
        cache_dir=cache,
        alternative_target_prefix=NOMINAL_PREFIX,
        show_progress=False,
    )
    return prefix, next(cache.glob("*/info/licenses"))


def patchelf(*arguments: str | Path) -> str:
    program = Path(sys.executable).with_name("patchelf")
    return subprocess.check_output([program, *arguments], text=True)


def symbols_of(library: Path, pattern: str) -> list[str]:
    listing = subprocess.check_output(["nm", "--dynamic", library], text=True)
    return re.findall(rf" ((?:{pattern})\w+)$", listing, re.MULTILINE)


def hide_zfp(blosc2: Path, work: Path) -> None:
    """libhdf5's plug-in for ZFP would call this copy, not its own of another word size."""
    names = work / "new_names"
    names.write_text("".join(f"{old} blosc2_{old}\n" for old in symbols_of(blosc2, "zfp_|stream_")))
    patchelf("--rename-dynamic-symbols", names, blosc2)


def remove_s3_client(hdf5: Path, compiler: str) -> None:
    """Only libhdf5's S3 driver calls Amazon's libraries, and Stoker brings drivers of its own.

    They need a newer OpenSSL than the system's, and a process can't hold both under one name.
    libhdf5 binds all of its symbols as it loads, so theirs must still be defined.
    """
    names = symbols_of(hdf5, "aws_")
    source = "".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in names)
    absence = hdf5.with_name("libstoker-no-s3.so")
    command = [compiler, "-shared", "-fPIC", f"-Wl,-soname,{absence.name}", "-o", str(absence)]
    subprocess.run([*command, "-x", "c", "-"], input=source, text=True, check=True)
    for needed in patchelf("--print-needed", hdf5).split():
        if needed.startswith("libaws"):
            patchelf("--remove-needed", needed, hdf5)
    patchelf("--add-needed", absence.name, hdf5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--channel", required=True)
    parser.add_argument("--compiler", required=True)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.output.parent) as work:
        partial = Path(work) / "partial"
        for name, (build, library) in PACKAGES.items():
            prefix, licences = asyncio.run(unpack(name, build, arguments.channel, Path(work)))
            shutil.copytree(prefix / "include", partial / "include" / name)
            shutil.copytree(licences, partial / "lib/licenses" / name)
            shutil.copy(prefix / "lib" / library, partial / "lib")
            patchelf("--force-rpath", "--set-rpath", "$ORIGIN", partial / "lib" / library)
        remove_s3_client(partial / "lib" / PACKAGES["hdf5"][1], arguments.compiler)
        hide_zfp(partial / "lib" / PACKAGES["c-blosc2"][1], Path(work))
        partial.rename(arguments.output)


if __name__ == "__main__":
    main()
