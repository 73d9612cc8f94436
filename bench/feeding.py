"""As fast as memory: the time of a training step, fed from disk and from arrays in RAM."""

from __future__ import annotations

import gc
import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import h5py
import keras
import numpy as np
import torch
import torch._dynamo  # which each trial's optimizer would otherwise import anew

from bench import by_hand, machine, peers
from bench.data import Array
from bench.h5py_batches import H5pyBatches
from bench.report import Suite, figure, heading, row, spread, verdict
from bench.trial import Batches, Reader, shuffled_rows, stoker_reader
from bench.workloads import Workload

BATCH_SIZE = 32
SLEEP_SECONDS = 0.005
UNTIMED_STEPS = 5
ROWS_IN_RAM = 4096
FILTERS = 128
MOST_SLOWDOWN = 1.05
IN_RAM = "arrays in RAM"

Step = Callable[[Mapping[str, Any]], None]


def run(suite: Suite) -> None:
    workload = replace(suite.workload("disk"), batch_size=BATCH_SIZE)
    shuffled_rows(workload)
    heading(
        f"Fed from disk, in batches of {BATCH_SIZE}",
        "consumer",
        "fed by",
        "ms a step",
        "of RAM's, round by round",
        "",
    )
    consumers: dict[str, Callable[[], dict[str, list[float]]]] = {
        "sleep": partial(_compare_loops, suite, workload, _sleeping_step),
        "PyTorch": partial(_compare_loops, suite, workload, _torch_step),
        "Keras": lambda: machine.isolated(partial(_compare_fits, suite, workload))[0],
    }
    for title, compare in consumers.items():
        if not suite.wants(title.lower()):
            continue
        times = compare()
        for name, measured in times.items():
            ratio = statistics.median(a / b for a, b in zip(measured, times[IN_RAM], strict=True))
            judged = verdict(ratio <= MOST_SLOWDOWN) if name == "Stoker" else ""
            row(
                title, name, spread([1000 * each for each in measured]), f"{figure(ratio)}x", judged
            )


def _arrays(workload: Workload) -> dict[str, Array]:
    with h5py.File(workload.path) as file:
        return {name: file[name][:ROWS_IN_RAM] for name in workload.names}


def _from_ram(workload: Workload) -> Batches:
    arrays = _arrays(workload)
    while True:
        for rows in np.random.permutation(ROWS_IN_RAM).reshape(-1, BATCH_SIZE):
            yield {name: array[rows] for name, array in arrays.items()}


def _compare_loops(
    suite: Suite, workload: Workload, make_step: Callable[[Workload], Step]
) -> dict[str, list[float]]:
    readers = [Reader(IN_RAM, "", partial(_from_ram, workload)), stoker_reader(workload)]
    if suite.with_peers:
        data_loader = partial(peers.data_loader, H5pyBatches(workload, True), 8)
        readers += [Reader("DataLoader, 8 workers", "", data_loader), by_hand.readers(workload)[0]]

    def loop(reader: Reader) -> float:
        gc.freeze()
        step = make_step(workload)
        ends = []
        for batch in reader.batches():
            step(batch)
            ends.append(time.perf_counter())
            if _is_enough(ends, suite):
                break
        workload.check(batch)
        return _mean_step(ends)

    def trial(reader: Reader) -> float:
        workload.prepare()
        return machine.isolated(partial(loop, reader))[0]

    return suite.alternate({reader.name: partial(trial, reader) for reader in readers})


def _is_enough(ends: list[float], suite: Suite) -> bool:
    return len(ends) > UNTIMED_STEPS and ends[-1] - ends[UNTIMED_STEPS] > suite.seconds


def _mean_step(ends: list[float]) -> float:
    return float(np.mean(np.diff(ends[UNTIMED_STEPS:])))


def _sleeping_step(workload: Workload) -> Step:
    return lambda batch: time.sleep(SLEEP_SECONDS)


def _torch_step(workload: Workload) -> Step:
    nn = torch.nn
    towers = nn.ModuleList(
        nn.Sequential(
            nn.Conv1d(4, FILTERS, 8, 4),
            nn.ReLU(),
            nn.Conv1d(FILTERS, FILTERS, 8, 2),
            nn.ReLU(),
            nn.AdaptiveAvgPool1d(1),
            nn.Conv1d(FILTERS, 1, 1),
        )
        for _ in workload.data.names
    )
    optimizer = torch.optim.Adam(towers.parameters())

    def step(batch: Mapping[str, Any]) -> None:
        *inputs, target = (torch.as_tensor(batch[name]) for name in workload.names)
        outputs = [tower(x.transpose(1, 2).tanh()) for tower, x in zip(towers, inputs, strict=True)]
        loss: Any = nn.functional.l1_loss(torch.cat(outputs, 2).sum(2), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def _keras_model(workload: Workload) -> Any:
    layers = keras.layers
    inputs = [keras.Input(workload.data.row_shape) for _ in workload.data.names]
    outputs = []
    for x in inputs:
        x = layers.Conv1D(FILTERS, 8, 4, activation="relu")(keras.ops.tanh(x))
        x = layers.Conv1D(FILTERS, 8, 2, activation="relu")(x)
        outputs.append(layers.Dense(1)(layers.GlobalAveragePooling1D()(x)))
    model = keras.Model(inputs, layers.Add()(outputs))
    model.compile("adam", "mae")
    return model


def _compare_fits(suite: Suite, workload: Workload) -> dict[str, list[float]]:
    """All in one process, as a model takes seconds to compile."""
    gc.freeze()
    multiprocessing.set_start_method("fork", force=True)
    model = _keras_model(workload)
    *inputs, target = _arrays(workload).values()

    def fit(*data: Any, **keywords: Any) -> float:
        ends = []

        def after_step(step: int, logs: object) -> None:
            ends.append(time.perf_counter())
            model.stop_training = _is_enough(ends, suite)

        workload.prepare()
        timer = keras.callbacks.LambdaCallback(on_train_batch_end=after_step)
        model.fit(*data, **keywords, callbacks=[timer], verbose=0)
        return _mean_step(ends)

    def fit_by_stoker() -> float:
        with workload.loader() as loader:
            return fit(loader.keras(workload.data.names, "y"))

    runs: dict[str, Callable[[], float]] = {
        IN_RAM: partial(fit, inputs, target, batch_size=BATCH_SIZE),
        "Stoker": fit_by_stoker,
    }
    if suite.with_peers:
        source = H5pyBatches(workload, True)
        runs["PyDataset"] = lambda: fit(peers.PyDataset(source, 0))
    return suite.alternate(runs)
