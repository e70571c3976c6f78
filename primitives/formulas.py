"""The primitives that gradients, losses and optimisers are written in. Users do not build these."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from cldnn.primitives.dtypes import Array, DType
from cldnn.primitives.evaluation import evaluate
from cldnn.primitives.expression import Expr, renaming
from cldnn.primitives.layout import Format, Layout, Shape
from cldnn.primitives.primitive import Elementwise, NodeId, Primitive


@dataclass(frozen=True)
class OverExpression(Primitive):
    inputs: tuple[NodeId, ...]
    """What `term` reads, the largest float tensor first."""
    term: Expr

    input_fields = ("inputs",)

    def reading(self, renamed: Mapping[NodeId, NodeId]) -> Self:
        return replace(super().reading(renamed), term=renaming(self.term, renamed))


@dataclass(frozen=True)
class Formula(OverExpression, Elementwise):
    """`term` at each position of `layout`."""

    layout: Layout
    keeps_dtype: bool

    @property
    def fixes_dtype(self) -> bool:
        return self.keeps_dtype

    def infer(self, *inputs: Layout) -> Layout:
        return self.layout

    def expression(self) -> Expr:
        return self.term


@dataclass(frozen=True)
class Reduce(OverExpression):
    """Folds `term` over `space`, in f32. Output axis `i` is the space's `axes[i]`, whole or folded to 1."""

    space: Shape
    axes: tuple[int, ...]
    shape: Shape
    combine: Literal["add", "max"]

    @property
    def fixes_dtype(self) -> bool:
        return True

    @property
    def folded_axes(self) -> tuple[int, ...]:
        kept = {axis for axis, size in zip(self.axes, self.shape, strict=True) if size > 1}
        return tuple(axis for axis in range(len(self.space)) if axis not in kept)

    def infer(self, *inputs: Layout) -> Layout:
        return Layout(DType.f32, Format.bfyx, self.shape)

    def compute(self, *inputs: Array) -> Array:
        terms = evaluate(self.term, dict(zip(self.inputs, inputs, strict=True)), self.space)
        return np.reshape((terms.sum if self.combine == "add" else terms.max)(self.folded_axes), self.shape)


@dataclass(frozen=True)
class Assign(Elementwise):
    """Gives variables of one shape their new values, all computed from the old ones."""

    inputs: tuple[NodeId, ...]
    values: Mapping[NodeId, Expr]

    input_fields = ("inputs",)

    def infer(self, *inputs: Layout) -> Layout:
        return inputs[self.inputs.index(next(iter(self.values)))]

    def updates(self) -> Mapping[NodeId, Expr]:
        return self.values


@dataclass(frozen=True)
class Slice(Primitive):
    """`size` cells of one axis, from `start`."""

    input: NodeId
    axis: int
    start: int
    size: int

    def infer(self, input: Layout) -> Layout:
        shape = list(input.shape)
        shape[self.axis] = self.size
        return replace(input, shape=tuple(shape))

    def compute(self, input: Array) -> Array:
        return input.take(range(self.start, self.start + self.size), self.axis)
