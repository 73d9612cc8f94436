"""A DataLoader in a real Jupyter kernel."""

import json
import re
import sys
import textwrap

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

from tests.support.processes import PATIENCE, is_alive, wait_until


class Notebook:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def start(self, cell):
        return self.client.execute(textwrap.dedent(cell), stop_on_error=False)

    def finish(self, request):
        """What the cell printed, and its traceback."""
        printed, traceback = "", ""
        while True:
            message = self.client.get_iopub_msg(timeout=2 * PATIENCE)
            content = message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if content.get("name") == "stdout":
                printed += content["text"]
            traceback += "\n".join(content.get("traceback", ()))
            if content.get("execution_state") == "idle":
                return printed, re.sub(r"\x1b\[[\d;]*m", "", traceback)

    def run(self, cell):
        printed, traceback = self.finish(self.start(cell))
        assert not traceback
        return json.loads(printed or "null")


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    manager = KernelManager(connection_file=str(tmp_path / "kernel.json"), ip="127.0.0.1")
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager._kernel_spec = KernelSpec(argv=command, language="python")
    manager.start_kernel(cwd=str(tmp_path))
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(PATIENCE)
        yield Notebook(manager, client)
    finally:
        client.stop_channels()
        if manager.has_kernel:
            manager.shutdown_kernel(now=True)


def test_a_notebooks_cells_run_in_workers(notebook, tmp_path):
    notebook.run("""
        import collections, dataclasses, pathlib, time
        import torch
        from stoker import DataLoader

        Pair = collections.namedtuple("Pair", "x y")
        SCALE = 2

        @dataclasses.dataclass
        class Batch:
            pairs: list

        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                return Pair(SCALE * index, str(index))
    """)
    show = """
        batches = list(loader)
        assert all(type(each) is Batch and type(each.pairs[0]) is Pair for each in batches)
        print([pair.x for each in batches for pair in each.pairs])
    """
    make = "loader = DataLoader(Rows(), 2, num_workers=2, collate_fn=lambda rows: Batch(rows))"
    notebook.run(make)
    assert notebook.run(show) == [0, 2, 4, 6]
    notebook.run("SCALE = 3")
    assert notebook.run(show) == [0, 3, 6, 9]

    notebook.run("""
        class Rows(Rows):
            def __getitem__(self, index):
                return Pair(-super().__getitem__(index).x, None)
    """)
    assert notebook.run(show) == [0, 3, 6, 9]
    notebook.run(make)
    assert notebook.run(show) == [0, -3, -6, -9]

    notebook.run("Rows.__getitem__ = lambda self, index: Pair(6 // (index - 2), 'in a cell')")
    _, traceback = notebook.finish(notebook.start(show))
    assert "ZeroDivisionError" in traceback
    assert "for sample 2" in traceback
    assert "Pair(6 // (index - 2), 'in a cell')" in traceback

    request = notebook.start("""
        def wait(self, index):
            pathlib.Path("waiting").touch()
            while not pathlib.Path("go").exists():
                time.sleep(0.01)
            return Pair(index, None)

        Rows.__getitem__ = wait
        loop = iter(loader)
        pathlib.Path("begun").touch()
        next(loop)
    """)
    wait_until(lambda: (tmp_path / "waiting").exists() and (tmp_path / "begun").exists())
    notebook.manager.interrupt_kernel()
    assert "KeyboardInterrupt" in notebook.finish(request)[1]
    (tmp_path / "go").touch()
    assert notebook.run("print([pair.x for each in loop for pair in each.pairs])") == [0, 1, 2, 3]

    pids = notebook.run("print([each['pid'] for each in loader.stats()['workers']])")
    assert len(pids) == 2
    notebook.manager.shutdown_kernel(now=True)
    wait_until(lambda: not any(map(is_alive, pids)))
