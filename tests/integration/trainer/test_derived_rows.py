"""A job's `validation` and its training's `rows`."""

import json


def test_validation_keeps_the_rows_for_the_same_file_by_another_name(space, small_job):
    (space.path / "link.h5").symlink_to("train.h5")
    train = {"files": "train.h5", "rows": list(range(100, 200)), "split": [0, 0.5]}
    validation = {"files": "link.h5", "split": [0.5, 1]}
    job = small_job | {"train": train, "validation": validation, "test": {"files": "test.h5"}}
    space.train(job)  # half of all rows would overlap with training, and be refused
    for on, rows in [("validation", 50), (space.path / "train.h5", 200)]:
        assert {len(values) for values in space.predict(job, "--on", on).values()} == {rows}
    assert json.loads((space.output / "resolved_job.json").read_text())["test"]["rows"] is None
