"""The DataLoader against PyTorch's, under Lightning and accelerate with two processes each."""

import pytest

from tests.python.test_two_ranks import launch


@pytest.fixture(scope="module")
def lightning(tmp_path_factory):
    return launch("dataloader_with_lightning.py", "", tmp_path_factory.mktemp("lightning"), [{}])


@pytest.fixture(scope="module")
def accelerate(tmp_path_factory):
    sizes = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    variables = [sizes | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    directory = tmp_path_factory.mktemp("accelerate")
    return launch("dataloader_with_accelerate.py", "", directory, variables)


def test_lightning_trains_as_with_pytorchs(lightning):
    for rank in lightning:
        assert len(rank["plain"]["trained"]) == 9
        assert len(rank["runs"]) == 5
        for name, run in rank["runs"].items():
            assert run | {"loader": None} == rank["plain"] | {"loader": None}, name


def test_the_loader_that_lightning_makes_keeps_stokers_arguments(lightning):
    kept = {"keys": True, "count": "AutoWorkers", "has workers": True}
    for rank in lightning:
        for name, run in rank["runs"].items():
            assert run["loader"] == {"sampler": "DistributedSampler", **kept}, name


def test_both_of_lightnings_ranks_resume_from_the_first_ones_state(lightning):
    for rank in lightning:
        assert len(rank["resumed"]) == 3
        for name, run in rank["resumed"].items():
            assert run["trained"] == rank["plain"]["trained"][int(name.split("=")[1]) :], name
            assert run["weights"] == rank["plain"]["weights"], name


@pytest.mark.parametrize("name", ["sharded", "split", "seedable", "dispatched", "iterable"])
def test_accelerates_loader_gives_the_same_from_workers(accelerate, name):
    for rank in accelerate:
        plain, supervised = (rank["compared"][name][key] for key in ("plain", "supervised"))
        assert len(plain["seen"]) >= 6
        assert supervised == {"seen": plain["seen"], "is_made_here": False}


def test_accelerates_loader_resumes_from_every_step(accelerate):
    for rank in accelerate:
        for run in rank["resumed"]:
            expected = [run["unbroken"][step : step // 3 * 3 + 3] for step in range(1, 7)]
            assert run["rests"] == expected


def test_a_datapipe_is_shared_out_among_ranks_and_workers(accelerate):
    for rank in accelerate:
        theirs, ours = rank["piped"]
        assert ours == theirs
        assert all(len(rows) in (11, 12) for rows in ours)
