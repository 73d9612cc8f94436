#!/usr/bin/env python3
"""Forecasts the next hour's temperature from the last 24 hours of weather, in Keras.

python examples/forecasting/make_data.py weather.csv weather.h5
python examples/forecasting/train.py weather.h5
"""

import sys
from pathlib import Path

import keras

import stoker

HOURS = 24
TEMPERATURE = 0


def open_loaders(path: Path) -> tuple[stoker.Loader, stoker.Loader, stoker.Loader]:
    """Training, validation and test data: successive parts of each airport's year."""
    readings = {"dataset": "readings", "missing": "drop", "normalize": "standard"}
    train = stoker.Loader(
        path,
        fields={
            "past": {**readings, "steps": [0, HOURS]},
            "next": {
                **readings,
                "steps": [HOURS, HOURS + 1],
                "columns": [TEMPERATURE],
                "shape": [1],
            },
        },
        window={"length": HOURS + 1},
        group="airport",
        split=[0, 0.7],
        split_by="within_groups",
        batch_size=256,
    )
    # These two are normalised by the training rows' statistics.
    return train, train.derive(split=[0.7, 0.85]), train.derive(split=[0.85, 1])


def main(path: Path) -> None:
    train, valid, test = open_loaders(path)
    keras.utils.set_random_seed(0)
    past = keras.Input(train.spec["fields"]["past"]["shape"])
    change = keras.layers.Dense(1, kernel_initializer="zeros")(keras.layers.GRU(16)(past))
    model = keras.Model(past, past[:, -1, TEMPERATURE : TEMPERATURE + 1] + change)
    model.compile(keras.optimizers.Adam(0.003), "mae")

    (degrees,) = train.spec["fields"]["next"]["normalize"]["std"]
    unchanged = model.evaluate(test.keras("past", "next"), verbose=0)
    model.fit(
        train.keras("past", "next"),
        validation_data=valid.keras("past", "next"),
        epochs=20,
        callbacks=[keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)],
        verbose=2,
    )
    trained = model.evaluate(test.keras("past", "next"), verbose=0)
    print(f"mean test error in °F: {unchanged * degrees:.3f} if the weather stays as it is")
    print(f"mean test error in °F: {trained * degrees:.3f} with the model")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
