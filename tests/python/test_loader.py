"""The Loader's own interface."""

import json
import os
import pickle
import re

import h5py
import numpy as np
import pytest

import stoker
from tests.support.files import check_epoch, digest, digests, write
from tests.support.processes import run_python


def test_a_batch_says_where_it_is(path):
    loader = stoker.Loader(path, batch_size=100)
    places = [(b.epoch, b.number, len(b.indices), b.padding) for _ in range(2) for b in loader]
    assert places[2:4] == [(0, 2, 3, 0), (1, 3, 100, 0)]
    batch = next(iter(loader))
    assert batch.indices.dtype == np.int64
    assert batch["x"].flags.writeable
    assert batch["x"].flags.c_contiguous
    assert repr(batch) == "<Batch 6 of epoch 2: x: float32[100, 16], y: int64[100]>"


def test_a_loop_that_is_left_early_ends_its_epoch(path, data):
    loader = stoker.Loader(path)
    iter(loader)
    assert next(iter(loader)).epoch == 0
    assert next(iter(loader)).epoch == 1
    check_epoch(loader, data)


def test_set_epoch_repeats_an_epoch(path):
    loader = stoker.Loader(path)
    epochs = [digests(loader, len(loader)) for _ in range(3)]
    loader.set_epoch(np.int64(1))
    assert [digests(loader, len(loader)) for _ in range(2)] == epochs[1:]
    with pytest.raises(stoker.SpecError, match="no epoch -1"):
        loader.set_epoch(-1)


def test_resuming_from_every_step_equals_the_unbroken_run(path):
    unbroken, resumed = stoker.Loader(path), stoker.Loader(path, workers=1)
    states, seen = [], []
    for _ in range(2):
        for batch in unbroken:
            seen.append(digest(batch))
            states.append(json.loads(json.dumps(unbroken.state_dict())))
    for step, state in enumerate(states, 1):
        resumed.load_state_dict(state)
        resumed.set_epoch(step // len(resumed))
        assert digests(resumed, len(seen) - step) == seen[step:]


def test_a_state_of_version_1_loads(path):
    loader = stoker.Loader(path, batch_size=4)
    loader.load_state_dict(
        {
            "version": 1,
            "order_version": 1,
            "next_batch": 60,
            "order": {
                "samples": 203,
                "shuffle": "global",
                "total_batch_size": 4,
                "drop_last": False,
                "steps_per_epoch": 51,
                "choice_of_samples": "12c6651f98489de3",
                "seed": 0,
            },
            "data": {"x": "2ebe327d7eec6632", "y": "4bdc973bd3bdb378"},
        }
    )
    assert next(iter(loader)).indices.tolist() == [44, 111, 196, 144]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 99}, "newer version"),
        ({"order": {"samples": 5}}, '"samples" 5, but here it is 203'),
    ],
)
def test_a_state_that_cannot_be_honoured_is_refused(path, change, words):
    loader = stoker.Loader(path)
    with pytest.raises(stoker.SpecError, match=words):
        loader.load_state_dict({**loader.state_dict(), **change})


def test_a_derived_loader_inherits_all_but_the_order(path, data, tmp_path):
    fields = {"y": {"scale": 2}}
    train = stoker.Loader(
        path, fields, batch_size=50, drop_last=True, steps_per_epoch=2, transform=print
    )
    valid = train.derive(files=write(tmp_path / "valid.h5", {"y": np.arange(60)}), transform=None)
    train.close()
    assert check_epoch(valid, {"y": 2 * np.arange(60, dtype="f4")}) == list(range(60))
    assert (len(valid), valid.transform) == (2, None)


def test_derive_must_be_told_the_transform(path):
    train = stoker.Loader(path)
    train.transform = lambda batch: {"z": batch["y"]}
    with pytest.raises(stoker.SpecError, match=r"transform=loader\.transform"):
        train.derive()
    assert list(next(iter(train.derive(transform=train.transform)))) == ["z"]
    assert list(next(iter(train.derive(transform=None).derive()))) == ["x", "y"]


def test_a_stop_iteration_in_a_transform_is_an_error(path):
    with pytest.raises(stoker.Error, match="StopIteration on batch 0"):
        list(stoker.Loader(path, transform=lambda batch: next(iter([]))))


def test_names_stay_text(tmp_path):
    name = "a\x1b[2J\n\x9b"
    x = (np.ones((20000, 500), "f4"), {"chunks": (20000, 10), "compression": 1})
    path = write(tmp_path / f"{name}.h5", {name: x})
    with pytest.warns(UserWarning) as warned:
        loader = stoker.Loader(path, shuffle="pooled", memory="48MiB", workers=1)
    texts = [str(warned[0].message), repr(loader), repr(next(iter(loader)))]
    for fields, keys in [(["a"], {}), (None, {name: 1}), (None, {name: object()})]:
        with pytest.raises(stoker.Error) as raised:
            stoker.Loader(path, fields, **keys)
        texts.append(str(raised.value))
    assert all(text.isprintable() and "a\\x1b[2J\\x0a" in text for text in texts), texts


