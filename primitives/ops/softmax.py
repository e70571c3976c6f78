"""Softmax, and the gradient of the cross-entropy behind it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cldnn.primitives.core.arguments import integer
from cldnn.primitives.core.arrays import Interval
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.kinds import Elementwise
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import Gradients, NodeId, Primitive
from cldnn.primitives.expr.derivatives import chain
from cldnn.primitives.expr.expression import Coordinate, Expr, Read, call


@dataclass(frozen=True)
class Softmax(Primitive):
    """Normalises exp(input) to sum to one along an axis."""

    input: NodeId
    axis: int = 1

    def normalise(self) -> None:
        self._coerce("axis", integer)

    def infer(self, input: Layout) -> Layout:
        self.require_axis(self.axis, input)
        return input

    def compute(self, input: Array) -> Array:
        shifted = np.exp(input - input.max(self.axis, keepdims=True))
        return np.asarray(shifted / shifted.sum(self.axis, keepdims=True))

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        # A fully masked row holds NaN, which must not come back where a later node has replaced it.
        mean = g.fold("add", chain(Read(grad), Read(self.id)), g[grad].shape, [self.axis], keep_axes=True)
        yield self.input, g.formula(chain(Read(grad) - Read(mean), Read(self.id)), like=self.input)


@dataclass(frozen=True)
class SoftmaxLossGrad(Elementwise):
    """Probabilities `(b, classes, ...)` minus the one-hot form of labels `(b, ...)`."""

    input: NodeId
    labels: NodeId

    input_fields = ("input", "labels")

    def infer(self, input: Layout, labels: Layout) -> Layout:
        self.require_per_feature(input)
        wanted = (input.shape[0], *input.shape[2:])
        self.require(
            labels.shape == wanted,
            f"labels {self.labels!r} have shape {labels.shape}; give one class for each sample, as {wanted}",
        )
        return input

    def index_ranges(self, input: Layout, labels: Layout) -> Mapping[NodeId, Interval]:
        return {self.labels: Interval(0, input.shape[1])}

    def expression(self) -> Expr:
        return Read(self.input) - one_hot(self.labels)


def one_hot(labels: NodeId) -> Expr:
    return call("eq", Read(labels, per_sample=True), Coordinate(1))
