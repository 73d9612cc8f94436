"""Jobs for several ranks, and the ways to start them."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import sys

import h5py
import numpy as np
import psutil
import pytest

from tests.support.processes import PATIENCE, wait_until

LAUNCHES = itertools.count(1)


def layer(kind, **config):
    return {"class_name": kind, "config": config}


def sequential(shape, *layers, dtype="float32"):
    layers = [layer("InputLayer", shape=shape, dtype=dtype), *layers]
    return {"class_name": "Sequential", "config": {"layers": layers}}


def normalized_job(space, random, rows=61):
    """Its data lies far from 0, where careless sums of squares would lose the variance."""
    for name, count in (("train.h5", rows), ("validation.h5", 25), ("test.h5", 13)):
        x = random.normal(size=(count, 6, 2)).astype("float32")
        space.write_data(name, x=x + 50, y=x[:, :3, 0].argmax(axis=1), w=random.random(count) + 0.1)
    penalty = {"class_name": "L2", "config": {"l2": 0.01}}
    return {
        "train": {"files": "train.h5", "batch_size": 12},
        "validation": {"files": "validation.h5"},
        "test": {"files": "test.h5"},
        "model": sequential(
            [6, 2],
            layer("BatchNormalization", momentum=0.5),
            layer("Conv1D", filters=4, kernel_size=3, use_bias=False, kernel_regularizer=penalty),
            layer("BatchNormalization", momentum=0.5),
            layer("Activation", activation="tanh", activity_regularizer=penalty),
            layer("Flatten"),
            layer("Dense", units=3, activation="softmax"),
        ),
        "inputs": ["x"],
        "targets": ["y"],
        "sample_weight": "w",
        "loss": "sparse_categorical_crossentropy",
        "optimizer": {"name": "sgd", "learning_rate": 0.05, "momentum": 0.5, "global_clipnorm": 1},
        "metrics": ["accuracy"],
        "epochs": 2,
        "threads": 1,
    }


def with_train(job, **keys):
    return job | {"train": job["train"] | keys}


def divided(job, ranks):
    return with_train(job, batch_size=job["train"]["batch_size"] // ranks)


def learned(space, output="out"):
    """The weights and the optimizer's state."""
    found = {}
    with h5py.File(space.path / output / "checkpoint.h5") as file:
        names = []
        file.visit(names.append)
        for name in names:
            if name.startswith(("weights/", "optimizer/")) and isinstance(file[name], h5py.Dataset):
                found[name] = file[name][()]
    return found


def outcome_of_one_rank(space, job):
    report = space.train(job | {"output": "alone"})
    return learned(space, "alone"), report["history"], report["test"]


def iterations_in(space):
    has_begun = (space.output / "checkpoint.h5").exists()
    return int(learned(space)["optimizer/iterations"]) if has_begun else 0


def assert_ends_as(space, report, outcome):
    weights, history, test = outcome
    assert learned(space).keys() == weights.keys()
    for name, values in learned(space).items():
        np.testing.assert_allclose(values, weights[name], rtol=2e-4, atol=2e-5, err_msg=name)
    assert report["history"] == {key: pytest.approx(history[key], rel=2e-4) for key in history}
    assert report["test"] == (test and pytest.approx(test, rel=2e-4))


def launcher(name, ranks):
    """What goes before a command."""
    if name == "mpirun":
        flags = "--allow-run-as-root --oversubscribe --bind-to none"
        flags += " --mca odls_base_sigkill_timeout 0"
        # Open MPI 5 refuses the loopback where there is another interface.
        if " 4." in subprocess.check_output(["mpirun", "--version"], text=True):
            flags += " --mca oob_tcp_if_include lo --mca plm_rsh_agent false"  # it needs no ssh
        return ["mpirun", *flags.split(), "-n", str(ranks)]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--no-python --nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {port}"
    return [sys.executable, "-m", "torch.distributed.run", *flags.split()]


@contextlib.contextmanager
def running(command, **variables):
    """In a process group of its own, with standard error and output as text."""
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    with subprocess.Popen(
        command, text=True, env=environment, start_new_session=True, **pipes
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for trainer in trainers_under(process.pid):
                    trainer.kill()
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def tasks(*commands, count=None):
    """As a launcher would start them, but for one that does nothing when a task ends."""
    variables = {"WORLD_SIZE": count or len(commands), "MASTER_PORT": next(LAUNCHES)}
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(running(command, RANK=rank, **variables))
            for rank, command in enumerate(commands)
        ]


def ending_of(process):
    output, errors = process.communicate(timeout=PATIENCE)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def trainers_under(pid):
    """In the order in which they started, which is that of their ranks."""
    found = []
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.name() == "stoker-trainer":
                found.append(process)
    return sorted(found, key=lambda process: (process.create_time(), process.pid))


def await_checkpoint(space):
    wait_until((space.output / "checkpoint.h5").exists)
