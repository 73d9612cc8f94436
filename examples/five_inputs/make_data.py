#!/usr/bin/env python3
"""Writes train.h5 and test.h5, each with data_X_0 to data_X_4 of (N, 1000, 4) and data_Y of (N, 1).

Each input is noise plus a wave of random strength, and data_Y is a weighted sum of the five
strengths, so a net needs every input to predict it. Its variance is 1, which is therefore the mean
squared error of an output that has learnt nothing.

A row takes 80 kB, so --rows 110000 makes 8.8 GB. Memory use does not grow with the rows.
"""

import argparse
from pathlib import Path

import h5py
import numpy as np

LENGTH = 1000
CHANNELS = 4
WAVE_PERIODS = (6, 9, 13, 18, 24)
INPUT_WEIGHTS = np.array([1.0, -0.8, 0.6, -0.9, 0.7])
ROWS_AT_ONCE = 128
MOST_TEST_ROWS = 1024


def write_file(path: Path, rows: int, random: np.random.Generator) -> None:
    steps = np.arange(LENGTH)[:, None] + np.arange(CHANNELS)
    waves = [np.sin(2 * np.pi * steps / period).astype(np.float32) for period in WAVE_PERIODS]
    with h5py.File(path, "w") as file:
        inputs = [
            file.create_dataset(f"data_X_{i}", (rows, LENGTH, CHANNELS), np.float32)
            for i in range(len(waves))
        ]
        target = file.create_dataset("data_Y", (rows, 1), np.float32)
        for start in range(0, rows, ROWS_AT_ONCE):
            count = min(ROWS_AT_ONCE, rows - start)
            strengths = random.random((count, len(waves)), np.float32)
            for dataset, wave, strength in zip(inputs, waves, strengths.T, strict=True):
                values = random.random((count, LENGTH, CHANNELS), np.float32)
                values -= 0.5
                values += 2 * strength[:, None, None] * wave
                dataset[start : start + count] = values
            standardised = (strengths - 0.5) * np.sqrt(12) / np.linalg.norm(INPUT_WEIGHTS)
            target[start : start + count, 0] = standardised @ INPUT_WEIGHTS
    print(f"{path}: {rows:,} rows, {path.stat().st_size / 1e6:,.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4096, help="in train.h5 (default: 4096)")
    parser.add_argument("--output-dir", type=Path, default=Path(__file__).parent)
    arguments = parser.parse_args()
    if arguments.rows < 1:
        parser.error("--rows must be 1 or more")

    arguments.output_dir.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    test_rows = min(MOST_TEST_ROWS, max(1, arguments.rows // 8))
    write_file(arguments.output_dir / "train.h5", arguments.rows, random)
    write_file(arguments.output_dir / "test.h5", test_rows, random)


if __name__ == "__main__":
    main()
