"""The nets whose steps are timed. Stoker and its peers all build them from the same layers."""

import json
from dataclasses import dataclass

import numpy as np

from .trial import KIT

CLASSES = 10
CROSSENTROPY = "sparse_categorical_crossentropy"


@dataclass
class Layer:
    name: str
    kind: str
    config: dict
    reads: list


@dataclass
class Net:
    layers: list
    outputs: list
    loss: str
    batch_size: int
    steps: int  # that take a GPU about half a second

    def input_shapes(self):
        inputs = [layer for layer in self.layers if layer.kind == "InputLayer"]
        return {layer.name: layer.config["batch_shape"][1:] for layer in inputs}

    def random_data(self, rows):
        """The inputs by name, and the target of every output."""
        random = np.random.default_rng(0)
        shapes = self.input_shapes().items()
        inputs = {name: random.random((rows, *shape), np.float32) for name, shape in shapes}
        return inputs, random.integers(0, CLASSES, (rows, 1)).astype(np.float32)

    def evaluate(self, inputs, apply):
        """The outputs, where `apply(layer, *operands)` is a framework's arithmetic."""
        values = dict(inputs)
        for layer in self.layers:
            if layer.reads:
                values[layer.name] = apply(layer, *(values[name] for name in layer.reads))
        return [values[name] for name in self.outputs]

    def keras_json(self):
        def ports(names):
            return [[name, 0, 0] for name in names]

        layers = [
            {"class_name": layer.kind, "name": layer.name, "config": layer.config}
            | {"inbound_nodes": [ports(layer.reads)] if layer.reads else []}
            for layer in self.layers
        ]
        config = {"layers": layers, "input_layers": ports(self.input_shapes())}
        return {
            "class_name": "Functional",
            "config": config | {"output_layers": ports(self.outputs)},
        }


class Stack(list):
    def __init__(self, *shape):
        super().__init__([Layer("x", "InputLayer", {"batch_shape": [None, *shape]}, [])])

    def add(self, kind, *reads, **config):
        """It reads the layer before it unless told. Returns its name."""
        self.append(Layer(f"layer{len(self)}", kind, config, list(reads) or [self[-1].name]))
        return self[-1].name


def mlp():
    stack = Stack(784)
    for units in (512, 256):
        stack.add("Dense", units=units, activation="relu")
    return Net(
        stack, [stack.add("Dense", units=CLASSES, activation="softmax")], CROSSENTROPY, 256, 1000
    )


def five_inputs():
    model = json.loads((KIT / "examples/five_inputs/model.json").read_text())["config"]
    layers = [
        Layer(
            entry["name"],
            entry["class_name"],
            entry.get("config", {}),
            [read[0] for call in entry.get("inbound_nodes", []) for read in call],
        )
        for entry in model["layers"]
    ]
    return Net(layers, [port[0] for port in model["output_layers"]], "mse", 64, 300)


def lstm():
    """That of examples/forecasting."""
    stack = Stack(24, 6)
    stack.add("LSTM", units=32, return_sequences=True)
    stack.add("LSTM", units=32)
    return Net(stack, [stack.add("Dense", units=1)], "mse", 256, 300)


def resnet18(pixels=224):
    stack = Stack(pixels, pixels, 3)

    def convolve(source, filters, size, strides):
        keys = {"filters": filters, "kernel_size": size, "strides": strides}
        stack.add("Conv2D", source, **keys, padding="same", use_bias=False)
        return stack.add("BatchNormalization")

    stack.add("ReLU", convolve("x", 64, 7, 2))
    x = stack.add("MaxPooling2D", pool_size=3, strides=2, padding="same")
    for block, filters in enumerate((64, 64, 128, 128, 256, 256, 512, 512)):
        strides = 2 if block in (2, 4, 6) else 1
        branch = convolve(stack.add("ReLU", convolve(x, filters, 3, strides)), filters, 3, 1)
        stack.add("Add", branch, x if strides == 1 else convolve(x, filters, 1, strides))
        x = stack.add("ReLU")
    stack.add("GlobalAveragePooling2D")
    return Net(
        stack, [stack.add("Dense", units=CLASSES, activation="softmax")], CROSSENTROPY, 64, 24
    )


NETS = {net.__name__: net for net in (mlp, five_inputs, lstm, resnet18)}


def make(name, is_small):
    """A small one has the same layers, and is for a CPU."""
    net = resnet18(32) if is_small and name == "resnet18" else NETS[name]()
    if is_small:
        net.batch_size, net.steps = 16, 8
    return net


def write_job(name, work, is_small):
    """Returns its folder."""
    from . import plain_hdf5  # not for the peers, whose own libraries it might displace

    net, folder = make(name, is_small), work / name
    folder.mkdir()
    inputs, target = net.random_data(8 * net.batch_size)
    plain_hdf5.write(folder / "train.h5", **inputs, y=target)
    job = {
        "train": {"files": "train.h5", "batch_size": net.batch_size, "steps_per_epoch": net.steps}
    }
    job |= {"model": net.keras_json(), "inputs": list(inputs), "targets": ["y"] * len(net.outputs)}
    (folder / "job.json").write_text(json.dumps(job | {"loss": net.loss, "epochs": 2}))
    return folder
