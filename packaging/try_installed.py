"""What scripts/check-install runs, beside a copy of examples/."""

import subprocess
import sys
from pathlib import Path

import h5py
import torch

import stoker

EXAMPLE = "examples/five_inputs"


class Rows(torch.utils.data.Dataset[tuple[torch.Tensor, torch.Tensor]]):
    def __init__(self) -> None:
        self.file = h5py.File(f"{EXAMPLE}/train.h5")

    def __len__(self) -> int:
        return 512

    def __getitem__(self, row: int) -> tuple[torch.Tensor, torch.Tensor]:
        features = torch.from_numpy(self.file["data_X_0"][row]).float().mean(0)
        return features, features.sum(0, keepdim=True) + 1


def train_with_a_data_loader() -> None:
    loader = stoker.DataLoader(Rows(), batch_size=32, shuffle=True, num_workers=2)
    net = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    losses = []
    for _ in range(2):
        for x, y in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(net(x), y)
            torch.autograd.backward(loss)
            optimizer.step()
            losses.append(loss.item())
    print(f"stoker.DataLoader: loss from {losses[0]:.4f} to {losses[-1]:.4f}", flush=True)
    if not losses[-1] < losses[0] / 2:
        sys.exit("It has not learnt.")


def main() -> None:
    command = Path(sys.executable).with_name("stoker")
    subprocess.run([command, "doctor"], check=True)
    subprocess.run([sys.executable, f"{EXAMPLE}/make_data.py"], check=True)
    subprocess.run([sys.executable, "examples/python/train_torch.py", EXAMPLE], check=True)
    train_with_a_data_loader()
    for flags in ([], ["--ranks", "2", "--overwrite"]):
        subprocess.run([command, "train", f"{EXAMPLE}/job.json", *flags], check=True)


if __name__ == "__main__":
    main()
