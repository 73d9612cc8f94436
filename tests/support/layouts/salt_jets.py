"""ATLAS salt: compound `jets` (N,) and `tracks` (N, 40), LZF, with a `valid` member.

Invalid tracks hold NaN in floats and -1 or 0 in integers. A sample has chosen members as float32,
zero where not valid, the mask, and labels. Statistics count valid tracks only.
"""

from pathlib import Path

import h5py
import numpy as np

JET = ["pt_btagJes", "eta_btagJes"]
TRACK = ["d0", "z0SinTheta", "qOverP", "numberOfPixelHits", "numberOfSCTHoles"]


def make(dir, n=3000, seed=0):
    rng = np.random.default_rng(seed)
    jets = np.zeros(
        n, [(JET[0], "f4"), (JET[1], "f4"), ("flavour_label", "i4"), ("eventNumber", "i8")]
    )
    jets[JET[0]], jets[JET[1]] = 2e4 + rng.exponential(6e4, n), rng.uniform(-2.5, 2.5, n)
    jets["flavour_label"] = rng.choice(3, n, p=[0.7, 0.2, 0.1])
    jets["eventNumber"] = 2**40 + np.arange(n) // 3
    types = [
        *zip(TRACK, ["f2", "f2", "f4", "u1", "i1"], strict=True),
        ("ftagTruthOriginLabel", "i4"),
        ("valid", "?"),
    ]
    tracks = np.zeros((n, 40), types)
    valid = tracks["valid"] = np.arange(40) < rng.poisson(8, (n, 1))
    for name in TRACK[:3]:
        tracks[name] = np.where(valid, rng.normal(size=valid.shape), np.nan)
    tracks[TRACK[3]] = np.where(valid, rng.integers(3, 7, valid.shape), 0)
    tracks[TRACK[4]] = np.where(valid, rng.integers(0, 3, valid.shape), -1)
    tracks["ftagTruthOriginLabel"] = np.where(valid, rng.integers(0, 8, valid.shape), -1)
    with h5py.File(Path(dir) / "pp_output_train.h5", "w") as f:
        f.create_dataset("jets", data=jets, chunks=(100,), compression="lzf")
        f.create_dataset("tracks", data=tracks, chunks=(100, 40), compression="lzf")


def reference(dir, num_tracks=40, normalize=False):
    with h5py.File(Path(dir) / "pp_output_train.h5") as f:
        jets, tracks = f["jets"][()], f["tracks"][:, :num_tracks]
    valid = tracks["valid"]
    x = np.stack([tracks[m].astype("f8") for m in TRACK], -1)
    if normalize:
        x = (x - x[valid].mean(0)) / x[valid].std(0)
    x[~valid] = 0
    return [
        {
            "jets": np.array([jets[m][i] for m in JET], "f4"),
            "tracks": x[i].astype("f4"),
            "valid": valid[i],
            "flavour": np.int64(jets["flavour_label"][i]),
            "origin": tracks["ftagTruthOriginLabel"][i].astype("i8"),
        }
        for i in range(len(jets))
    ]
