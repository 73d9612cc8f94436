#!/usr/bin/env python3
"""A PyTorch loop, with a checkpoint that includes the Loader's place.

python examples/five_inputs/make_data.py
python examples/python/train_torch.py examples/five_inputs
"""

import sys
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

import stoker

INPUTS = [f"data_X_{i}" for i in range(5)]
EPOCHS = 3


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv1d(4, 8, 9, stride=4) for _ in INPUTS)
        self.head = nn.Sequential(nn.Linear(8 * len(INPUTS), 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, batch: Mapping[str, torch.Tensor]) -> torch.Tensor:
        features = [
            branch(batch[name].transpose(1, 2)).relu().mean(2)
            for name, branch in zip(INPUTS, self.branches, strict=True)
        ]
        prediction: torch.Tensor = self.head(torch.cat(features, 1))
        return prediction


def main(directory: Path) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = stoker.Loader(directory / "train.h5", fields=[*INPUTS, "data_Y"], batch_size=64)
    train = loader.torch(device)
    test = loader.derive(files=directory / "test.h5").torch(device)

    torch.manual_seed(0)
    net = Net().to(device)
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(EPOCHS):
        for batch in train:
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.mse_loss(net(batch), batch["data_Y"]))
            optimizer.step()
        torch.save(
            [net.state_dict(), optimizer.state_dict(), train.state_dict()],
            directory / "checkpoint.pt",
        )
        with torch.no_grad():
            errors = torch.cat([net(batch) - batch["data_Y"] for batch in test])
        print(f"test loss {errors.square().mean():.4f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
