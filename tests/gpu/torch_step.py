"""DEVICE FILE: `.torch(device=DEVICE)` gives the loader's own batches."""

import sys
from contextlib import nullcontext

import numpy as np
import torch

from .packed_stoker import import_stoker

EPOCHS = 3


def main(device, path):
    stoker = import_stoker()
    with stoker.Loader(path, batch_size=256, prefetch=2) as loader:
        expected = [np.array(batch["images"]) for _ in range(EPOCHS) for batch in loader]
    with stoker.Loader(path, batch_size=256, prefetch=2) as loader:
        kept = []
        busy = torch.ones((2048, 2048) if device == "cuda" else (8, 8), device=device)
        for epoch in range(EPOCHS):
            batches = loader.torch(device=device)
            for batch in batches:
                # First the model lags, then the copies, so that a wait which is missing would show.
                is_copying = epoch == 1 and device == "cuda"
                with torch.cuda.stream(batches._uploader._stream) if is_copying else nullcontext():
                    for _ in range(8):
                        busy @ busy
                assert batch["images"].device.type == device
                kept.append(batch["images"].clone())
            is_locked = loader.stats()["page_locked"]
            if device == "cuda":
                assert torch.from_numpy(loader._stream.ring()).is_pinned() == is_locked
        for ours, theirs in zip(kept, expected, strict=True):
            assert np.array_equal(ours.cpu().numpy(), theirs), "a batch was changed on its way"
    print(f"{len(kept)} batches are equal; page_locked {is_locked}; PyTorch {torch.__version__}")


if __name__ == "__main__":
    main(*sys.argv[1:])
