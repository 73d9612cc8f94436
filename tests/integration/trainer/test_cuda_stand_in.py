"""The CUDA back end's sources on the stand-in: what a job does about a device that is at fault.

`scripts/gpu-check --stand-in` is what shows them right on a sound one.
"""

import os
import subprocess
from collections import Counter

import numpy as np
import pytest
import rank_jobs

from tests.gpu import assemble
from tests.support.processes import BIN

BUILD = BIN.resolve().parent
pytestmark = pytest.mark.skipif(
    not (BUILD / "stand-in").exists(), reason="this build has no CUDA back end"
)


def make_kit(folder, module):
    assemble.add_programs(BUILD, folder)
    assemble.add_stand_in(BUILD, folder, module)
    return folder


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    return make_kit(tmp_path_factory.mktemp("sound"), "stand_in_cuda.so")


@pytest.fixture(scope="module")
def planted_kit(tmp_path_factory):
    return make_kit(tmp_path_factory.mktemp("planted"), "planted_cuda.so")


@pytest.fixture
def use(space, monkeypatch):
    def use(kit, **variables):
        space.program = kit / "bin/stoker"
        monkeypatch.setenv("LD_LIBRARY_PATH", str(kit / "lib"))
        for name, value in variables.items():
            monkeypatch.setenv(f"STAND_IN_{name.upper()}", value)

    return use


def layer(kind, name, **config):
    return {"class_name": kind, "config": {"name": name, **config}}


def with_layers(job, *layers):
    layers = [layer("InputLayer", "x", shape=[12, 2]), *layers]
    return job | {"model": {"class_name": "Sequential", "config": {"layers": layers}}}


@pytest.fixture
def job(small_job):
    """It makes every call of cuDNN that computes, and has a kernel of each sort."""
    return with_layers(
        small_job | {"device": "auto"},
        layer("Conv1D", "first", filters=4, kernel_size=3),
        layer("BatchNormalization", "norm"),
        layer("Conv1D", "second", filters=5, kernel_size=2, activation="relu"),
        layer("MaxPooling1D", "pool"),
        layer("GRU", "cell", units=2),
        layer("Dropout", "drop", rate=0.1),
        layer("Dense", "last", units=3, activation="softmax"),
    )


@pytest.mark.parametrize("mode", ["late", "bare"])
def test_a_sound_device_is_taken_and_reported(space, job, kit, use, mode):
    use(kit, mode=mode)
    on_cpu = space.train(job | {"device": "cpu"})
    facts = ("page_locked", "captured", "repeatable")
    assert [on_cpu[key] for key in ("device_check", *facts)] == [None, None, None, True]
    reports = [space.train(job, "--overwrite"), space.evaluate(job)]
    in_training, in_scoring = (report["device_check"]["operations"] for report in reports)
    assert in_training > in_scoring > len(job["model"]["config"]["layers"])
    for report in reports:
        assert (report["device"], report["warnings"]) == ("cuda:0", [])
        assert [report[key] for key in facts] == [mode == "late", mode == "late", True]
        assert "stand-in" in report["device_description"]
    for name, values in on_cpu["history"].items():
        np.testing.assert_allclose(reports[0]["history"][name], values, 1e-4)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("cudnnConvolutionForward", 'the convolution of the layer "first"'),
        ("cudnnConvolutionBackwardData", 'the convolution of the layer "second"'),
        ("cudnnConvolutionBackwardFilter", 'the convolution of the layer "second"'),
        ("cublasGemmEx", 'the matrix product of the layer "last"'),
        ("cudnnRNNForward", 'the recurrence of the layer "cell"'),
        ("cudnnRNNBackwardData_v8", 'the recurrence of the layer "cell"'),
        ("cudnnRNNBackwardWeights_v8", 'the recurrence of the layer "cell"'),
    ],
)
@pytest.mark.parametrize(("fault", "verb"), [("wrong", "is wrong"), ("refuse", "fails")])
def test_a_wrong_or_refused_call_is_named(space, job, kit, use, call, named, fault, verb):
    use(kit, fault=f"{fault}:{call}")
    line = space.failure(job | {"device": "cuda"}, status=1)
    assert named in line
    assert f"{verb} on cuda:0" in line
    assert not space.output.exists()


