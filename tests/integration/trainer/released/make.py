"""Stores what a release's trainer and service write, for test_released.py.

python tests/integration/trainer/released/make.py BIN_OF_THE_RELEASE COMMIT.tar.gz
"""

import functools
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import keras
import numpy as np
from keras import layers

# Stored jobs name it, so the test has to know it.
FOLDER = Path("/tmp/stoker-released")


def write_inputs():
    random = np.random.default_rng(0)
    for name, rows in (("train.h5", 400), ("test.h5", 40)):
        x = random.normal(size=(rows, 6)).astype("float32")
        with h5py.File(FOLDER / name, "w") as file:
            file.update(x=x, y=x[:, :3].argmax(axis=1), good=np.arange(rows) % 10 > 0)
    stack = [layers.Dense(8, "tanh"), layers.BatchNormalization(), layers.Dropout(0.2)]
    given = keras.Input((6,))
    hidden = functools.reduce(lambda x, layer: layer(x), stack, given)
    model = keras.Model(given, [layers.Dense(3, "softmax")(hidden), layers.Dense(1)(hidden)])
    losses = ["sparse_categorical_crossentropy", keras.losses.Huber()]
    model.compile("adam", losses, metrics=[["accuracy"], []])
    model.fit(x, [x[:, :3].argmax(axis=1)] * 2, verbose=0)
    # As Keras 3.15 saves it.
    keras.losses.Huber.get_config = keras.losses.Loss.get_config
    model.save(FOLDER / "start.keras")


def write_job(name, epochs):
    job = {"train": {"files": "train.h5", "batch_size": 4, "rows": "good"}}
    job["validation"] = {"files": "test.h5"}  # with every row
    job |= {"model": "start.keras", "inputs": "x", "targets": ["y", "y"], "epochs": epochs}
    job |= {"early_stopping": {"patience": 99, "restore_best_weights": True}}
    job |= {"device": "cpu", "threads": 1, "checkpoint_every": 1e-9, "output": name}
    (FOLDER / f"{name}.json").write_text(json.dumps(job))
    return FOLDER / f"{name}.json"


def await_mid_epoch(output):
    while True:
        time.sleep(0.001)
        if (output / "history.json").exists():
            with h5py.File(output / "checkpoint.h5", locking=False) as file:
                if 5 < json.loads(file["train/sums"][()])["steps"] < 50:
                    return


def main(programs, archive):
    FOLDER.mkdir()
    write_inputs()
    stoker, socket = programs / "stoker", FOLDER / "socket"
    subprocess.run([stoker, "train", write_job("unbroken", 6)], check=True)
    with subprocess.Popen([stoker, "train", write_job("stopped", 6)]) as trainer:
        await_mid_epoch(FOLDER / "stopped")
        trainer.terminate()
    command = [programs / "stokerd", "--socket", socket, "--state-dir", FOLDER / "state"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as daemon:
        daemon.stderr.readline()
        subprocess.run([stoker, "submit", write_job("submitted", 6), "--socket", socket])
        await_mid_epoch(FOLDER / "submitted")
        daemon.terminate()
    subprocess.run(["tar", "czf", archive, "--exclude=socket*", "-C", FOLDER, "."], check=True)
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
