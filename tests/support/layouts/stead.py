"""STEAD and SeisBench: waveforms in HDF5, and labels in a CSV whose order is not the names'.

stead.hdf5: data/<trace_name> is (600, 3), with the labels in attributes too; a noise trace has ""
for its arrival. waveforms.hdf5 (SeisBench): data/bucketK is (traces, 3, 600), and metadata.csv
names a trace as "bucketK$i,:3,:600". Both give the same samples, in the CSV's order.
"""

import csv
from pathlib import Path

import h5py
import numpy as np

BUCKETS = [20] * 11 + [7]


def make(dir, seed=0):
    rng, dir, rows = np.random.default_rng(seed), Path(dir), []
    with h5py.File(dir / "stead.hdf5", "w") as f, h5py.File(dir / "waveforms.hdf5", "w") as blocks:
        blocks["data_format/dimension_order"], blocks["data_format/component_order"] = "CW", "ENZ"
        for b, count in enumerate(BUCKETS):
            waves = rng.normal(size=(count, 600, 3)).astype("f4")
            blocks[f"data/bucket{b}"] = waves.transpose(0, 2, 1)
            for i, wave in enumerate(waves):
                is_noise = rng.random() < 0.2
                name = (
                    f"S{rng.integers(100, 130)}.TA_2015{len(rows):06}_{'NO' if is_noise else 'EV'}"
                )
                labels = {
                    "p_arrival_sample": "" if is_noise else float(rng.integers(50, 300)),
                    "trace_category": "noise" if is_noise else "earthquake_local",
                }
                f.create_dataset(f"data/{name}", data=wave).attrs.update(labels)
                rows.append(
                    (
                        name,
                        f"bucket{b}${i},:3,:600",
                        *labels.values(),
                        "dev" if b % 4 == 3 else "train",
                    )
                )
    for column, file in enumerate(["stead.csv", "metadata.csv"]):
        with open(dir / file, "w", newline="") as out:
            writer = csv.writer(out)
            writer.writerow(["trace_name", "p_arrival_sample", "trace_category", "split"])
            writer.writerows((row[column], *row[2:]) for row in rows)


def reference(dir, split=None):
    with h5py.File(Path(dir) / "stead.hdf5") as f, open(Path(dir) / "stead.csv") as table:
        return [
            {
                "name": row["trace_name"],
                "wave": f["data"][row["trace_name"]][()],
                "p": np.float32(row["p_arrival_sample"] or "nan"),
                "is_noise": row["trace_category"] == "noise",
            }
            for row in csv.DictReader(table)
            if split in (None, row["split"])
        ]
