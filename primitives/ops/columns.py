"""Arm Compute Library's two helpers for a matrix product: weight reshaping and bias accumulation."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.kinds import Elementwise
from cldnn.primitives.core.layout import Layout, Shape
from cldnn.primitives.core.primitive import Gradients, NodeId, Primitive
from cldnn.primitives.expr.expression import Coordinate, Expr, Read, at, coordinates
from cldnn.primitives.ops.movement import Reshape


@dataclass(frozen=True)
class WeightsReshape(Primitive):
    """Weights `(out, in, ky, kx)` as a matrix with a column for each filter, and the bias as its last row.

    Weights `(n, out, in, ky, kx)` and a bias `(n, out)` give `n` such matrices.
    """

    weights: NodeId
    bias: NodeId | None = None

    input_fields = ("weights", "bias")
    only_moves = True

    def output_layout(self, weights: Layout, bias: Layout | None) -> Layout:
        self.require(
            weights.rank in (4, 5),
            f"weights {self.weights!r} have shape {weights.shape}; "
            "give (out, in, ky, kx) or (n, out, in, ky, kx)",
        )
        self.require(
            weights.quantization is None, "the weights are quantised; dequantise them with a Reorder"
        )
        *matrices, filters = weights.shape[:-3]
        if bias is not None:
            _require_bias(self, bias, (*matrices, filters), weights)
        return replace(
            weights, shape=(*matrices, math.prod(weights.shape[-3:]) + (bias is not None), filters)
        )

    def compute(self, weights: Array, bias: Array | None) -> Array:
        columns = weights.reshape(*weights.shape[:-3], -1).mT
        return columns if bias is None else np.concatenate([columns, bias[..., None, :]], axis=-2)

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        weights = g[self.weights]
        *matrices, filter = coordinates(weights.rank - 3)
        depth = math.prod(weights.shape[-3:])
        transposed = at(grad, (*matrices, Coordinate(weights.rank - 3), filter))
        rows = g.compute(transposed, (*weights.shape[:-3], depth), weights.dtype)
        yield self.weights, g.add(Reshape, rows, weights.shape)
        if self.bias is not None:
            yield self.bias, g.formula(at(grad, (*matrices, depth, filter)), like=self.bias)


@dataclass(frozen=True)
class AccumulateBiases(Elementwise):
    """Adds a vector to each row of a matrix. Fixed-point sums saturate."""

    input: NodeId
    bias: NodeId

    input_fields = ("input", "bias")

    def output_layout(self, input: Layout, bias: Layout) -> Layout:
        self.require(input.rank == 2, f"the input has shape {input.shape}; reshape it to (rows, columns)")
        _require_bias(self, bias, input.shape[1:], input)
        return input

    def expression(self) -> Expr:
        return Read(self.input) + Read(self.bias)


def _require_bias(owner: WeightsReshape | AccumulateBiases, bias: Layout, shape: Shape, like: Layout) -> None:
    name = f"bias {owner.bias!r}"
    owner.require(bias.dtype == like.dtype, f"{name} has the dtype {bias.dtype}; convert it to {like.dtype}")
    owner.require(bias.rank == len(shape), f"{name} has rank {bias.rank}; give it the shape {shape}")
    owner.require(bias.shape == shape, f"{name} has shape {bias.shape}, the wrong length; make it {shape}")
    owner.require(
        bias.quantization == like.quantization,
        f"{name} has another fixed-point position or quantisation: {bias.quantization}, "
        f"not {like.quantization}; requantise it with a Reorder",
    )
