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


def write_job_of_old_meanings(name):
    """Each field, and the files together, would now be refused or be read in another way."""
    random = np.random.default_rng(1)
    for number, units in enumerate(["K", "degC"]):
        with h5py.File(FOLDER / f"odd{number}.h5", "w") as file:
            file["image"] = random.normal(size=(200, 3, 2, 3)).astype("f4")
            file["image"].attrs.update(units=units, missing_value=file["image"][0, 0, 0, 0])
            file["packed"] = random.integers(-3, 3, (200, 1), "i4")
            file["packed"].attrs.update(scale_factor=0.1, valid_min=0)
            file.create_dataset("half", (200, 1), "f4", chunks=(50, 1))[:100] = 1
            file.update({f"s{row}/y": np.float32([row / 200]) for row in range(200)})
    given = [keras.Input(shape) for shape in [(3, 2, 3), (1,), (1,)]]
    joined = layers.Concatenate()([layers.Flatten()(each) for each in given])
    model = FOLDER / "odd.keras"
    if not model.exists():
        keras.Model(given, layers.Dense(1)(joined)).save(model)
    fields = {"image": {"normalize": "standard"}, "packed": {"decode": "cf"}, "half": "half"}
    job = {"train": {"files": "odd*.h5", "fields": fields | {"y": "*/y"}, "batch_size": 4}}
    job |= {"validation": {"files": "test-odd.h5"}, "model": model.name, "inputs": list(fields)}
    shutil.copy(FOLDER / "odd1.h5", FOLDER / "test-odd.h5")
    job |= {"targets": "y", "loss": "mse", "epochs": 4}
    return save_job(job, name)


def write_job(name):
    job = {"train": {"files": "train.h5", "batch_size": 4, "rows": "good"}}
    job["validation"] = {"files": "test.h5"}  # with every row
    job |= {"model": "start.keras", "inputs": "x", "targets": ["y", "y"], "epochs": 6}
    job |= {"early_stopping": {"patience": 99, "restore_best_weights": True}}
    return save_job(job, name)


def save_job(job, name):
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
    for prefix, write in {"": write_job, "odd-": write_job_of_old_meanings}.items():
        subprocess.run([stoker, "train", write(f"{prefix}unbroken")], check=True)
        with subprocess.Popen([stoker, "train", write(f"{prefix}stopped")]) as trainer:
            await_mid_epoch(FOLDER / f"{prefix}stopped")
            trainer.terminate()
    command = [programs / "stokerd", "--socket", socket, "--state-dir", FOLDER / "state"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as daemon:
        daemon.stderr.readline()
        subprocess.run([stoker, "submit", write_job("submitted"), "--socket", socket])
        await_mid_epoch(FOLDER / "submitted")
        daemon.terminate()
    subprocess.run(["tar", "czf", archive, "--exclude=socket*", "-C", FOLDER, "."], check=True)
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
