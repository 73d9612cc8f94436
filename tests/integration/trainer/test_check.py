"""`stoker check` does what `train` does up to its first step, and writes nothing."""

import json


def check(space, job, *flags):
    result = space.run(job, "--json", *flags, verb="check")
    return result.returncode, json.loads(result.stdout)["problems"]


def test_a_sound_job_passes_and_leaves_no_trace(space, small_job):
    result = space.run(small_job, verb="check")
    assert (result.returncode, result.stderr) == (0, "")
    assert "200 samples in batches of 32" in result.stdout
    assert not space.output.exists()


def test_all_that_is_wrong_is_listed(space, small_job):
    small_job["model"]["config"]["layers"][2:2] = [{"class_name": "Hashing"}]
    wrong = {"epoch": 3, "sed": 1, "optimizer": "lion", "test": {"files": "absent.h5"}}
    status, problems = check(space, small_job | wrong | {"output": "train.h5/out"})
    assert status == 2
    for named in ('"epoch"', '"sed"', "Hashing", "lion", "absent.h5", "Not a directory"):
        assert sum(named in problem for problem in problems) == 1, (named, problems)


def test_what_only_the_data_shows_is_found(space, small_job):
    status, (problem,) = check(space, small_job | {"inputs": ["y"]})
    assert (status, "takes (12, 2)" in problem) == (2, True)


def test_earlier_results_count_as_they_do_for_train_and_stay(space, small_job):
    space.train(small_job)
    (space.output / "loss_curve.svg").unlink()  # which resuming would restore
    before = {path: path.read_bytes() for path in space.output.iterdir()}
    changed = small_job | {"train": {"files": "train.h5", "batch_size": 16}}
    assert "--resume" in check(space, small_job)[1][0]
    assert check(space, small_job, "--resume") == (0, [])
    assert "from 32 to 16" in check(space, changed, "--resume")[1][0]
    assert check(space, changed, "--overwrite") == (0, [])
    assert {path: path.read_bytes() for path in space.output.iterdir()} == before
