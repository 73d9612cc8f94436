#!/usr/bin/env python3
"""PyTorch DDP with checkpoints in mid-epoch. Run it again, and it goes on from the last one.

python examples/five_inputs/make_data.py
torchrun --standalone --nproc-per-node 2 examples/cluster/train_ddp.py examples/five_inputs
"""

import argparse
import os
from pathlib import Path

import torch
from torch import distributed, nn

import stoker

TOTAL_BATCH = 64


def save_atomically(state: object, path: Path) -> None:
    partial = path.with_suffix(".partial")
    torch.save(state, partial)
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="has train.h5, and gets the checkpoint")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save-every", type=int, default=25, help="steps")
    arguments = parser.parse_args()
    checkpoint = arguments.directory / "ddp.pt"

    device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
    distributed.init_process_group("gloo" if device == "cpu" else "nccl")
    # With the same total batch, a checkpoint also resumes on another number of ranks.
    batches = stoker.Loader(
        arguments.directory / "train.h5",
        fields={"x": "data_X_0", "y": "data_Y"},
        batch_size=TOTAL_BATCH // distributed.get_world_size(),
        shuffle="global",
        rank="auto",
        world_size="auto",
    ).torch(device)

    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(4000, 1)).to(device)
    optimizer = torch.optim.Adam(net.parameters(), 1e-4)
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        net.load_state_dict(saved["net"])
        optimizer.load_state_dict(saved["optimizer"])
        batches.load_state_dict(saved["loader"])  # rank 0's serves every rank
    shared = nn.parallel.DistributedDataParallel(net)

    steps = arguments.epochs * len(batches)
    while batches.state_dict()["next_batch"] < steps:
        for batch in batches:
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(shared(batch["x"]), batch["y"])
            torch.autograd.backward(loss)
            optimizer.step()
            step = batch.number + 1
            if distributed.get_rank() == 0 and (step % arguments.save_every == 0 or step == steps):
                state = {"net": net.state_dict(), "optimizer": optimizer.state_dict()}
                save_atomically({**state, "loader": batches.state_dict()}, checkpoint)
                print(f"step {step} of {steps}: loss {loss.item():.4f}", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
