"""Sharing a stream among ranks, and resuming it."""

import pickle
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
        ("Horovod", ("HOROVOD_RANK", "HOROVOD_SIZE")),
        ("MVAPICH", ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE")),
        ("MPICH", ("PMI_RANK", "PMI_SIZE")),
        ("jsrun", ("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE")),
        ("Flux", ("FLUX_TASK_RANK", "FLUX_JOB_SIZE")),
        ("Lightning", ("LOCAL_RANK", "WORLD_SIZE")),
        ("srun", ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")),
    ],
)
def test_under_a_launcher_ranks_are_found_but_never_assumed(path, monkeypatch, launcher, variables):
    monkeypatch.setenv("NODE_RANK", "0")
    monkeypatch.delenv("MASTER_PORT", raising=False)
    monkeypatch.setenv(variables[0], "2")
    monkeypatch.setenv(variables[1], "4")
    with pytest.raises(stoker.SpecError, match=f"one of 4 tasks under {launcher}"):
        stoker.Loader(path)
    derived = stoker.Loader(path, rank="auto", world_size="auto").derive()
    assert (derived.spec["rank"], derived.spec["world_size"]) == (2, 4)
    assert len(stoker.Loader(path, world_size=1, batch_size=1)) == 103


@pytest.mark.parametrize("variable", ["PALS_RANKID", "ALPS_APP_PE", "PMIX_RANK"])
def test_a_launcher_that_gives_no_count_needs_world_size(path, monkeypatch, variable):
    monkeypatch.setenv(variable, "2")
    with pytest.raises(stoker.SpecError, match="one of several tasks"):
        stoker.Loader(path)
    with pytest.raises(stoker.SpecError, match='"world_size" is "auto", but'):
        list(stoker.Loader(path, rank="auto", world_size="auto"))
    assert stoker.Loader(path, rank="auto", world_size=4).spec["rank"] == 2


def become_rank(monkeypatch, rank, world_size):
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", str(world_size))


def order_of(loader):
    return [(batch.number, batch.indices.tolist()) for batch in loader]


@pytest.mark.parametrize("is_pickled", [False, True])
def test_ranks_that_start_later_are_followed(path, monkeypatch, is_pickled):
    auto = stoker.Loader(path, batch_size=10, rank="auto", world_size="auto")
    loaders = [auto, auto.derive(), auto.derive(world_size=1), stoker.Loader(path)]
    order_of(auto)
    next(iter(auto))
    pickles = [pickle.dumps(loader) for loader in loaders]
    become_rank(monkeypatch, 1, 2)

    def later(index):
        return pickle.loads(pickles[index]) if is_pickled else loaders[index]

    reference = stoker.Loader(path, batch_size=10, rank=1, world_size=2)
    reference.set_epoch(1)
    assert order_of(later(0)) == order_of(reference)
    assert order_of(later(1)) == order_of(reference.derive())
    assert len(later(2)) == 11
    with pytest.raises(stoker.SpecError, match="one of 2 tasks"):
        order_of(later(3))


def test_a_place_in_mid_epoch_is_not_carried_to_other_ranks(path, monkeypatch):
    looping, loaded = (stoker.Loader(path, rank="auto", world_size="auto") for _ in range(2))
    loop = iter(looping)
    next(loop)
    loaded.load_state_dict(looping.state_dict())
    become_rank(monkeypatch, 0, 2)
    with pytest.raises(stoker.SpecError, match="once the ranks have started"):
        order_of(loaded)
    assert len(looping) == 2
    with pytest.raises(stoker.Error, match="ranks changed during this loop"):
        next(loop)


def test_a_peek_on_one_rank_leaves_it_in_step_with_the_others(path, monkeypatch):
    become_rank(monkeypatch, 0, 2)
    loader = stoker.Loader(path, rank="auto", world_size="auto")
    next(iter(loader))
    assert [number for number, _ in order_of(loader)] == [0, 1]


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