@pytest.mark.parametrize("fault", ["wrong:cublasGemmEx", "refuse:cudnnRNNForward"])
def test_auto_then_does_just_what_the_cpu_would(space, job, kit, use, fault):
    use(kit, fault=fault)
    on_cpu = space.train(job | {"device": "cpu"})
    results = space.results()
    report = space.train(job, "--overwrite")
    (warning,) = report["warnings"]
    assert warning.startswith("running on the CPU, since the ")
    for key in ("device", "cpus", "threads", "worker_cpus", "device_check", "page_locked"):
        assert report[key] == on_cpu[key]
    assert space.results() == results
    assert space.evaluate(job)["device"] == "cpu"


@pytest.mark.parametrize("fault", ["wrong_if_large", "wrong_inside"])
def test_a_library_that_is_wrong_only_for_the_jobs_own_batch_is_caught(space, job, kit, use, fault):
    use(kit, fault=f"{fault}:cudnnConvolutionForward")
    job = with_layers(
        job,
        layer("Conv1D", "wide", filters=400, kernel_size=3),
        layer("Flatten", "flat"),
        layer("Dense", "last", units=3, activation="softmax"),
    )
    job["train"]["batch_size"] = 40
    job["validation"]["batch_size"] = 2
    assert "in batches of 40, is wrong" in space.failure(job | {"device": "cuda"}, status=1)
    job["train"] |= {"batch_size": 2, "steps_per_epoch": 2}
    assert space.train(job)["device"] == "cuda:0"


@pytest.mark.parametrize("precision", ["tf32", "mixed_bfloat16"])
@pytest.mark.parametrize("batch_size", [1, 2, 7, 199])
def test_no_size_of_batch_raises_a_false_alarm(space, job, kit, use, batch_size, precision):
    use(kit, mode="eager")
    job = with_layers(
        job | {"device": "cuda", "epochs": 1, "precision": precision},
        layer("Conv1D", "first", filters=1, kernel_size=1),
        layer("BatchNormalization", "images"),
        layer("LSTM", "cell", units=5, activation="relu"),
        layer("Dense", "narrow", units=1),
        layer("BatchNormalization", "rows", epsilon=1e-5),
        layer("Dense", "last", units=3, activation="softmax"),
    )
    job["train"] |= {"batch_size": batch_size, "steps_per_epoch": 2}
    assert space.train(job)["device"] == "cuda:0"


def test_a_device_that_cannot_run_the_kernels_is_not_taken(space, job, kit, use):
    use(kit, fault="refuse:cudaLaunchKernel")
    (warning,) = space.train(job)["warnings"]
    assert "running on the CPU, since the GPU could not run Stoker's kernels" in warning


def test_a_model_too_large_for_the_device_fails_even_under_auto(space, job, kit, use):
    use(kit)
    space.write_data("train.h5", x=np.zeros((8192, 12, 2), "f4"), y=np.zeros(8192))
    wide = layer("Conv1D", "wide", filters=8192, kernel_size=1)
    job = with_layers(job, wide, layer("GlobalMaxPooling1D", "pool"))
    job["train"]["batch_size"] = 8192
    assert 'out of memory. Lower "batch_size"' in space.failure(job, status=1)


def test_only_the_backward_passes_that_run_need_an_algorithm(space, small_job, kit, use):
    job = small_job | {"device": "cuda"}
    use(kit, fault="refuse:cudnnConvolutionBackwardData")
    space.train(job)
    use(kit, fault="refuse:cudnnConvolutionBackwardFilter")
    space.evaluate(job)
    assert len(space.predict(job)["indices"]) == 50


def test_the_report_says_whether_a_run_repeats(space, job, kit, use):
    def twice():
        runs = [(space.train(job, "--overwrite")["repeatable"], space.results()) for _ in range(2)]
        return runs[0][0], runs[0] == runs[1]

    use(kit)
    assert twice() == (True, True)
    use(kit, fault="vary:cudnnConvolutionBackwardFilter")
    assert twice() == (False, False)


