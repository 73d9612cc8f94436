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
    steps: int  # that take a GPU a second or so
    precision: str = "tf32"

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


def resnet50(pixels=224):
    """With its strides where keras.applications has them."""
    stack = Stack(pixels, pixels, 3)

    def convolve(source, filters, size, strides=1):
        keys = {"filters": filters, "kernel_size": size, "strides": strides}
        stack.add("Conv2D", source, **keys, padding="same", use_bias=False)
        return stack.add("BatchNormalization")

    stack.add("ReLU", convolve("x", 64, 7, 2))
    x = stack.add("MaxPooling2D", pool_size=3, strides=2, padding="same")
    for filters, blocks in {64: 3, 128: 4, 256: 6, 512: 3}.items():
        for block in range(blocks):
            strides = 2 if block == 0 and filters > 64 else 1
            branch = stack.add("ReLU", convolve(x, filters, 1, strides))
            branch = convolve(stack.add("ReLU", convolve(branch, filters, 3)), 4 * filters, 1)
            stack.add("Add", branch, x if block > 0 else convolve(x, 4 * filters, 1, strides))
            x = stack.add("ReLU")
    stack.add("GlobalAveragePooling2D")
    last = stack.add("Dense", units=CLASSES, activation="softmax")
    return Net(stack, [last], CROSSENTROPY, 128, 24, "mixed_bfloat16")


SMALL_NETS = {net.__name__: net for net in (mlp, five_inputs, lstm)}
NETS = SMALL_NETS | {"resnet50": resnet50}


def make(name, is_for_cpu):
    """For a CPU it has the same layers, and far less work."""
    net = resnet50(32) if is_for_cpu and name == "resnet50" else NETS[name]()
    if is_for_cpu:
        net.batch_size, net.steps, net.precision = 16, min(8, net.steps // 12), "float32"
    return net


def write_job(name, work, is_for_cpu):
    """Returns its folder."""
    from . import plain_hdf5  # not for the peers, whose own libraries it might displace

    net, folder = make(name, is_for_cpu), work / name
    folder.mkdir()
    inputs, target = net.random_data(8 * net.batch_size)
    plain_hdf5.write(folder / "train.h5", **inputs, y=target)
    job = {
        "train": {"files": "train.h5", "batch_size": net.batch_size, "steps_per_epoch": net.steps}
    }
    job |= {"model": net.keras_json(), "inputs": list(inputs), "targets": ["y"] * len(net.outputs)}
    job |= {"loss": net.loss, "precision": net.precision, "epochs": 2}
    (folder / "job.json").write_text(json.dumps(job))
    return folder
