"""Several ranks end as one does that has all of their batch."""

import json

import h5py
import keras
import numpy as np
import pytest
from rank_jobs import (
    assert_ends_as,
    await_checkpoint,
    divided,
    ending_of,
    iterations_in,
    launcher,
    layer,
    learned,
    normalized_job,
    outcome_of_one_rank,
    running,
    sequential,
    tasks,
    trainers_under,
    with_train,
)

from tests.support.processes import wait_until


def assert_ranks_equal_one(space, job, ranks):
    outcome = outcome_of_one_rank(space, job)
    report = space.train(divided(job, ranks), "--ranks", str(ranks))
    assert report["ranks"] == ranks
    assert_ends_as(space, report, outcome)


# A last batch that is full, one that is shared unevenly, and some with nothing for a rank.
@pytest.mark.parametrize(("ranks", "rows"), [(2, 60), (2, 65), (2, 61), (3, 62), (4, 3)])
def test_with_batch_norm_sample_weights_and_any_last_batch(space, random, ranks, rows):
    assert_ranks_equal_one(space, normalized_job(space, random, rows), ranks)


def test_with_masks(space, random):
    ids = random.integers(1, 9, (37, 5)) * (np.arange(5) < random.integers(1, 6, (37, 1)))
    space.write_data("train.h5", x=ids, y=ids % 3)
    model = sequential(
        [5],
        layer("Embedding", input_dim=9, output_dim=4, mask_zero=True),
        layer("BatchNormalization"),
        layer("GRU", units=3, return_sequences=True),
        layer("Dense", units=3, activation="softmax"),
        dtype="int32",
    )
    job = {"train": {"files": "train.h5", "batch_size": 12}, "model": model, "epochs": 2}
    job |= {"inputs": ["x"], "targets": ["y"], "loss": "sparse_categorical_crossentropy"}
    assert_ranks_equal_one(space, job | {"optimizer": "sgd", "metrics": ["accuracy"]}, 3)


@pytest.mark.parametrize("loss", ["dice", "tversky"])
def test_with_a_loss_over_the_whole_batch_and_rules_that_follow_scores(space, random, loss):
    x = random.normal(size=(37, 4))
    space.write_data("train.h5", x=x, y=(x[:, :2] > 0).astype("float32"))
    job = {"train": {"files": "train.h5", "batch_size": 12}, "inputs": ["x"], "targets": ["y"]}
    job |= {"model": sequential([4], layer("Dense", units=2, activation="sigmoid")), "loss": loss}
    job |= {"metrics": ["auc", "precision", "root_mean_squared_error"], "epochs": 9}
    job |= {"reduce_lr_on_plateau": {"monitor": "loss", "patience": 1, "min_delta": 1}}
    job |= {"early_stopping": {"monitor": "loss", "patience": 3, "min_delta": 1}}
    assert_ranks_equal_one(space, job | {"optimizer": {"name": "adam", "learning_rate": 0.1}}, 2)
    assert len(set(space.history()["learning_rate"])) == 3


@pytest.mark.parametrize(
    ("loss", "keys"), [("dice", {}), ("mse", {"drop_last": True}), ("mse", {"steps_per_epoch": 2})]
)
def test_with_scores_that_depend_on_how_held_out_rows_make_batches(space, random, loss, keys):
    for name in ("train", "validation", "test"):
        x = random.normal(size=(37, 4))
        space.write_data(f"{name}.h5", x=x, y=(np.arange(74.0) > 40).reshape(37, 2) * 1.0)
    job = {"train": {"files": "train.h5", "batch_size": 12}, "inputs": ["x"], "targets": ["y"]}
    job |= {name: {"files": f"{name}.h5", **keys} for name in ("validation", "test")}
    job |= {"model": sequential([4], layer("Dense", units=2, activation="sigmoid")), "loss": loss}
    assert_ranks_equal_one(space, job | {"epochs": 2}, 3)

    history = space.history()
    resolved = json.loads((space.output / "resolved_job.json").read_text())
    assert space.train(resolved, "--overwrite", "--ranks", "3")["history"] == history


def test_otherwise_each_rank_reads_its_share_of_held_out_rows(space, random):
    said = space.run(divided(normalized_job(space, random), 2), "--ranks", "2").stdout
    assert "validation  25 samples in batches of 6 on each rank" in said


def test_with_gradients_in_several_buckets(space, random):
    job = normalized_job(space, random, 25)
    wide = [layer("Dense", units=1500, activation="tanh"), layer("LayerNormalization")]
    job["model"]["config"]["layers"][-1:-1] = wide * 3
    assert_ranks_equal_one(space, job | {"epochs": 1}, 2)