@pytest.mark.parametrize("mode", ["late", "bare"])
def test_each_precision_rounds_as_it_says_and_no_more(space, job, kit, use, mode):
    """A bare GPU has no TF32, and does bfloat16 by way of float32."""

    def loss(device, precision):
        keys = {"device": device, "precision": precision, "epochs": 1}
        return space.train(job | keys, "--overwrite")["history"]["loss"][0]

    use(kit, mode=mode)
    exact = loss("cuda", "float32")
    gap = abs(loss("cuda", "tf32") / exact - 1)
    assert 0 < gap < 2e-3 if mode == "late" else gap == 0
    mixed = loss("cuda", "mixed_bfloat16")
    assert mixed != exact
    assert mixed == pytest.approx(loss("cpu", "mixed_bfloat16"), rel=1e-2)


@pytest.fixture
def changing_job(job):
    """Its dropout's masks, its learning rate and Adam's correction differ in each of 35 steps."""
    rate = {"name": "cosine_decay", "initial_learning_rate": 0.01, "decay_steps": 40}
    return job | {"optimizer": {"name": "adam", "learning_rate": rate}, "epochs": 5}


def test_captured_steps_and_refused_captures_give_the_bits_of_plain_ones(
    space, changing_job, kit, use, tmp_path
):
    def run(fault):
        log = tmp_path / f"{fault}.log"
        use(kit, fault=fault, log=str(log))
        report = space.train(changing_job, "--overwrite")
        assert (report["device"], report["warnings"]) == ("cuda:0", [])
        return report["captured"], log.read_text().split().count("graph"), space.results()

    is_captured, replays, results = run("refuse:cudaHostRegister")
    assert is_captured
    assert replays > 35
    for fault in (
        "refuse:cudaStreamBeginCapture",
        "uncapturable:cudnnRNNBackwardData_v8",
        "refuse:cudaStreamEndCapture",
        "refuse:cudaGraphInstantiateWithFlags",
    ):
        assert run(fault) == (False, 0, results)


def test_a_frozen_argument_is_found_and_the_job_goes_on_with_plain_launches(
    space, changing_job, planted_kit, use
):
    use(planted_kit)
    assert "steps are captured" in space.run(changing_job).stdout
    results = space.results()
    use(planted_kit, planted="frozen_argument")
    said = space.run(changing_job, "--overwrite")
    assert "a captured step on cuda:0 differs from a plain one" in said.stdout + said.stderr
    assert "steps are not captured" in said.stdout
    assert space.results() == results


def test_a_steady_step_is_one_graph_and_one_wait(space, job, kit, use, tmp_path):
    use(kit, log=str(tmp_path / "log"))
    job["train"] |= {"batch_size": 20, "steps_per_epoch": 30}
    space.train(job | {"epochs": 1, "checkpoint_every": 3600})
    between_graphs = [
        Counter(calls.split()) for calls in (tmp_path / "log").read_text().split("graph")
    ]
    # The copies are of two fields, the step's numbers and its scores.
    steady = Counter(wait=1, copy=4, event=5)
    assert between_graphs.count(steady) >= 25


@pytest.mark.parametrize(("units", "is_persistent"), [(128, True), (129, False)])
def test_only_a_small_cell_is_one_kernel(space, job, kit, use, tmp_path, units, is_persistent):
    use(kit, log=str(tmp_path / "log"))
    cell = [layer("MaxPooling1D", "pool", pool_size=6), layer("GRU", "cell", units=units)]
    job = with_layers(job, *cell, layer("Dense", "last", units=3, activation="softmax"))
    del job["validation"]
    job["train"] |= {"batch_size": 2, "steps_per_epoch": 1}
    assert space.train(job)["device"] == "cuda:0"
    assert ("persistent" in (tmp_path / "log").read_text()) == is_persistent


