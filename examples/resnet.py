"""Builds a ResNet of any depth from primitives, out of weights with torchvision's parameter names."""

from collections.abc import Iterator, Mapping
from itertools import count, takewhile

import numpy as np
from numpy.typing import NDArray

import cldnn
from cldnn import primitives as p

Weights = Mapping[str, NDArray[np.float32]]


def resnet(weights: Weights, batch: int = 1, size: int = 224, training: bool = False) -> cldnn.Topology:
    """Returns a topology from "image", of shape (batch, 3, size, size), to "logits".

    The names in `weights` decide the depth, and whether blocks are basic or bottlenecks.
    With `training`, the weights are mutable and batch norms use each batch's statistics.
    """
    topology = cldnn.Topology(p.InputLayout("image", cldnn.Layout("f32", "bfyx", (batch, 3, size, size))))
    layers = Layers(topology, weights, training)

    x = layers.convolution("conv1", "image", stride=2)
    x = layers.relu("relu", layers.batch_norm("bn1", x))
    topology.add(p.Pooling("maxpool", x, "max", size=3, stride=2, padding=1))

    x = "maxpool"
    for block, stride in blocks(weights):
        x = layers.residual_block(block, x, stride)

    topology.add(p.Pooling("avgpool", x, "average"))
    topology.add(p.FullyConnected("logits", "avgpool", layers.data("fc.weight"), layers.data("fc.bias")))
    return topology


def blocks(weights: Weights) -> Iterator[tuple[str, int]]:
    """Yields each block's name and stride. Every stage but the first opens by halving the image."""
    for stage in (1, 2, 3, 4):
        names = (f"layer{stage}.{index}" for index in count())
        for index, name in enumerate(takewhile(lambda name: f"{name}.conv1.weight" in weights, names)):
            yield name, 2 if stage > 1 and index == 0 else 1


class Layers:
    """Adds layers and their parameters to a topology. Each method returns the id of its result."""

    def __init__(self, topology: cldnn.Topology, weights: Weights, training: bool) -> None:
        self.topology = topology
        self.weights = weights
        self.training = training

    def residual_block(self, name: str, input: str, stride: int) -> str:
        bottleneck = f"{name}.conv3.weight" in self.weights
        # The stride belongs to the first 3x3 convolution.
        strides = (1, stride, 1) if bottleneck else (stride, 1)

        x = input
        for number, step in enumerate(strides, start=1):
            x = self.convolution(f"{name}.conv{number}", x, step)
            x = self.batch_norm(f"{name}.bn{number}", x)
            if number < len(strides):
                x = self.relu(f"{name}.relu{number}", x)

        shortcut = input
        if f"{name}.downsample.0.weight" in self.weights:
            shortcut = self.convolution(f"{name}.downsample.0", input, stride)
            shortcut = self.batch_norm(f"{name}.downsample.1", shortcut)

        self.topology.add(p.Eltwise(f"{name}.sum", [x, shortcut], "sum"))
        return self.relu(name, f"{name}.sum")

    def convolution(self, name: str, input: str, stride: int) -> str:
        filters = self.data(f"{name}.weight")
        padding = self.weights[filters].shape[-1] // 2
        self.topology.add(p.Convolution(name, input, filters, stride=stride, padding=padding))
        return name

    def batch_norm(self, name: str, input: str) -> str:
        mean, variance = self.data(f"{name}.running_mean"), self.data(f"{name}.running_var")
        scale, shift = self.data(f"{name}.weight"), self.data(f"{name}.bias")
        self.topology.add(p.BatchNorm(name, input, mean, variance, scale, shift, training=self.training))
        return name

    def relu(self, name: str, input: str) -> str:
        self.topology.add(p.Activation(name, input, "relu"))
        return name

    def data(self, name: str) -> str:
        self.topology.add((p.MutableData if self.training else p.Data)(name, self.weights[name]))
        return name