def test_spec_is_resolved_and_opens_the_same_stream(path):
    loader = stoker.Loader(path.parent / "*.h5")
    spec = loader.spec
    assert spec["files"] == [str(path)]
    assert spec["fields"]["x"] == {"dataset": "x", "shape": [16], "dtype": "float32"}
    assert (spec["shuffle"], spec["steps_per_epoch"]) == ("global", 7)
    assert digests(stoker.Loader(**spec), 10) == digests(loader, 10)


def test_arguments_may_be_paths_and_numpy_values(path):
    loader = stoker.Loader(
        path.parent.glob("*.h5"),
        {"x": {"scale": np.float32(0.5), "shape": np.array([4, 4]), "dtype": np.float16}},
        batch_size=np.int32(7),
        shuffle=np.False_,
        cpus=os.sched_getaffinity(0),
    )
    x = next(iter(loader))["x"]
    assert (x.shape, x.dtype, x[3, 0, 0]) == ((7, 4, 4), np.float16, 1.5)


def test_an_open_h5py_file_is_refused_with_the_way_out(path):
    with h5py.File(path) as file, pytest.raises(stoker.SpecError, match="give paths"):
        stoker.Loader(file)


@pytest.mark.parametrize(
    ("foreign", "ours"),
    [
        ("num_workers", "workers"),
        ("use_multiprocessing", "workers"),
        ("max_queue_size", "prefetch"),
        ("samples_per_epoch", "steps_per_epoch"),
        ("pin_memory", "cuda"),
        ("sampler", "world_size"),
        ("batchsize", "batch_size"),
    ],
)
def test_a_foreign_keyword_is_answered_with_ours(path, foreign, ours):
    with pytest.raises(stoker.SpecError, match=f'{foreign}.*"{ours}"'):
        stoker.Loader(path, **{foreign: 1})


def test_a_transform_may_change_a_batch_or_replace_it(path):
    def negate(batch):
        batch["y"] *= -1

    batch = next(iter(stoker.Loader(path, transform=negate)))
    assert (batch["y"] == -batch.indices).all()
    batch = next(iter(stoker.Loader(path, transform=lambda batch: {"z": batch["y"] + 1})))
    assert list(batch) == ["z"]
    assert (batch["z"] == batch.indices + 1).all()


def test_writing_to_a_batch_changes_no_later_one(path, data):
    loader = stoker.Loader(path)
    for batch in loader:
        batch["x"][:] = -1
    check_epoch(loader, data)


def test_repr_says_what_is_read_and_how(path):
    with stoker.Loader(path) as loader:
        assert repr(loader) == (
            "<Loader of data.h5: 203 samples of x: float32[16], y: int64[]; "
            "7 batches of 32 an epoch; global, cached>"
        )
        assert re.search(" 1 sample of .* 1 batch of ", repr(loader.derive(rows=[0])))
    assert repr(loader).startswith("<closed Loader")
    with pytest.raises(stoker.Error, match="closed"):
        next(iter(loader))


@pytest.mark.parametrize("split", [[0, 0.8], [[0, 0.1], [0.5, 0.7]]])
def test_the_advice_for_predict_keeps_the_split(path, split):
    loader = stoker.Loader(path, split=split, split_seed=3)
    with pytest.raises(stoker.SpecError, match="shuffled order") as refusal:
        loader.keras("x")
    advised = eval(re.search(r"loader\.derive\(.*\)", str(refusal.value))[0])
    ordered, shuffled = ([i for batch in each for i in batch.indices] for each in (advised, loader))
    assert ordered == sorted(shuffled)


def test_batches_and_errors_can_be_pickled(path):
    batch = next(iter(stoker.Loader(path)))
    assert digest(pickle.loads(pickle.dumps(batch))) == digest(batch)
    assert isinstance(pickle.loads(pickle.dumps(stoker.DataError("x"))), stoker.Error)


def test_pin_consumer_moves_every_thread_off_the_workers_cores(path):
    script = """
        import os, sys, threading, warnings, stoker
        cores = os.sched_getaffinity(0)
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        loader = stoker.Loader(sys.argv[1], workers=1)
        assert os.sched_getaffinity(0) == cores
        with warnings.catch_warnings(record=True) as warned:
            loader.pin_consumer()
        assert len(warned) == (len(cores) == 1)
        for thread in os.listdir("/proc/self/task"):
            assert os.sched_getaffinity(int(thread)) == (cores - set(loader.spec["cpus"]) or cores)
        assert loader.derive().spec["cpus"] == loader.spec["cpus"]
    """
    run_python(script, path)


@pytest.mark.parametrize("imports", ["h5py, stoker", "stoker, h5py"])
def test_it_shares_a_process_with_h5py(path, imports):
    script = f"""
        import sys, {imports}
        with h5py.File(sys.argv[1]) as file:
            batch = next(iter(stoker.Loader(sys.argv[1], shuffle=False)))
            assert (batch["x"] == file["x"][:32]).all()
    """
    run_python(script, path)


def test_importing_it_loads_no_framework_and_no_libhdf5():
    script = """
        import sys, stoker
        assert not {"torch", "keras", "jax", "h5py"} & set(sys.modules)
        assert "hdf5" not in open("/proc/self/maps").read()
    """
    run_python(script)