def run_conformance(kit, name):
    command = [kit / "bin/trainer_tests", f"--gtest_filter=*.{name}/cuda"]
    environment = os.environ | {"STOKER_REQUIRE_GPU": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("planted", "mode", "test"),
    [
        ("no_wait_for_a_batch", "late", "UploadsFromTheRingAndFromElsewhere"),
        ("no_wait_for_a_free_slot", "eager", "UploadsFromTheRingAndFromElsewhere"),
        ("no_wait_for_the_staging_buffer", "bare", "UploadsFromTheRingAndFromElsewhere"),
        ("no_wait_for_a_result", "late", "ReadsAfterTheWorkThatCameBefore"),
        ("no_wait_for_an_answer", "late", "AnswersEachOfTwoStepsUnderWayInTurn"),
        ("wrong_leading_dimension", "late", "MultipliesMatricesInEveryArrangement"),
        ("wrong_gate_order", "late", "RunsCellsForwardAndBackward"),
        ("no_barrier", "late", "ReducesAlongEveryChoiceOfAxes"),
        ("frozen_argument", "late", "ALearnerRepeatsItsStepsBitForBitFromASavedState"),
    ],
)
def test_a_planted_fault_fails_the_conformance_suite(planted_kit, use, planted, mode, test):
    use(planted_kit, mode=mode)
    assert "[  PASSED  ] 1 test" in run_conformance(planted_kit, test).stdout
    use(planted_kit, planted=planted)
    assert run_conformance(planted_kit, test).returncode != 0


@pytest.mark.parametrize(
    ("planted", "named"),
    [
        ("no_wait_for_a_batch", "the upload of a batch is wrong"),
        ("wrong_leading_dimension", 'the matrix product of the layer "last" (Dense)'),
        ("wrong_gate_order", 'the recurrence of the layer "cell" (GRU)'),
        ("no_barrier", "a kernel of "),
    ],
)
def test_a_planted_fault_never_trains_a_model(space, job, planted_kit, use, planted, named):
    use(planted_kit, planted=planted)
    assert named in space.failure(job | {"device": "cuda"}, status=1)


def test_ranks_on_gpus_end_as_one_does_on_the_cpu(space, random, kit, use):
    job = rank_jobs.normalized_job(space, random)
    outcome = rank_jobs.outcome_of_one_rank(space, job)
    use(kit, gpus="3")
    job = rank_jobs.divided(job, 2) | {"device": "cuda", "checkpoint_every": 0.001}
    space.train(job | {"epochs": 1}, "--ranks", "2")
    report = space.train(job, "--resume", "--ranks", "3")
    assert report["captured"]
    rank_jobs.assert_ends_as(space, report, outcome)


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"gpus": "1"}, "ranks 0 and 1 have the same GPU"),
        ({"fault": "refuse:ncclAllReduce"}, "NCCL could not add up over the ranks"),
        ({"fault": "wrong:ncclAllReduce"}, "gives wrong sums over the ranks"),
        ({"fault": "hang:ncclBroadcast"}, "all ranks have waited"),
        ({"planted": "no_wait_for_the_ranks"}, "gives wrong sums over the ranks"),
    ],
)
def test_ranks_that_cannot_exchange_train_nothing(
    space, small_job, planted_kit, use, variables, said
):
    use(planted_kit, **{"gpus": "2"} | variables)
    flags = ["--hang-timeout", "2"] if "waited" in said else []
    assert said in space.failure(small_job | {"device": "auto"}, "--ranks", "2", *flags, status=1)
    assert not space.output.exists()


def test_a_rank_on_a_gpu_names_its_wrong_value(space, small_job, kit, use):
    use(kit, gpus="2")
    space.write_data("train.h5", x=np.zeros((200, 12, 2)), y=7 * (np.arange(200) == 150))
    job = rank_jobs.with_train(small_job, shuffle=False) | {"device": "cuda"}
    assert "holds 7 in row 150" in space.failure(job, "--ranks", "2", status=1)


def test_a_rank_that_dies_ends_one_that_waits_for_its_gpu(space, endless_job, kit, use):
    use(kit, gpus="2")
    job = endless_job | {"device": "cuda", "checkpoint_every": 0.001}
    with rank_jobs.running(space.command(job, "--ranks", "2")) as first:
        rank_jobs.await_checkpoint(space)
        rank_jobs.trainers_under(first.pid)[1].kill()
        result = rank_jobs.ending_of(first)
    assert result.returncode == 1
    assert "rank 1 (process" in result.stderr
