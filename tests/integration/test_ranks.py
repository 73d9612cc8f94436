"""Sharing a stream among ranks, and resuming it."""

import shutil

import h5py
import numpy as np
import pytest

import stoker
from tests.support.files import write


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "data.h5", {"y": np.arange(103)})


@pytest.mark.parametrize("shuffle", [True, False])
def test_with_fewer_rows_than_ranks_all_get_a_step_unless_unpadded(path, shuffle):
    def batches(pad):
        keys = {"rows": [7, 8], "world_size": 3, "shuffle": shuffle, "pad": pad}
        return [list(stoker.Loader(path, rank=rank, **keys)) for rank in range(3)]

    assert [[batch.padding for batch in epoch] for epoch in batches(True)] == [[1], [0], [0]]
    assert sorted(batch["y"].item() for epoch in batches(False) for batch in epoch) == [7, 8]


def test_a_global_order_resumes_on_another_number_of_ranks(path):
    def steps(world_size, state):
        ranks = [
            stoker.Loader(path, batch_size=12 // world_size, rank=rank, world_size=world_size)
            for rank in range(world_size)
        ]
        for loader in ranks:
            loader.load_state_dict(state)
        return [
            [row for b in step for row in b.indices[: len(b.indices) - b.padding]]
            for step in zip(*ranks, strict=True)
        ]

    first = stoker.Loader(path, batch_size=6, rank=0, world_size=2)
    next(iter(first))
    assert (
        steps(1, first.state_dict()) == steps(2, first.state_dict()) == steps(3, first.state_dict())
    )
    with pytest.raises(stoker.SpecError, match=r'"total_batch_size" 12, but here it is 18'):
        stoker.Loader(path, batch_size=6, rank=0, world_size=3).load_state_dict(first.state_dict())


@pytest.mark.parametrize("options", [{}, {"compression": 1}])
def test_a_state_follows_copies_of_the_data_and_no_other_data(tmp_path, options):
    original = write(tmp_path / "a.h5", {"y": np.arange(103)}, **options)
    state = stoker.Loader(original).state_dict()
    copy = shutil.copy(original, tmp_path / "b.h5")
    with h5py.File(copy, "a") as file:
        file.attrs["note"] = "copied"
    stoker.Loader(copy).load_state_dict(state)
    with pytest.raises(stoker.SpecError, match=r'field "y" has other data'):
        stoker.Loader(write(tmp_path / "c.h5", {"y": -np.arange(103)}, **options)).load_state_dict(
            state
        )


def test_a_state_is_refused_for_another_choice_of_samples(path):
    state = stoker.Loader(path, split=[0, 0.5], split_seed=1).state_dict()
    with pytest.raises(stoker.SpecError, match="choice_of_samples"):
        stoker.Loader(path, split=[0, 0.5], split_seed=2).load_state_dict(state)


@pytest.mark.parametrize(
    ("launcher", "variables"),
    [
        ("torchrun", ("RANK", "WORLD_SIZE")),
        ("Open MPI", ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")),
        ("srun", ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")),
    ],
)
def test_under_a_launcher_ranks_are_found_but_never_assumed(path, monkeypatch, launcher, variables):
    monkeypatch.setenv(variables[0], "2")
    monkeypatch.setenv(variables[1], "4")
    with pytest.raises(stoker.SpecError, match=f"one of 4 tasks under {launcher}"):
        stoker.Loader(path)
    derived = stoker.Loader(path, rank="auto", world_size="auto").derive()
    assert (derived.spec["rank"], derived.spec["world_size"]) == (2, 4)
    assert len(stoker.Loader(path, world_size=1, batch_size=1)) == 103


def test_a_bare_sbatch_script_is_one_rank(path, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.setenv("SLURM_NTASKS", "8")
    assert (
        stoker.Loader(path).spec["world_size"]
        == stoker.Loader(path, rank="auto").spec["world_size"]
        == 1
    )


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"world_size": 2}, '"rank" is missing'), ({"rank": 2, "world_size": 2}, "count from 0")],
)
def test_impossible_ranks_are_refused(path, keys, words):
    with pytest.raises(stoker.SpecError, match=words):
        stoker.Loader(path, **keys)
