"""fastMRI: a file a volume; kspace is complex64 (slices, coils, height, width).

Coils and width differ between files. A sample is a slice, with the file's attributes `max` and
`norm`, the file's own `mask` (width,), and the file's and slice's numbers, which are needed to
put the volume together again. Batches are usually of one.
"""

from pathlib import Path

import h5py
import numpy as np

SHAPES = [(6, 4, 64, 36), (5, 4, 64, 36), (7, 4, 64, 40), (4, 6, 64, 32)]


def make(dir, seed=0):
    rng = np.random.default_rng(seed)
    for v, shape in enumerate(SHAPES):
        with h5py.File(Path(dir) / f"file{1000000 + v}.h5", "w") as f:
            f["kspace"] = ((rng.normal(size=shape) + 1j * rng.normal(size=shape)) * 1e-5).astype(
                "c8"
            )
            target = (rng.random((shape[0], 32, 32)) * 1e-4).astype("f4")
            f["reconstruction_rss"] = target
            f["mask"] = (rng.random(shape[-1]) < 0.25).astype("f4")
            f["ismrmrd_header"] = "<ismrmrdHeader/>"
            f.attrs.update(
                max=float(target.max()),
                norm=float(np.linalg.norm(target)),
                acquisition=["CORPD_FBK", "CORPDFS_FBK"][v % 2],
                patient_id=f"p{v // 2}",
            )


def reference(dir):
    samples = []
    for v, path in enumerate(sorted(Path(dir).glob("file*.h5"))):
        with h5py.File(path) as f:
            for s in range(len(f["kspace"])):
                samples.append(
                    {
                        "kspace": f["kspace"][s],
                        "target": f["reconstruction_rss"][s],
                        "mask": f["mask"][()],
                        "max": f.attrs["max"],
                        "file": v,
                        "slice": s,
                    }
                )
    return samples
