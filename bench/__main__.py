"""Makes the files, runs each section in turn, and prints tables in Markdown."""

import argparse
import importlib
import os
import signal
import tempfile
import time
import warnings
from pathlib import Path

from bench.dlio import dlio_workloads
from bench.layouts import LAYOUTS
from bench.report import Suite
from bench.workloads import Workload, workloads

# Modules are imported only when they run, as the frameworks take a while.
SECTIONS = {
    "throughput": ("throughput", "run"),
    "samples": ("samples", "run"),
    "dlio": ("dlio", "run"),
    "feeding": ("feeding", "run"),
    "pauses": ("pauses", "run"),
    "opening": ("opening", "run"),
    "growth": ("growth", "run"),
    "workers": ("workers", "run"),
    "python": ("python_latency", "run"),
    "python-workers": ("python_workers", "run"),
    "sharing": ("sharing", "run"),
    "recovery": ("recovery", "run"),
}
ON_REQUEST = {
    "beyond-ram": ("throughput", "run_beyond_ram"),
    "distant": ("distant", "run"),
    "chart": ("chart", "run"),
}


def main() -> None:
    every = SECTIONS | ON_REQUEST
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add(
        "sections", nargs="*", help=f"{', '.join(SECTIONS)}; only if named: {', '.join(ON_REQUEST)}"
    )
    add("--directory", type=Path, default=Workload.directory, help="keeps about 35 GB of files")
    names = ", ".join([*workloads(), *LAYOUTS, *(each.name for each in dlio_workloads(1))])
    add("--only", nargs="+", default=[], help=f"such workloads as {names}")
    add("--seconds", type=float, default=Suite.seconds, help="the least that a trial takes")
    add("--rounds", type=int, default=Suite.rounds)
    add("--scale", type=float, default=Suite.scale, help="of the files' rows")
    add("--no-peers", dest="with_peers", action="store_false", help="leave out the frameworks")
    add("--retune", action="store_true", help="seek the peers' best settings again")
    options = vars(parser.parse_args())
    sections = options.pop("sections") or list(SECTIONS)
    if unknown := [name for name in sections if name not in every]:
        parser.error(f'there is no section "{unknown[0]}". Choose among {", ".join(every)}.')

    suite = Suite(**options | {"directory": options["directory"].resolve()})
    suite.directory.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a trial is ended too
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.pop("STOKER_SOCKET", None)
    warnings.filterwarnings("ignore", "This DataLoader will create")
    with tempfile.TemporaryDirectory(dir=suite.directory) as cache:
        os.environ["STOKER_CACHE"] = cache
        for module, function in (every[name] for name in sections):
            start = time.monotonic()
            getattr(importlib.import_module(f"bench.{module}"), function)(suite)
            print(f"\n({time.monotonic() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
