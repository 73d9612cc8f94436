"""The CUDA back end's sources on the stand-in: what a job does about a device that is at fault.

`scripts/gpu-check --stand-in` is what shows them right on a sound one.
"""

import os
import subprocess

import numpy as np
import pytest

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
    """It makes every call of cuDNN and cuBLAS that computes."""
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


@pytest.mark.parametrize("mode", ["late", "unlocked"])
def test_a_sound_device_is_taken_and_reported(space, job, kit, use, mode):
    use(kit, mode=mode)
    on_cpu = space.train(job | {"device": "cpu"})
    assert [on_cpu[key] for key in ("device_check", "page_locked", "repeatable")] == [
        None,
        None,
        True,
    ]
    reports = [space.train(job, "--overwrite"), space.evaluate(job)]
    assert [report["device_check"]["operations"] for report in reports] == [11, 10]
    for report in reports:
        assert (report["device"], report["warnings"]) == ("cuda:0", [])
        assert (report["page_locked"], report["repeatable"]) == (mode == "late", True)
        assert "stand-in" in report["device_description"]
    for name, values in on_cpu["history"].items():
        np.testing.assert_allclose(reports[0]["history"][name], values, 1e-4)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("cudnnConvolutionForward", 'the convolution of the layer "first"'),
        ("cudnnConvolutionBackwardData", 'the convolution of the layer "second"'),
        ("cudnnConvolutionBackwardFilter", 'the convolution of the layer "first"'),
        ("cudnnConvolutionBackwardBias", 'the convolution of the layer "first"'),
        ("cudnnBatchNormalizationForwardTraining", 'the normalisation of the layer "norm"'),
        ("cudnnBatchNormalizationBackward", 'the normalisation of the layer "norm"'),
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


@pytest.mark.parametrize("fault", ["wrong:cublasSgemm", "refuse:cudnnRNNForward"])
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
        layer("Conv1D", "wide", filters=40, kernel_size=3),
        layer("Flatten", "flat"),
        layer("Dense", "last", units=3, activation="softmax"),
    )
    assert "in batches of 32, is wrong" in space.failure(job | {"device": "cuda"}, status=1)
    job["train"]["batch_size"] = 16
    assert space.train(job)["device"] == "cuda:0"


@pytest.mark.parametrize("batch_size", [1, 2, 7, 31, 199])
def test_no_size_of_batch_raises_a_false_alarm(space, job, kit, use, batch_size):
    use(kit, mode="eager")
    job = with_layers(
        job | {"device": "cuda", "epochs": 1},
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


def run_conformance(kit, name):
    command = [kit / "bin/trainer_tests", f"--gtest_filter=*.{name}/cuda"]
    environment = os.environ | {"STOKER_REQUIRE_GPU": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("planted", "mode", "test"),
    [
        ("no_wait_for_a_batch", "late", "UploadsFromTheRingAndFromElsewhere"),
        ("no_wait_for_a_free_slot", "eager", "UploadsFromTheRingAndFromElsewhere"),
        ("no_wait_for_the_staging_buffer", "unlocked", "UploadsFromTheRingAndFromElsewhere"),
        ("no_wait_for_a_result", "late", "CopiesRowsAndLeavesWhatLiesBetween"),
        ("wrong_leading_dimension", "late", "MultipliesMatricesInEveryArrangement"),
        ("wrong_gate_order", "late", "RunsCellsForwardAndBackward"),
        ("no_barrier", "late", "BendsRescalesAndAdds"),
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
        ("no_barrier", "is wrong on cuda:0"),
    ],
)
def test_a_planted_fault_never_trains_a_model(space, job, planted_kit, use, planted, named):
    use(planted_kit, planted=planted)
    assert named in space.failure(job | {"device": "cuda"}, status=1)
