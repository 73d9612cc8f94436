"""The Well: a file a parameter value; fields are (trajectory, time, x, y[, component]).

A sample is a (trajectory, t) pair: n_in steps in and n_out steps out, with all fields stacked as
the last axis, and the file's scalar parameter.
"""

from pathlib import Path

import h5py
import numpy as np

FIELDS = ["t0_fields/density", "t0_fields/pressure", "t1_fields/velocity"]


def make(dir, seed=0):
    rng = np.random.default_rng(seed)
    for tcool, trajectories in ((0.03, 3), (0.1, 4)):
        with h5py.File(Path(dir) / f"layer_tcool_{tcool:.2f}.hdf5", "w") as f:
            f.attrs.update(tcool=tcool, n_trajectories=trajectories, n_spatial_dims=2)
            for name, size in (("time", 21), ("x", 16), ("y", 24)):
                f[f"dimensions/{name}"] = np.linspace(0, 1, size, dtype="f4")
            f["scalars/tcool"] = np.float32(tcool)
            for name in FIELDS:
                shape = (trajectories, 21, 16, 24) + ((2,) if name.startswith("t1") else ())
                f[name] = rng.normal(size=shape).astype("f4")
                f[name].attrs.update(sample_varying=True, time_varying=True)


def reference(dir, n_in=4, n_out=1):
    samples = []
    for path in sorted(Path(dir).glob("layer_*.hdf5")):
        with h5py.File(path) as f:
            parts = [f[n][()].reshape(*f[n].shape[:4], -1) for n in FIELDS]
            for run in np.concatenate(parts, -1):
                for t in range(len(run) - n_in - n_out + 1):
                    samples.append(
                        {
                            "input": run[t : t + n_in],
                            "tcool": f["scalars/tcool"][()],
                            "output": run[t + n_in : t + n_in + n_out],
                        }
                    )
    return samples
