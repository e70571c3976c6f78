"""Convolution, and its gradients for the input and for the weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from cldnn.primitives.core.arguments import integer
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.kinds import Weighted
from cldnn.primitives.core.layout import Layout, Shape
from cldnn.primitives.core.primitive import Gradients, NodeId, Primitive
from cldnn.primitives.core.sizes import same
from cldnn.primitives.core.window import (
    Padding,
    PerAxis,
    Slide,
    optional_sizes,
    paddings,
    per_axis,
    slides,
    source_window,
    spatial,
    spread,
    taps,
    terms_of_taps,
)
from cldnn.primitives.ops.grad_weights import GradWeights


class Convolving(Primitive):
    """The geometry that a convolution shares with its adjoints."""

    weights: NodeId
    stride: PerAxis
    padding: Padding
    dilation: PerAxis
    groups: int

    def normalise(self) -> None:
        super().normalise()
        self._coerce("stride", per_axis)
        self._coerce("padding", paddings)
        self._coerce("dilation", per_axis)
        self._coerce("groups", partial(integer, least=1))

    @property
    def geometry(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}

    def window(self, input: Shape, weights: Shape) -> tuple[Slide, ...]:
        return slides(input[2:], weights[2:], self.stride, self.padding, self.dilation)

    def terms(self, layouts: Mapping[NodeId, Layout]) -> int:
        shapes = (layouts[id].shape for id in (self.id, *self.dependencies[:2]) if id != self.weights)
        return terms_of_taps([*shapes], layouts[self.weights].shape[2:], self.padding)

    def by_group(self, images: Array) -> Array:
        """As `(batch, group, feature, position)`."""
        batch, features, *space = images.shape
        return images.reshape(batch, self.groups, features // self.groups, math.prod(space))


@dataclass(frozen=True)
class Convolution(Convolving, Weighted):
    """Cross-correlates `(b, f, *space)` with weights `(out, f / groups, *size)`, on 1 to 3 spatial axes."""

    stride: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1

    def infer(self, input: Layout, weights: Layout, bias: Layout | None) -> Layout:
        self.require(
            3 <= input.rank <= 5 and weights.rank == input.rank,
            f"the input {input.shape} and the weights {weights.shape} do not form a convolution; "
            "give (batch, features, *space) and (out, in, *size), with 1 to 3 spatial axes",
        )
        self.require_parameter("weights", weights, input)
        (batch, features), (filters, depth) = input.shape[:2], weights.shape[:2]
        self.require(
            same(features % self.groups, 0) and filters % self.groups == 0,
            f"{self.groups} groups do not divide {features} input and {filters} output features; "
            "use a count that divides both",
        )
        self.require(
            same(depth * self.groups, features),
            f"weights {self.weights!r} have shape {weights.shape} but the input has {features} features "
            f"in {self.groups} group(s); axis 1 of the weights must be {features // self.groups}",
        )
        space = (slide.positions for slide in self.window(input.shape, weights.shape))
        output = replace(input, shape=(batch, filters, *space))
        self.require_per_feature(output, bias=bias)
        return output

    def compute(self, input: Array, weights: Array, bias: Array | None) -> Array:
        window = self.window(input.shape, weights.shape)
        batch, filters, depth = len(input), *weights.shape[:2]
        total = sum(
            weights[spatial(tap)].reshape(self.groups, filters // self.groups, depth) @ self.by_group(cells)
            for tap, cells in taps(input, window)
        )
        return np.reshape(total, (batch, filters, *(slide.positions for slide in window)))

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        weights = g.add(
            ConvolutionGradWeights, self.input, grad, self.weights, **self.geometry, output_gradient=True
        )
        yield self.weights, weights
        yield from self.bias_gradient(g, grad)
        size = g[self.input].shape[2:]
        yield self.input, g.add(ConvolutionGradInput, grad, self.weights, **self.geometry, input_size=size)


@dataclass(frozen=True)
class ConvolutionGradInput(Convolving):
    """The gradient of a convolution's input, of the spatial shape `input_size` or else the least."""

    grad: NodeId
    weights: NodeId
    stride: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    input_size: Sequence[int] | None = None

    input_fields = ("grad", "weights")

    @property
    def weight_ids(self) -> tuple[NodeId, ...]:
        return (self.weights,)

    def normalise(self) -> None:
        super().normalise()
        self._coerce("input_size", optional_sizes)

    def source(self, grad: Shape, weights: Shape) -> tuple[Shape, tuple[Slide, ...]]:
        """The shape of the convolution's input, and the window over it."""
        window = source_window(grad[2:], self.input_size, lambda size: self.window((1, 1, *size), weights))
        return (grad[0], weights[1] * self.groups, *(slide.length for slide in window)), window

    def infer(self, grad: Layout, weights: Layout) -> Layout:
        self.require(
            3 <= grad.rank == weights.rank <= 5
            and grad.shape[1] == weights.shape[0]
            and weights.shape[0] % self.groups == 0
            and len(self.input_size or grad.shape[2:]) == grad.rank - 2,
            f"grad {grad.shape} and the weights {weights.shape} are not those of one convolution; give "
            "(batch, out, *space) and (out, in, *size), groups that divide out, "
            "and one input_size per spatial axis",
        )
        self.require_parameter("weights", weights, grad)
        return replace(grad, shape=self.source(grad.shape, weights.shape)[0])

    def compute(self, grad: Array, weights: Array) -> Array:
        shape, window = self.source(grad.shape, weights.shape)

        def share(tap: tuple[int, ...]) -> Array:
            matrices = weights[spatial(tap)].reshape(
                self.groups, len(weights) // self.groups, shape[1] // self.groups
            )
            return np.reshape(matrices.mT @ self.by_group(grad), (*shape[:2], *grad.shape[2:]))

        return spread(shape, window, share)

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        yield self.grad, g.add(Convolution, grad, self.weights, **self.geometry)
        arguments = grad, self.grad, self.weights
        yield self.weights, g.add(ConvolutionGradWeights, *arguments, **self.geometry, output_gradient=True)


@dataclass(frozen=True)
class ConvolutionGradWeights(Convolving, GradWeights):
    """Updates a convolution's weights and bias."""

    weights: NodeId
    bias: NodeId | None = None
    prev_weights_grad: NodeId | None = None
    prev_bias_grad: NodeId | None = None
    stride: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1

    input_fields = ("input", "grad", "weights", "bias", "prev_weights_grad", "prev_bias_grad")

    def forward(self, input: Layout, weights: Layout, bias: Layout | None) -> Layout:
        return Convolution(self.id, self.input, self.weights, self.bias, **self.geometry).infer(
            input, weights, bias
        )

    def compute(self, input: Array, grad: Array, weights: Array) -> Array:
        total = np.empty(weights.shape)
        for tap, cells in taps(input, self.window(input.shape, weights.shape)):
            total[spatial(tap)] = (
                (self.by_group(grad) @ self.by_group(cells).mT).sum(0).reshape(weights.shape[:2])
            )
        return total