def job_too_large_to_cache(space, shuffle):
    """Its model gives 0 whatever it learns, so its loss is the mean of the targets."""
    with h5py.File(space.path / "train.h5", "w") as file:
        file.create_dataset("x", data=np.zeros((4001, 4096), "float32"), compression="lzf")
        file["y"] = np.arange(4001.0) ** 2
    job = {"inputs": ["x"], "targets": ["y"], "loss": "mae", "threads": 1}
    job["train"] = {"files": "train.h5", "batch_size": 100, "shuffle": shuffle, "memory": "48MiB"}
    return job | {"model": sequential([4096], layer("Dense", units=1, use_bias=False))}


@pytest.mark.parametrize("shuffle", [False, "pooled"])
def test_each_sample_counts_once_in_the_other_orders(space, shuffle):
    job = with_train(job_too_large_to_cache(space, shuffle), pad=False)
    (loss,) = space.train(job, "--ranks", "3")["history"]["loss"]
    assert loss == pytest.approx(np.mean(np.arange(4001.0) ** 2), rel=2e-6)
    assert (
        json.loads((space.output / "resolved_job.json").read_text())["train"]["shuffle"] == shuffle
    )


def test_each_rank_drops_other_values(space):
    """A weight learns only where some rank has kept its input."""
    space.write_data("train.h5", x=np.ones((2, 2000)), y=np.ones(2))
    last = layer("Dense", units=1, kernel_initializer="zeros")
    job = {"train": {"files": "train.h5", "batch_size": 1}, "inputs": ["x"], "targets": ["y"]}
    job |= {"model": sequential([2000], layer("Dropout", rate=0.5), last), "loss": "mse"}
    space.train(job | {"optimizer": "sgd"}, "--ranks", "2")
    assert (learned(space)["weights/layers/dense/vars/0"] == 0).mean() == pytest.approx(
        0.25, abs=0.05
    )


@pytest.mark.parametrize("name", ["mpirun", "torchrun"])
def test_under_a_launcher_also_after_a_rank_is_killed(space, random, name):
    whole = normalized_job(space, random)
    whole["optimizer"]["learning_rate"] = 0.002
    job = with_train(divided(whole, 2), rank="auto", world_size="auto")
    endless = job | {"epochs": 10**6, "checkpoint_every": 0.001}
    with running(launcher(name, 2) + space.command(endless)) as broken:
        await_checkpoint(space)
        trainers_under(broken.pid)[1].kill()
        assert ending_of(broken).returncode != 0
    length = {"epochs": iterations_in(space) // 6 + 2}
    with running(launcher(name, 2) + space.command(job | length, "--resume", "--json")) as resumed:
        result = ending_of(resumed)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("resuming after") == 1
    assert not list(space.path.glob("**/.stoker-ranks-*"))
    assert_ends_as(space, json.loads(result.stdout), outcome_of_one_rank(space, whole | length))

    resumed = space.results()
    space.train(job | length, "--overwrite", "--ranks", "2")
    assert space.results() == resumed


def test_a_run_goes_on_with_other_numbers_of_ranks(space, random):
    job = normalized_job(space, random) | {"epochs": 4}
    outcome = outcome_of_one_rank(space, job)
    space.train(divided(job, 2) | {"epochs": 1}, "--ranks", "2")
    said = space.failure(divided(job, 2), "--resume", "--ranks", "5", status=2)
    assert "takes 12 samples in a step, which 5 ranks can't share" in said
    said = space.failure(with_train(job, batch_size=5), "--resume", "--ranks", "2", status=2)
    assert '"train.batch_size" has changed' in said
    space.train(divided(job, 2) | {"epochs": 2}, "--resume", "--ranks", "3")
    space.train(divided(job, 2) | {"epochs": 3}, "--resume")
    assert_ends_as(space, space.train(divided(job, 4), "--resume", "--ranks", "4"), outcome)


@pytest.mark.parametrize("shuffle", [False, "pooled"])
def test_in_the_other_orders_an_epoch_starts_again_on_another_number(space, shuffle):
    job = with_train(job_too_large_to_cache(space, shuffle), batch_size=1)

    def take_some_steps(*flags):
        command = space.command(job | {"checkpoint_every": 0.001}, "--resume", "--json", *flags)
        before = iterations_in(space)
        with running(command) as trainer:
            wait_until(lambda: iterations_in(space) > before)
            trainer.terminate()
            report = json.loads(ending_of(trainer).stdout)
        return report["stopped_at"]["step"], " ".join(report["warnings"])

    take_some_steps("--ranks", "2")
    steps, said = take_some_steps("--ranks", "2")
    assert (steps, "again" in said) == (iterations_in(space), False)
    more, said = take_some_steps()
    assert f"epoch 1 starts again, with the weights of its step {steps}" in said
    assert iterations_in(space) == steps + more


def test_a_pass_that_spans_epochs_starts_anew_on_another_number(space):
    """Each visit to a row moves its embedding by 1."""
    space.write_data("train.h5", x=np.arange(96)[:, None], y=np.full((96, 1, 1), 1000.0))
    table = layer("Embedding", input_dim=96, output_dim=1, embeddings_initializer="zeros")
    train = {"files": "train.h5", "batch_size": 4, "shuffle": False, "steps_per_epoch": 6}
    job = {"train": train, "inputs": ["x"], "targets": ["y"], "loss": "mae"}
    job |= {"model": sequential([1], table, dtype="int32")}
    job |= {"optimizer": {"name": "sgd", "learning_rate": 8}}

    def visits():
        return learned(space)["weights/layers/embedding/vars/0"]

    space.train(job, "--ranks", "2")
    before = visits()
    (warning,) = space.train(job | {"epochs": 2}, "--resume")["warnings"]
    assert "a new pass over the data starts here" in warning
    assert space.train(job | {"epochs": 3}, "--resume")["warnings"] == []
    np.testing.assert_equal(visits() - before, 1)


def test_the_resolved_job_repeats_the_run_and_never_a_share_of_it(space, random):
    job = divided(normalized_job(space, random), 2)
    report = space.train(job, "--ranks", "2")
    resolved = json.loads((space.output / "resolved_job.json").read_text())
    assert '"world_size" is 2, but this run has 1 rank' in space.failure(resolved, status=2)
    assert space.train(resolved, "--overwrite", "--ranks", "2")["history"] == report["history"]
    assert space.evaluate(resolved)["scores"] == pytest.approx(report["test"], rel=1e-5)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"rank": 0, "world_size": 2}, "would read the same share"),
        ({"world_size": 3}, '"world_size" is 3, but this run has 2 ranks'),
    ],
)
def test_keys_that_would_leave_data_out_are_refused(space, small_job, keys, said):
    job = with_train(small_job, **keys)
    assert said in space.failure(job, "--ranks", "2", status=2)
    with tasks(space.command(job), count=2) as (task,):
        assert said in ending_of(task).stderr
    assert not space.output.exists()


