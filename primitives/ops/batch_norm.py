"""Batch normalisation, for inference and for training."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cldnn.primitives.core.arguments import flag, non_negative, real
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.kinds import Requantizing
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import Gradients, NodeId, Primitive
from cldnn.primitives.core.sources import Variable
from cldnn.primitives.expr.expression import RESULT, Expr, Read, call, ratio
from cldnn.primitives.ops.scaling import FeatureAffine, shifted


@dataclass(frozen=True)
class BatchNorm(FeatureAffine, Requantizing):
    """`(input - mean) / sqrt(variance + epsilon) * scale + shift`, with one of each per feature.

    With `training`, the batch's own mean and biased variance are used. Where `mean` and `variance`
    are `MutableData`, they then move by `momentum` towards that mean and the unbiased variance.
    """

    mean: NodeId
    variance: NodeId
    scale: NodeId | None = None
    shift: NodeId | None = None
    epsilon: float = 1e-5
    training: bool = False
    momentum: float = 0.1

    input_fields = ("input", "mean", "variance", "scale", "shift")

    @property
    def untrained_ids(self) -> tuple[NodeId, ...]:
        return self.mean, self.variance

    def normalise(self) -> None:
        self._coerce("epsilon", non_negative)
        self._coerce("training", flag)
        self._coerce("momentum", real)
        self.require(0 <= self.momentum <= 1, f"momentum is {self.momentum}; use a number from 0 to 1")

    def infer(self, input: Layout, *vectors: Layout | None) -> Layout:
        self.require_per_feature(input, **dict(zip(self.input_fields[1:], vectors, strict=True)))
        if self.training:
            self.require(
                input.size > input.shape[1],
                f"the shape {input.shape} has one value per feature, so no variance; use a larger batch",
            )
            self.require(self.mean != self.variance, "mean and variance are one buffer; give each its own")
        return input

    def factor(self) -> Expr:
        return self._spread if self.scale is None else self._spread * Read(self.scale, per_feature=True)

    def expression(self) -> Expr:
        return shifted(self._centred * self.factor(), self.shift)

    def for_inference(self) -> Primitive:
        return replace(self, training=False)

    def expand(self, g: Builder) -> Primitive:
        if not self.training:
            return self
        shape = g[self.input].shape
        count = math.prod(shape) // shape[1]
        mean = g.f32(Read(g.sum_per_feature(Read(self.input), shape)) / count, shape[1:2])
        # Centring first costs a second pass, but does not cancel where the mean is large.
        centred = Read(self.input) - Read(mean, per_feature=True)
        variance = g.f32(Read(g.sum_per_feature(centred * centred, shape)) / count, shape[1:2])
        observed = {self.mean: Read(mean), self.variance: Read(variance) * ratio(count, count - 1)}
        running = {
            id: Read(id) * (1 - self.momentum) + value * self.momentum
            for id, value in observed.items()
            if isinstance(g.primitives[id], Variable)
        }
        if running:
            g.assign(running)
        arguments = self.input, mean, variance, self.scale, self.shift, self.epsilon
        return NormaliseByBatch(self.id, *arguments, output_quantization=self.output_quantization)

    @property
    def _centred(self) -> Expr:
        return Read(self.input) - Read(self.mean, per_feature=True)

    @property
    def _spread(self) -> Expr:
        return call("rsqrt", Read(self.variance, per_feature=True) + self.epsilon)


@dataclass(frozen=True)
class NormaliseByBatch(BatchNorm):
    """A batch norm whose mean and variance are those of its input. Its gradient accounts for both."""

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        shape = g[grad].shape
        normalised = self._centred * self._spread
        of_shift = g.sum_per_feature(Read(grad), shape)
        of_scale = g.sum_per_feature(Read(grad) * normalised, shape)
        sums = Read(of_shift, per_feature=True), Read(of_scale, per_feature=True)
        of_input = input_gradient(Read(grad), normalised, self.factor(), *sums, math.prod(shape) // shape[1])
        yield self.input, g.formula(of_input, like=self.input)
        yield from (
            (id, total) for id, total in ((self.scale, of_scale), (self.shift, of_shift)) if id is not None
        )


@dataclass(frozen=True)
class BatchNormGrad(Primitive):
    """The gradient of the input of a batch norm in training."""

    input: NodeId
    grad: NodeId
    scale: NodeId | None = None
    epsilon: float = 1e-5

    input_fields = ("input", "grad", "scale")

    def normalise(self) -> None:
        self._coerce("epsilon", non_negative)

    def infer(self, input: Layout, grad: Layout, scale: Layout | None) -> Layout:
        self.require_gradient_of(input, grad)
        self.require_per_feature(input, scale=scale)
        return input

    def expression(self) -> Expr:
        return RESULT if self.scale is None else RESULT * Read(self.scale, per_feature=True)

    def compute(self, input: Array, grad: Array, scale: Array | None) -> Array:
        others = (0, *range(2, input.ndim))
        spread = 1 / np.sqrt(input.var(others, keepdims=True) + self.epsilon)
        normalised = (input - input.mean(others, keepdims=True)) * spread
        along = normalised * (grad * normalised).mean(others, keepdims=True)
        return np.asarray((grad - grad.mean(others, keepdims=True) - along) * spread)


def input_gradient(
    grad: Expr, normalised: Expr, factor: Expr, grad_sum: Expr, product_sum: Expr, count: int
) -> Expr:
    """The sums are those of `grad` and of `grad * normalised`, over each feature's `count` values."""
    return (grad - (grad_sum + normalised * product_sum) * ratio(1, count)) * factor
