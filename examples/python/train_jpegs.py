#!/usr/bin/env python3
"""Trains from JPEGs in HDF5. Supervised workers decode and augment them, by `map`.

python examples/python/train_jpegs.py shapes.h5

It first writes that file, unless it exists.
"""

import io
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import nn

import stoker

SHAPES = ["disc", "square", "triangle"]
SIZE = 24
EPOCHS = 3


def draw_jpeg(shape: str, rng: np.random.Generator) -> bytes:
    side = int(rng.integers(48, 96))
    picture = Image.fromarray(rng.integers(0, 80, (side, side, 3), np.uint8))
    x, y, radius = side * rng.uniform([0.4, 0.4, 0.2], [0.6, 0.6, 0.3])
    colour = tuple(rng.integers(150, 256, 3).tolist())
    corners = {"disc": 50, "square": 4, "triangle": 3}[shape]
    ImageDraw.Draw(picture).regular_polygon((x, y, radius), corners, fill=colour)
    file = io.BytesIO()
    picture.save(file, "JPEG")
    return file.getvalue()


def make_data(path: Path, count: int = 1500) -> None:
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file["labels"] = labels = rng.integers(len(SHAPES), size=count)
        images = file.create_dataset("images", (count,), h5py.vlen_dtype(np.uint8))
        for row, label in enumerate(labels):
            images[row] = np.frombuffer(draw_jpeg(SHAPES[label], rng), np.uint8)


def pixels_of(picture: Image.Image) -> NDArray[np.float32]:
    pixels = np.asarray(picture.convert("RGB").resize((SIZE, SIZE)), np.float32)
    return pixels.transpose(2, 0, 1) / np.float32(128) - np.float32(0.5)


def decode(sample: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    return {"image": pixels_of(Image.open(io.BytesIO(sample["jpeg"]))), "label": sample["label"]}


def decode_and_augment(sample: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    picture: Image.Image = Image.open(io.BytesIO(sample["jpeg"]))
    left, top, right, bottom = rng.integers(picture.width // 8, size=4).tolist()
    picture = picture.crop((left, top, picture.width - right, picture.height - bottom))
    if rng.random() < 0.5:
        picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return {"image": pixels_of(picture), "label": sample["label"]}


def build_net() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 16, 5, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3),
        nn.ReLU(),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(32, len(SHAPES)),
    )


def main(path: Path) -> None:
    if not path.exists():
        make_data(path)
    fields: dict[str, Any] = {"jpeg": {"dataset": "images", "ragged": True}, "label": "labels"}
    train = stoker.Loader(path, fields, split=(0, 0.8), map=decode_and_augment)
    test = train.derive(split=(0.8, 1), map=decode)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    net = build_net().to(device)
    optimizer = torch.optim.Adam(net.parameters(), 0.005)
    for _ in range(EPOCHS):
        for batch in train.torch(device):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(net(batch["image"]), batch["label"])
            torch.autograd.backward(loss)
            optimizer.step()
        with torch.no_grad():
            hits = [net(each["image"]).argmax(1) == each["label"] for each in test.torch(device)]
        print(f"test accuracy {torch.cat(hits).float().mean():.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
