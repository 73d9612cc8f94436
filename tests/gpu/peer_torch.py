"""NET DEVICE: a training step in PyTorch as its users tune it, with the batch already there."""

import sys
import time

import torch
from torch import nn
from torch.nn import functional

from . import nets
from .trial import report_figures


def module_for(layer, x):
    """Images and sequences have their channels first, but for an LSTM."""
    config = layer.config
    if layer.kind == "Dense":
        return nn.Linear(x.shape[-1], config["units"])
    if layer.kind == "LSTM":
        return nn.LSTM(x.shape[-1], config["units"], batch_first=True)
    if layer.kind == "BatchNormalization":
        return nn.BatchNorm2d(x.shape[1])
    size = config.get("kernel_size") or config["pool_size"]
    padding = size // 2 if config.get("padding") == "same" else 0
    if layer.kind.startswith("MaxPooling"):
        return getattr(nn, f"MaxPool{x.ndim - 2}d")(size, config.get("strides", size), padding)
    keys = {"bias": config.get("use_bias", True), "stride": config.get("strides", 1)}
    return getattr(nn, f"Conv{x.ndim - 2}d")(
        x.shape[1], config["filters"], size, padding=padding, **keys
    )


class Model(nn.ModuleDict):
    """Its first call makes its modules. A last softmax is left to the loss."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, inputs):
        return self.net.evaluate(inputs, self.apply_layer)

    def apply_layer(self, layer, x, *others):
        if layer.kind == "Add":
            return x + others[0]
        if layer.kind == "ReLU":
            return x.relu()
        if layer.kind == "Concatenate":
            return torch.cat([x, *others], 1)
        if layer.kind.startswith("GlobalAverage"):
            return x.mean(tuple(range(2, x.ndim)))
        if layer.name not in self:
            self[layer.name] = module_for(layer, x).to(x.device)
        y = self[layer.name](x)
        if layer.kind == "LSTM":
            return y[0] if layer.config.get("return_sequences") else y[0][:, -1]
        return y.relu() if layer.config.get("activation") == "relu" else y

    def parameters_in_keras(self):
        values = self.state_dict().items()
        return sum(x.numel() for key, x in values if "bias_hh" not in key and "tracked" not in key)


def make_step(net, device, is_captured):
    inputs, target = net.random_data(net.batch_size)
    inputs = {name: torch.from_numpy(x).to(device) for name, x in inputs.items()}
    if all(layer.kind != "LSTM" for layer in net.layers):
        inputs = {name: x.movedim(-1, 1) for name, x in inputs.items()}  # channels last in memory
    inputs = {name: x.contiguous() if x.ndim == 3 else x for name, x in inputs.items()}
    target = torch.from_numpy(target).to(device)
    loss = functional.mse_loss
    if net.loss == nets.CROSSENTROPY:
        loss, target = functional.cross_entropy, target[:, 0].long()
    model = Model(net)
    with torch.no_grad():
        model(inputs)
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=is_captured)
    report_figures(parameters=model.parameters_in_keras())

    is_mixed = net.precision == "mixed_bfloat16"

    def step():
        optimizer.zero_grad()
        # A graph can't keep autocast's copies of the weights from step to step.
        with torch.autocast(device, torch.bfloat16, is_mixed, cache_enabled=False):
            first, *others = (loss(output, target) for output in model(inputs))
        sum(others, first).backward()
        optimizer.step()

    return step


def captured(step):
    """Returns the step as a CUDA graph."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        step()
    return graph.replay


def seconds_of(step, steps, device):
    """Of one step, in the second of two rounds."""
    for _ in range(2):
        start = time.perf_counter()
        for _ in range(steps):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
    return (time.perf_counter() - start) / steps


def main(name, device):
    net = nets.make(name, device == "cpu")
    torch.backends.cudnn.benchmark = True
    if device == "cuda":
        torch.set_float32_matmul_precision("high")  # TF32, as in its convolutions and in JAX
    report_figures(version=torch.__version__)
    report_figures(eager=seconds_of(make_step(net, device, False), net.steps, device))
    if device == "cuda":
        step = make_step(net, device, True)  # it holds the memory that the graph uses
        report_figures(graphs=seconds_of(captured(step), net.steps, device))


if __name__ == "__main__":
    main(*sys.argv[1:])
