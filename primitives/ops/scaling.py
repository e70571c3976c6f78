"""Primitives that multiply and shift each feature."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.kinds import Elementwise
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.evaluation import evaluate
from cldnn.primitives.expr.expression import Expr, Read, number
from cldnn.primitives.ops.grad_weights import GradWeights, sum_per_feature


@dataclass(frozen=True)
class FeatureAffine(Elementwise):
    """`input * factor + offset` for each feature: with constant parameters, it folds into weights."""

    input: NodeId

    def factor(self) -> Expr:
        raise NotImplementedError

    def coefficients(self, vectors: Mapping[NodeId, Array]) -> tuple[Array, Array]:
        """The factor and the offset, in float64."""
        shape = next(iter(vectors.values())).shape
        at_zero = self.expression().substitute(Read(self.input), number(0.0))
        factor, offset = (evaluate(expr, vectors, (1, *shape))[0] for expr in (self.factor(), at_zero))
        return factor.astype(np.float64), offset.astype(np.float64)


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
        return shifted(Read(self.input) * self.factor(), self.bias)


@dataclass(frozen=True)
class ScaleGradInput(Elementwise):
    """`grad * scale`. The scale has one value per feature, or the shape of `grad`."""

    grad: NodeId
    scale: NodeId

    input_fields = ("grad", "scale")

    def infer(self, grad: Layout, scale: Layout) -> Layout:
        if scale.shape == grad.shape:
            self.require_parameter("scale", scale, grad)
        else:
            self.require_per_feature(grad, scale=scale)
        return grad

    def expression(self) -> Expr:
        return Read(self.grad) * Read(self.scale, per_feature=True)


@dataclass(frozen=True)
class ScaleGradWeights(GradWeights):
    """Updates the scale and bias of a `Scale`."""

    scale: NodeId
    bias: NodeId | None = None
    prev_scale_grad: NodeId | None = None
    prev_bias_grad: NodeId | None = None

    input_fields = ("input", "grad", "scale", "bias", "prev_scale_grad", "prev_bias_grad")

    def forward(self, input: Layout, weights: Layout, bias: Layout | None) -> Layout:
        self.require_per_feature(input, scale=weights, bias=bias)
        return input

    def compute(self, input: Array, grad: Array, scale: Array) -> Array:
        return sum_per_feature(input * grad)


def shifted(value: Expr, shift: NodeId | None) -> Expr:
    return value if shift is None else value + Read(shift, per_feature=True)
