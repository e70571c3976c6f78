"""The internal primitives that composites, gradients and optimisers expand into."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self, TypeAlias

import numpy as np

from cldnn.primitives.core.dtypes import ALL_FLOATS, Array, DType
from cldnn.primitives.core.kinds import Elementwise
from cldnn.primitives.core.layout import Format, Layout, Shape
from cldnn.primitives.core.primitive import Gradients, NodeId, Primitive
from cldnn.primitives.core.quantization import Quantization
from cldnn.primitives.expr.derivatives import differentiate
from cldnn.primitives.expr.evaluation import evaluate
from cldnn.primitives.expr.expression import Coordinate, Expr, at, call, renaming, select
from cldnn.primitives.expr.size_arithmetic import fold_of_sizes

if TYPE_CHECKING:
    from cldnn.primitives.core.builder import Builder

Combine: TypeAlias = Literal["add", "mul", "max", "min"]
FOLDS: dict[Combine, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def identity(combine: Combine, dtype: DType) -> float:
    """The identity element of a reduction over values of `dtype`."""
    low, high = (-math.inf, math.inf) if dtype in ALL_FLOATS else dtype.limits
    return {"add": 0, "mul": 1, "max": low, "min": high}[combine]


@dataclass(frozen=True)
class OverExpression(Primitive):
    """The base of primitives that are defined by an expression, `term`."""

    inputs: tuple[NodeId, ...]
    """What `term` reads, the largest float tensor first."""
    term: Expr

    input_fields = ("inputs",)

    def reading(self, renamed: Mapping[NodeId, NodeId]) -> Self:
        return replace(super().reading(renamed), term=renaming(self.term, renamed))


@dataclass(frozen=True)
class Formula(OverExpression, Elementwise):
    """An elementwise node: the value of `term` at each position of `layout`."""

    layout: Layout
    keeps_dtype: bool

    @property
    def fixes_dtype(self) -> bool:
        return self.keeps_dtype

    def output_layout(self, *inputs: Layout) -> Layout:
        return self.layout

    def expression(self) -> Expr:
        return self.term


class Folding(OverExpression):
    """The base of reductions: `term`, at each position of `space`, is combined into one output cell."""

    space: Shape
    shape: Shape
    combine: Combine
    dtype: DType

    @property
    def fixes_dtype(self) -> bool:
        return True

    def terms(self, layouts: Mapping[NodeId, Layout]) -> int:
        return math.prod(self.space)

    def output_layout(self, *inputs: Layout) -> Layout:
        return Layout(self.dtype, Format.bfyx, self.shape)

    def spread(self, id: NodeId) -> Expr:
        """Reads `id`, which has the output's shape, at the cell that each position is reduced into."""
        raise NotImplementedError

    def folded_alike(self, g: "Builder", combine: Combine, term: Expr) -> NodeId:
        """Adds another reduction with the same positions and cells."""
        raise NotImplementedError

    def counted(self, share: Expr) -> Expr:
        """`share`, but zero at the positions that belong to no cell."""
        return share

    def gradient(self, g: "Builder", grad: NodeId) -> Gradients:
        def folded(combine: Combine, term: Expr) -> Expr:
            return self.spread(self.folded_alike(g, combine, term))

        share = self.spread(grad)
        if self.combine == "mul":
            is_zero, nonzero = call("eq", self.term, 0), select(self.term, self.term, 1)
            share *= select(folded("add", is_zero) - is_zero, 0, folded("mul", nonzero) / nonzero)
        elif self.combine != "add":
            wins = call("eq", self.term, self.spread(self.id))
            share = select(wins, share / folded("add", wins), 0)
        return g.gather_gradients(differentiate(self.term, self.counted(share)), self.space)


@dataclass(frozen=True)
class Reduce(Folding):
    """Reduces `term` over `space`. Output axis `i` is the space's `axes[i]`, kept or reduced to size 1."""

    space: Shape
    axes: tuple[int, ...]
    shape: Shape
    combine: Combine
    dtype: DType = DType.f32

    computes_sizes = True

    @property
    def folded_axes(self) -> tuple[int, ...]:
        kept = {axis for axis, size in zip(self.axes, self.shape, strict=True) if size != 1}
        return tuple(axis for axis in range(len(self.space)) if axis not in kept)

    def compute(self, *inputs: Array) -> Array:
        if not all(self.space):
            return np.full(self.shape, identity(self.combine, self.dtype))
        terms = evaluate(self.term, dict(zip(self.inputs, inputs, strict=True)), self.space)
        if terms.dtype == object:
            return np.reshape(fold_of_sizes(self.combine, terms, self.folded_axes), self.shape)
        return np.reshape(FOLDS[self.combine].reduce(terms, self.folded_axes), self.shape)

    def spread(self, id: NodeId) -> Expr:
        return at(id, (0 if axis in self.folded_axes else Coordinate(axis) for axis in self.axes))

    def folded_alike(self, g: "Builder", combine: Combine, term: Expr) -> NodeId:
        return g.add(Reduce, g.inputs_of(term), term, self.space, self.axes, self.shape, combine)


@dataclass(frozen=True)
class Assign(Elementwise):
    """Updates variables of one shape. Every new value is computed from the old values."""

    inputs: tuple[NodeId, ...]
    values: Mapping[NodeId, Expr]

    input_fields = ("inputs",)

    def infer(self, *inputs: Layout) -> Layout:
        return inputs[self.inputs.index(next(iter(self.values)))]

    def updates(self) -> Mapping[NodeId, Expr]:
        return self.values


@dataclass(frozen=True)
class Reinterpret(Primitive):
    """The same stored integers, under another quantisation or none."""

    input: NodeId
    quantization: Quantization | None

    takes_epilogue = False

    def output_layout(self, input: Layout) -> Layout:
        return replace(input, quantization=self.quantization)

    def reference(
        self, values: Mapping[NodeId, Array], layouts: Mapping[NodeId, Layout]
    ) -> dict[NodeId, Array]:
        return {self.id: values[self.input]}
