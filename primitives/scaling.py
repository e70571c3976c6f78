"""Primitives that multiply and shift each feature."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cldnn.primitives.arguments import real
from cldnn.primitives.dtypes import Array
from cldnn.primitives.expression import Expr, Read, call, evaluate, number
from cldnn.primitives.layout import Layout
from cldnn.primitives.primitive import Elementwise, NodeId


@dataclass(frozen=True)
class FeatureAffine(Elementwise):
    """`input * factor + offset` for each feature: with constant parameters, it folds into weights."""

    input: NodeId

    def factor(self) -> Expr:
        raise NotImplementedError

    def coefficients(self, vectors: Mapping[NodeId, Array]) -> tuple[Array, Array]:
        """The factor and the offset, in float64."""

        def vector(leaf: Expr) -> Array:
            assert isinstance(leaf, Read)
            return vectors[leaf.node].astype(np.float64)

        at_zero = self.expression().substitute(Read(self.input), number(0))
        with np.errstate(all="ignore"):
            return evaluate(self.factor(), vector), evaluate(at_zero, vector)


@dataclass(frozen=True)
class Scale(FeatureAffine):
    """`input * scale + bias`, with one scale and bias per feature."""

    scale: NodeId
    bias: NodeId | None = None

    input_fields = ("input", "scale", "bias")

    def infer(self, input: Layout, scale: Layout, bias: Layout | None) -> Layout:
        self.require_per_feature(input, scale=scale, bias=bias)
        return input

    def factor(self) -> Expr:
        return Read(self.scale, per_feature=True)

    def expression(self) -> Expr:
        return _shifted(Read(self.input) * self.factor(), self.bias)


@dataclass(frozen=True)
class BatchNorm(FeatureAffine):
    """`(input - mean) / sqrt(variance + epsilon) * scale + shift`, with one of each per feature."""

    mean: NodeId
    variance: NodeId
    scale: NodeId | None = None
    shift: NodeId | None = None
    epsilon: float = 1e-5

    input_fields = ("input", "mean", "variance", "scale", "shift")

    def normalise(self) -> None:
        self._coerce("epsilon", real)
        self.require(0 <= self.epsilon < math.inf, f"epsilon is {self.epsilon}; use a small positive number")

    def infer(self, input: Layout, *vectors: Layout | None) -> Layout:
        self.require_per_feature(input, **dict(zip(self.input_fields[1:], vectors, strict=True)))
        return input

    def factor(self) -> Expr:
        spread = call("rsqrt", Read(self.variance, per_feature=True) + self.epsilon)
        return spread if self.scale is None else spread * Read(self.scale, per_feature=True)

    def expression(self) -> Expr:
        return _shifted((Read(self.input) - Read(self.mean, per_feature=True)) * self.factor(), self.shift)


def _shifted(value: Expr, shift: NodeId | None) -> Expr:
    return value if shift is None else value + Read(shift, per_feature=True)
