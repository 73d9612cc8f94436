"""robomimic and LIBERO: one file, a group an episode (data/demo_N/...), lengths differ.

A sample is a step t of an episode: steps t-frame_stack+1 .. t+seq_length-1, with the edge step
repeated where they leave the episode, and a mask. Episodes go in numeric order (demo_2 before
demo_10). mask/train and mask/valid list episodes by name.
"""

from pathlib import Path

import h5py
import numpy as np

KEYS = ["actions", "rewards", "obs/agentview_image", "obs/robot0_eef_pos"]


def make(dir, demos=12, seed=0):
    rng = np.random.default_rng(seed)
    path = Path(dir) / "robomimic.hdf5"
    with h5py.File(path, "w") as f:
        data, total = f.create_group("data"), 0
        for d in range(demos):
            n = 6 if d == 3 else int(rng.integers(20, 60))  # one is shorter than a window
            g = data.create_group(f"demo_{d}")
            g.attrs["num_samples"], g.attrs["model_file"] = n, "<mujoco/>"
            g["actions"] = rng.uniform(-1, 1, (n, 7))
            g["states"] = rng.normal(size=(n, 32))
            g["rewards"] = (np.arange(n) >= n - 3).astype("f8")
            g["dones"] = (np.arange(n) == n - 1).astype("i8")
            g["obs/robot0_eef_pos"] = rng.normal(size=(n, 3))
            g["obs/agentview_image"] = rng.integers(0, 256, (n, 32, 32, 3), "u1")
            total += n
        data.attrs["total"], data.attrs["env_args"] = total, '{"env_name": "Lift"}'
        names = np.array([f"demo_{d}" for d in range(demos)], "S")
        is_valid = np.arange(demos) % 5 == 2
        f["mask/train"], f["mask/valid"] = names[~is_valid], names[is_valid]
    return path


def reference(dir, seq_length=10, frame_stack=1, pad=True, split=None):
    """A list of samples, each a dict of arrays."""
    samples = []
    with h5py.File(Path(dir) / "robomimic.hdf5") as f:
        names = [n.decode() for n in f["mask"][split]] if split else list(f["data"])
        for name in sorted(names, key=lambda n: int(n[5:])):
            episode = {k: f["data"][name][k][()] for k in KEYS}
            n = len(episode["actions"])
            for t in range(n):
                steps = np.arange(t - frame_stack + 1, t + seq_length)
                inside = (steps >= 0) & (steps < n)
                if pad or inside.all():
                    sample = {k: v[steps.clip(0, n - 1)] for k, v in episode.items()}
                    samples.append({**sample, "pad_mask": inside, "demo": int(name[5:]), "t": t})
    return samples
