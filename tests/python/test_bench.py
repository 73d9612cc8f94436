"""The benchmarks run, and would catch a reader that cheats. Nothing here looks at a time."""

from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

from bench.data import Data
from bench.dlio import Dlio, Feed
from bench.layouts import LAYOUTS
from bench.trial import check_order
from bench.workloads import workloads
from tests.support.processes import run_python


@pytest.mark.parametrize("layout", ["contiguous", "row-chunks", "auto-chunks"])
def test_h5py_reads_what_the_checker_expects(tmp_path, layout):
    data = Data(300, (100, 4), inputs=2, layout=layout)
    with h5py.File(data.make(tmp_path)[0]) as file:
        for name in file:
            np.testing.assert_array_equal(file[name], data.values(name, np.arange(300)))


def test_wrong_values_repeats_and_a_missing_shuffle_are_caught():
    workload, rows = workloads()["table"], np.array([7, 3, 5])
    batch = {name: workload.data.values(name, rows) for name in workload.names}
    workload.check(batch)
    batch["x0"][2, -1] += 1
    with pytest.raises(ValueError, match="wrong values"):
        workload.check(batch)
    with pytest.raises(ValueError, match="twice"):
        check_order(np.array([7, 3, 7]))
    with pytest.raises(ValueError, match="not shuffled"):
        check_order(np.arange(9))


def test_the_suite_compares_and_draws(tmp_path):
    output = run_python(
        "import runpy; runpy.run_module('bench', run_name='__main__')",
        *("throughput", "chart", "--directory", tmp_path, "--no-peers"),
        *("--scale", 0.01, "--rounds", 1, "--seconds", 0.01, "--only", "row-chunks", "windows"),
    )
    assert output.count("| Stoker | defaults |") == output.count("| bare loop |") == 2
    assert "NumPy in RAM" in ElementTree.parse(tmp_path / "benchmark.svg").getroot().itertext()


def test_four_ranks_are_compared_with_one(tmp_path):
    output = run_python(
        "import runpy; runpy.run_module('bench', run_name='__main__')",
        *("sharing", "--directory", tmp_path, "--only", "cached", "--scale", 0.02, "--rounds", 1),
    )
    cells = next(line for line in output.splitlines() if "| cached |" in line).split("|")
    assert 1 <= float(cells[-2]) <= 1.3


def test_both_dataloaders_are_checked_and_a_worker_crashes(tmp_path):
    script = """
        import pathlib, sys
        from bench import python_workers as bench
        keeper = bench.stoker.DataLoader([0])  # one host serves all
        for kind in bench.LOADERS:
            print(*bench.measure_rate(kind, lambda: bench.InMemory(64, (28,)), 8, 0.01))
        print(bench.measure_crash(pathlib.Path(sys.argv[1], "mark")))
    """
    assert [float(figure) > 0 for figure in run_python(script, tmp_path).split()] == [True] * 5


def test_other_samples_are_checked_and_decodes_counted(tmp_path):
    output = run_python(
        "import runpy; runpy.run_module('bench', run_name='__main__')",
        *("samples", "--directory", tmp_path, "--no-peers", "--only", *LAYOUTS),
        *("--scale", 0.01, "--rounds", 1, "--seconds", 0.01),
    )
    assert output.count("| Stoker |") == output.count("| bare loop |") == 4
    assert "decodes a chunk" in output


def test_dlio_files_are_fed_and_checked(tmp_path):
    workload = Dlio("small", 6, 2, 10_000, 4_000, 3, 0.001)
    feed = Feed(workload, workload.make(tmp_path), from_disk=False, seconds=0)
    assert 0 < feed._consume(1).busy_share < 1
    records = workload.record(5)[None].copy()
    records[0, -1, -1] += 1
    with pytest.raises(ValueError, match="wrong values"):
        workload.check({"labels": [5], "records": records})
