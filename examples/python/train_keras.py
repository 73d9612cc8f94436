#!/usr/bin/env python3
"""The five-input job in Keras, on any back end.

python examples/five_inputs/make_data.py
python examples/python/train_keras.py examples/five_inputs
"""

import sys
from pathlib import Path

import keras

import stoker

INPUTS = [f"data_X_{i}" for i in range(5)]


def build_model() -> keras.Model:
    inputs = [keras.Input((1000, 4)) for _ in INPUTS]
    branches = [
        keras.layers.GlobalAveragePooling1D()(keras.layers.Conv1D(8, 9, 4, activation="relu")(x))
        for x in inputs
    ]
    hidden = keras.layers.Dense(32, "relu")(keras.layers.Concatenate()(branches))
    return keras.Model(inputs, [keras.layers.Dense(1)(hidden) for _ in range(2)])


def main(directory: Path) -> None:
    train = stoker.Loader(
        directory / "train.h5",
        fields={**{name: name for name in INPUTS}, "y": {"dataset": "data_Y", "scale": -1}},
        batch_size=64,
        memory="512MiB",
    )
    valid = train.derive(files=directory / "test.h5")

    model = build_model()
    model.compile(keras.optimizers.Adam(0.01), loss=["mse", "mse"])
    history = model.fit(
        train.keras(x=INPUTS, y=["y", "y"]),
        validation_data=valid.keras(x=INPUTS, y=["y", "y"]),
        epochs=3,
        callbacks=[keras.callbacks.EarlyStopping(patience=2)],
    )
    print(f"test loss {history.history['val_loss'][-1] / 2:.4f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
