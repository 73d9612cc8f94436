"""torch_step.py DEVICE FILE LIBRARY...: `.torch(device=DEVICE)` gives the loader's own batches.

The pack's libraries must not stand in for PyTorch's, so this starts without them on the path, and
loads only those that Stoker's extension needs.
"""

import ctypes
import importlib
import os
import sys
import time
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch

EPOCHS = 2


def main(device, path, *libraries):
    for library in libraries:
        ctypes.CDLL(library)
    search = [str(Path(__file__).with_name("lib")), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, search))  # for the daemon and workers
    sys.path.insert(0, str(Path(__file__).with_name("python")))
    stoker = importlib.import_module("stoker")

    with stoker.Loader(path, batch_size=256, prefetch=2) as loader:
        expected = [np.array(batch["images"]) for _ in range(EPOCHS) for batch in loader]
    with (
        stoker.Loader(path, batch_size=256, prefetch=2) as loader,
        warnings.catch_warnings(record=True) as said,
    ):
        batches, kept = loader.torch(device=device), []
        busy = torch.ones((2048, 2048) if device == "cuda" else (8, 8), device=device)
        start = time.monotonic()
        for epoch in range(EPOCHS):
            for batch in batches:
                # First the model lags, then the copies, so that a wait which is missing would show.
                is_copying = epoch > 0 and device == "cuda"
                with torch.cuda.stream(batches._uploader._stream) if is_copying else nullcontext():
                    for _ in range(8):
                        busy @ busy
                assert batch["images"].device.type == device
                kept.append(batch["images"].clone())
        for ours, theirs in zip(kept, expected, strict=True):
            assert np.array_equal(ours.cpu().numpy(), theirs), "a batch was changed on its way"
        seconds = time.monotonic() - start
        notes = [str(warning.message) for warning in said]
        if device == "cuda" and torch.from_numpy(loader._stream.ring()).is_pinned():
            notes.append("the ring is page-locked")
    print("; ".join([f"{len(kept)} batches are equal, in {seconds:.1f} s", *notes]), end="; ")
    print(f"PyTorch {torch.__version__}, Python {sys.version.split()[0]}")


main(*sys.argv[1:])
