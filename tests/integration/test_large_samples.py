"""Samples so large that workers share a batch, and ragged, sparse and cut ones within `memory`."""

import os
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest

import stoker
from tests.support.drawing import Drawing
from tests.support.files import digests, endless
from tests.support.processes import (
    processes_of,
    signal_child,
    status_field,
    wait_until,
    worker_pids,
)

VOLUME = (np.arange(66 * 256 * 256, dtype="i4") % 1001).reshape(66, 256, 256)  # 17 MB
FIELDS = {
    "rows": {"x": "whole"},
    "ragged": {"x": {"dataset": "cut", "per": "part", "ragged": True}},
    "patches": {"x": "cut"},
}


def expected(kind, number, depth):
    volume = VOLUME + number
    if kind != "rows":
        volume[66 - number % 2 :] = 0
    return volume[:depth]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large")
    for number in range(4):
        with h5py.File(directory / f"{number}.h5", "w") as file:
            options = {"chunks": (1, 8, 256, 256), "compression": "lzf"} if number % 2 else {}
            file.create_dataset("whole", data=VOLUME[None] + number, **options)
            file["cut"] = VOLUME[: 66 - number % 2] + number
    return directory / "*.h5"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", FIELDS)
def test_a_batch_of_huge_samples_survives_its_workers(files, kind):
    keys = {"patch": {"shape": VOLUME.shape}} if kind == "patches" else {}
    keys |= {"batch_size": 3, "workers": 3, "prefetch": 2, "shuffle": "global"}
    with stoker.Loader(files, FIELDS[kind], **keys) as loader:
        daemon, batches = processes_of(loader)[-1], endless(loader)
        for step in range(200):
            batch = next(batches)  # frees a place in the ring, so the workers are filling one
            if pids := worker_pids(loader):
                signal_child(pids[step % len(pids)], daemon, signal.SIGKILL)
            for number, sample in zip(batch.indices, batch["x"], strict=True):
                assert np.array_equal(sample, expected(kind, int(number), len(sample)))
            assert batch["x"].shape[1] == 66 or (kind == "ragged" and (batch.indices % 2).all())
            if step >= 5 and loader.stats()["restarts"] >= 4:
                break
        assert loader.stats()["restarts"] >= 4
        assert np.array_equal(loader.take([2])["x"][0], expected(kind, 2, 66))


def test_several_workers_fill_one_batch(files):
    """No other batch is under way, so two workers that are busy at once share this one."""
    keys = {"batch_size": 4, "workers": 2, "prefetch": 1, "shuffle": False}
    with stoker.Loader(files, FIELDS["ragged"], **keys) as loader:
        batches = endless(loader)

        def are_both_busy():
            next(batches)
            looks = [loader.stats()["workers"] for _ in range(20)]
            return any(
                all(each["state"] in ("working", "reading") for each in look) for look in looks
            )

        wait_until(are_both_busy)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["by_part", "vlen", "sparse", "random"])
def test_all_processes_together_stay_within_memory(tmp_path, kind):
    memory = 56 << 20
    keys = Drawing(tmp_path, 0, kind, size=memory * 3 // 5).keys
    keys |= {"memory": memory, "workers": 16, "prefetch": 64, "batch_size": 4}
    for shuffle in ("pooled", "global", False):
        with stoker.Loader(**keys, shuffle=shuffle) as loader:
            loader.take(next(iter(loader)).indices)
            digests(loader, len(loader) + 2)
            processes = processes_of(loader)
            private = sum(
                int(status_field(pid, key)) for pid in processes for key in ("RssAnon", "VmPTE")
            )
            shared = sum(
                link.stat().st_size
                for link in Path(f"/proc/{processes[0]}/fd").iterdir()
                if "stoker" in Path(os.readlink(link)).name
            )
            assert 1024 * private + shared <= memory, shuffle
