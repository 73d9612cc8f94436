"""ALOHA and ACT: a file an episode, in raw/ (frames as arrays) and jpeg/ (compressed).

A sample is a step t: qpos and each camera's frame at t, and actions t .. t+chunk-1, padded with
zeros, with is_pad. Compressed frames are rows of uint8, zero-padded to the episode's longest JPEG,
so the width differs from file to file; compress_len is (cameras, steps).
"""

import io
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

CAMERAS = ["cam_high", "cam_left_wrist"]
LENGTHS = [150, 120, 130, 80]  # the last is shorter than a chunk of 100


def _frame(rng):
    coarse = Image.fromarray(rng.integers(0, 256, (4, 5, 3), "u1"))
    return np.asarray(coarse.resize((40, 30), Image.BILINEAR))


def _jpeg(frame):
    out = io.BytesIO()
    Image.fromarray(frame).save(out, "JPEG", quality=50)
    return np.frombuffer(out.getvalue(), "u1")


def make(dir, seed=0):
    rng = np.random.default_rng(seed)
    for e, n in enumerate(LENGTHS):
        qpos, qvel, action = rng.normal(size=(3, n, 14)).astype("f4")
        frames = {c: np.stack([_frame(rng) for _ in range(n)]) for c in CAMERAS}
        for kind in ("raw", "jpeg"):
            (Path(dir) / kind).mkdir(exist_ok=True)
            with h5py.File(Path(dir) / kind / f"episode_{e}.hdf5", "w") as f:
                f.attrs["sim"], f.attrs["compress"] = True, kind == "jpeg"
                f["observations/qpos"], f["observations/qvel"], f["action"] = qpos, qvel, action
                images = f.create_group("observations/images")
                if kind == "raw":
                    for c in CAMERAS:
                        images.create_dataset(c, data=frames[c], chunks=(1, 30, 40, 3))
                    continue
                coded = [[_jpeg(x) for x in frames[c]] for c in CAMERAS]
                lengths = np.array([[len(b) for b in camera] for camera in coded])
                f["compress_len"] = lengths.astype("f4")
                width = lengths.max()
                for c, camera in zip(CAMERAS, coded, strict=True):
                    rows = [np.pad(b, (0, width - len(b))) for b in camera]
                    images.create_dataset(c, data=rows, chunks=(1, width))


def reference(dir, kind="raw", chunk=100):
    samples = []
    for e in range(len(LENGTHS)):
        with h5py.File(Path(dir) / kind / f"episode_{e}.hdf5") as f:
            action = f["action"][()]
            for t in range(len(action)):
                frames = [f["observations/images"][c][t] for c in CAMERAS]
                if kind == "jpeg":
                    frames = [np.asarray(Image.open(io.BytesIO(b.tobytes()))) for b in frames]
                ahead = action[t : t + chunk]
                samples.append(
                    {
                        "images": np.stack(frames),
                        "qpos": f["observations/qpos"][t],
                        "action": np.pad(ahead, ((0, chunk - len(ahead)), (0, 0))),
                        "is_pad": np.arange(chunk) >= len(ahead),
                    }
                )
    return samples
