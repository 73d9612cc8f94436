"""Real Lightning and real accelerate, with two processes each. One launch serves many tests."""

import contextlib
import json
import os
import sys
from pathlib import Path

import pytest

from tests.python.conftest import ROWS
from tests.support.processes import started

SCRIPTS = Path(__file__).with_name("two_ranks")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": "1"}


def launch(script, path, directory, variables_of_processes):
    command = [sys.executable, SCRIPTS / script, path]
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(started(command, cwd=directory, env=os.environ | LOOPBACK | own))
            for own in variables_of_processes
        ]
        assert not any(process.wait(240) for process in processes)
    return [json.loads((directory / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.fixture(scope="module")
def lightning(path, tmp_path_factory):
    return launch("with_lightning.py", path, tmp_path_factory.mktemp("lightning"), [{}])


@pytest.fixture(scope="module")
def accelerate(path, tmp_path_factory):
    sizes = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    variables = [sizes | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    return launch("with_accelerate.py", path, tmp_path_factory.mktemp("accelerate"), variables)


@pytest.fixture(params=["lightning", "accelerate"])
def ranks(request):
    return request.getfixturevalue(request.param)


def test_every_row_comes_once_an_epoch(ranks):
    first, second = (rank["unbroken"]["trained"] for rank in ranks)
    rows = [row for ours, theirs in zip(first, second, strict=True) for row in ours + theirs]
    assert sorted(rows[:ROWS]) == sorted(rows[ROWS:]) == list(range(ROWS))
    assert rows[:ROWS] != rows[ROWS:]


def test_a_run_resumed_from_any_step_equals_the_unbroken_one(ranks):
    for rank in ranks:
        unbroken = rank["unbroken"]
        assert len(rank["resumed"]) >= 6
        for name, resumed in rank["resumed"].items():
            assert resumed["trained"] == unbroken["trained"][int(name.split("=")[1]) :], name
            assert resumed["weights"] == unbroken["weights"], name


def test_lightning_shares_validation_out_too(lightning):
    first, second = (rank["unbroken"]["validated"] for rank in lightning)
    assert first[-(ROWS // 2) :] + second[-(ROWS // 2 + 1) :] == list(range(ROWS))


def test_lightnings_processes_see_one_length_before_fit(lightning):
    assert [rank["length_before_fit"] for rank in lightning] == [7, 7]


def test_lightning_is_refused_a_loader_whose_ranks_are_unsaid(lightning):
    assert all("each would read all the data" in rank["unsaid"] for rank in lightning)


def test_accelerates_schedule_ends_with_the_last_step(accelerate):
    rates = accelerate[0]["unbroken"]["rates"]
    assert rates == pytest.approx([0.01 * left / 6 for left in range(5, -1, -1)])


def test_gather_for_metrics_has_every_row_once(accelerate):
    for rank in accelerate:
        assert [sorted(rows) for rows in rank["gathered"]] == [list(range(ROWS))] * 12


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        ("scheduler", "split_batches=True"),
        ("dispatched", "share these batches out again"),
        ("sharded", "share these batches out again"),
        ("skipped", "register_for_checkpointing"),
        ("early seed", 'differ in "seed"'),
        ("seed", 'differ in "seed"'),
        ("split", 'differ in "choice_of_samples"'),
        ("batch", 'differ in "total_batch_size"'),
        ("data", 'different data in field "z"'),
        ("rank", 'both have "rank" 0'),
    ],
)
def test_what_would_go_wrong_in_silence_is_refused(accelerate, attempt, words):
    refusals = [rank["refusals"][attempt] for rank in accelerate]
    # A rank that is long before the other goes on without its note.
    assert any(refusals)
    assert all(words in refusal for refusal in refusals if refusal)


@pytest.mark.parametrize("attempt", ["own data", "extra loaders"])
def test_ranks_may_have_loaders_of_their_own(accelerate, attempt):
    assert [rank["refusals"][attempt] for rank in accelerate] == [None, None]