def test_a_world_size_of_1_is_a_model_for_each_task(space, small_job):
    job = with_train(small_job, world_size=1)
    with tasks(space.command(job, "--json"), count=2) as (task,):
        report = json.loads(ending_of(task).stdout)
    assert report["history"] == space.train(job, "--overwrite")["history"]


@pytest.mark.parametrize(
    "across",
    [
        lambda x: x - keras.ops.mean(x, axis=0, keepdims=True),
        lambda x: keras.ops.softmax(x, axis=0),
        lambda x: keras.ops.matmul(keras.ops.matmul(x, keras.ops.transpose(x)), x),
    ],
)
def test_a_model_that_works_across_its_batch_is_refused(space, small_job, across):
    x = keras.Input((12, 2))
    hidden = across(keras.layers.Dense(211)(keras.layers.Flatten()(x)))
    model = json.loads(keras.Model(x, keras.layers.Dense(3, "softmax")(hidden)).to_json())
    said = space.failure(small_job | {"model": model}, "--ranks", "2", status=2)
    assert "works across the samples of a batch" in said


def test_the_other_commands_under_a_launcher(space, random):
    job = normalized_job(space, random)
    report = space.train(job)
    expected = space.predict(job)

    def run_twice(verb, *flags, second=None):
        commands = [space.command(job, *own, verb=verb) for own in (flags, second or flags)]
        with tasks(*commands) as both:
            results = [ending_of(task) for task in both]
        assert [result.returncode for result in results] == [0, 0], results
        return [result.stdout for result in results]

    assert all("nothing is wrong" in said for said in run_twice("check", "--resume"))
    for said in run_twice("evaluate", "--json"):
        assert json.loads(said)["scores"] == pytest.approx(report["test"])
    one, two, three = (space.path / f"{name}.h5" for name in ("one", "two", "three"))
    assert ["wrote" in said for said in run_twice("predict", "-o", one)] == [True, False]
    run_twice("predict", "-o", two, second=("-o", three))
    for path in (one, two, three):
        with h5py.File(path) as file:
            np.testing.assert_equal({name: file[name][()] for name in file}, expected)
