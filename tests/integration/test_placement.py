"""Where real workers run, on this machine and on one that hwloc makes of its first two cores."""

import contextlib
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import stoker
from tests.support.files import write
from tests.support.processes import BIN, python_command, run_python, started, worker_pids

pytestmark = pytest.mark.skipif(
    not os.sched_getaffinity(0) >= {0, 1}, reason="it takes the cores 0 and 1"
)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))  # no other test's daemon has cores here
    return write(tmp_path / "data.h5", {"x": np.arange(1000)})


def cores_of(loader):
    return set().union(*map(os.sched_getaffinity, worker_pids(loader)))


def test_private_daemons_keep_off_each_others_cores(path):
    with stoker.Loader(path, workers=1) as first:
        with stoker.Loader(path, workers=1) as second:
            freed = cores_of(second)
            assert cores_of(first).isdisjoint(freed)
        with stoker.Loader(path, workers=1) as third:
            assert cores_of(third) == freed


def test_private_daemons_share_full_cores_evenly(path):
    with contextlib.ExitStack() as stack:
        stack.enter_context(stoker.Loader(path, workers=2, cpus=[1]))
        loaders = [
            stack.enter_context(stoker.Loader(path, workers=1, cpus=[0, 1])) for _ in range(6)
        ]
        assert sorted(min(cores_of(loader)) for loader in loaders) == [0, 0, 0, 0, 1, 1]


def test_local_ranks_get_different_cores(path, monkeypatch):
    monkeypatch.setenv("HWLOC_SYNTHETIC", "core:2 pu:1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    seen = []
    for rank in "01":
        monkeypatch.setenv("LOCAL_RANK", rank)
        with stoker.Loader(path, workers=3) as loader:
            seen.append(cores_of(loader))
    assert seen[0].isdisjoint(seen[1])


def test_new_workers_keep_off_a_consumer_that_has_pinned_itself(path):
    script = """
        import os, sys, stoker
        from tests.support.processes import report_of, worker_pids
        allowed = os.sched_getaffinity(0)
        loader = stoker.Loader(sys.argv[1], workers=1)
        list(loader)
        assert os.sched_getaffinity(0) == allowed
        loader.pin_consumer()
        report_of("set", loader.stats()["id"], "workers=3")
        workers = [os.sched_getaffinity(pid) for pid in worker_pids(loader)]
        print(len(workers), all(os.sched_getaffinity(0).isdisjoint(cores) for cores in workers))
    """
    assert run_python(script, path) == "3 True\n"


@pytest.mark.skipif(not Path("/proc/self/numa_maps").exists(), reason="the kernel has no NUMA")
def test_the_ring_is_on_the_workers_memory_node(path):
    socket = path.with_name("d.sock")
    environment = os.environ | {"HWLOC_SYNTHETIC": "pack:2 numa:1 core:1 pu:1"}
    with started(
        [BIN / "stokerd", "--socket", socket], env=environment, stderr=subprocess.PIPE
    ) as daemon:
        daemon.stderr.readline()
        with stoker.Loader(path, cpus=[0], socket=socket) as loader:
            address = next(iter(loader))["x"].ctypes.data
            maps = [line.split() for line in Path("/proc/self/numa_maps").read_text().splitlines()]
            assert [line[1] for line in maps if int(line[0], 16) <= address][-1] == "prefer:0"


@pytest.mark.parametrize("node", [0, 1])
def test_workers_go_to_the_node_of_pytorchs_gpu(path, node):
    """With stand-ins for PyTorch and, in a mount namespace, for the bus."""
    if subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("it takes a mount namespace")
    script = """
        import os, pathlib, subprocess, sys, types, stoker
        subprocess.run(["mount", "-t", "tmpfs", "none", "/sys/bus"], check=True)
        device = pathlib.Path("/sys/bus/pci/devices/0001:3b:00.0")
        device.mkdir(parents=True)
        (device / "numa_node").write_text(sys.argv[2])
        gpu = types.SimpleNamespace(pci_domain_id=1, pci_bus_id=59, pci_device_id=0)
        sys.modules["torch.cuda"] = types.SimpleNamespace(
            is_initialized=lambda: True, current_device=int, get_device_properties=lambda _: gpu
        )
        os.environ["HWLOC_SYNTHETIC"] = "pack:2 numa:1 core:1 pu:1"
        os.sched_setaffinity(0, {0, 1})
        print(stoker.Loader(sys.argv[1], workers=1).spec["cpus"])
    """
    command = ["unshare", "--mount", *python_command(script, path, node)]
    assert subprocess.check_output(command, text=True) == f"[{node}]\n"
