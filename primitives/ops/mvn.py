"""Mean-variance normalisation, which the layer, group and instance norms expand into."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cldnn.primitives.core.arguments import flag, integers, non_negative
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import Gradients, NodeId, Primitive
from cldnn.primitives.expr.expression import Expr, Read, call


@dataclass(frozen=True)
class Mvn(Primitive):
    """`(input - mean) / sqrt(variance + epsilon)` over `axes`. Without `centre`, the mean is taken as 0."""

    input: NodeId
    axes: Sequence[int] = (2, 3)
    epsilon: float = 1e-5
    centre: bool = True

    def normalise(self) -> None:
        self._coerce("axes", integers)
        self._coerce("epsilon", non_negative)
        self._coerce("centre", flag)

    def infer(self, input: Layout) -> Layout:
        for axis in self.axes:
            self.require_axis(axis, input)
        self.require(len({axis % input.rank for axis in self.axes}) == len(self.axes), "name each axis once")
        return input

    def compute(self, input: Array) -> Array:
        centred = input - input.mean(tuple(self.axes), keepdims=True) * self.centre
        return np.asarray(
            centred / np.sqrt((centred**2).mean(tuple(self.axes), keepdims=True) + self.epsilon)
        )

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        def mean(term: Expr) -> Expr:
            total = g.fold("add", term, g[grad].shape, self.axes, keep_axes=True)
            return Read(total) / math.prod(g[grad].shape[axis] for axis in self.axes)

        def centred(id: NodeId) -> Expr:
            return Read(id) - mean(Read(id)) if self.centre else Read(id)

        x = centred(self.input)
        spread = call("rsqrt", mean(x * x) + self.epsilon)
        along = x * spread * spread * mean(Read(grad) * x)
        yield self.input, g.formula((centred(grad) - along) * spread, like=self.input)


@dataclass(frozen=True)
class GroupedMvn(Mvn):
    """Internal. The features, which are among `axes`, form `groups` that are each normalised apart."""

    groups: int = 1

    def compute(self, input: Array) -> Array:
        rows = input.reshape(len(input), self.groups, math.prod(input.shape[1:]) // self.groups)
        return Mvn(self.id, self.input, [2], self.epsilon, self.centre).compute(rows).reshape(input.shape)
