"""Reading and writing at indices."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.value import SizeInput, Value
from cldnn.primitives.composites.axes import along, axis_of, from_front
from cldnn.primitives.core.dtypes import WIDE_INTEGERS, DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.formulas import Formula
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import is_symbolic, maximum, minimum
from cldnn.primitives.expr.expression import (
    Call,
    Coordinate,
    Expr,
    Read,
    all_of,
    coordinates,
    is_within,
    row_major,
    select,
)
from cldnn.primitives.expr.linear import linear_form

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]


@rule("Gather", "GatherElements")
def gather(g: Context, x: Value, indices: Value, *, axis: int) -> Value:
    kind = p.GatherElements if g.operator == "GatherElements" else p.Gather
    return g.add(kind, x, _checked(g, indices, x.shape[axis_of(axis, x.shape)]), axis)


@rule("GatherND")
def gather_nd(g: Context, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    *outer, depth = indices.shape
    shape = (*outer, *x.shape[batch_dims + depth :])
    position, sizes = coordinates(len(shape)), x.shape[batch_dims : batch_dims + depth]
    cell = _cell(_checked(g, indices, sizes), position[: len(outer)], sizes)
    return g.compute(x.at((*position[:batch_dims], *cell, *position[len(outer) :])), shape, x.dtype)


@rule("Scatter", "ScatterElements")
def scatter(
    g: Context, x: Value, indices: Value, updates: Value, *, axis: int, reduction: Reduction = "none"
) -> Value:
    if not updates.size:
        return x
    indices = _checked(g, indices, x.shape[axis_of(axis, x.shape)])
    return g.add(p.Scatter, x, indices, updates, axis, "overwrite" if reduction == "none" else reduction)


@rule("ScatterND")
def scatter_nd(
    g: Context, x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none"
) -> Value:
    if not updates.size:
        return x
    count, sizes = math.prod(indices.shape[:-1]), x.shape[: indices.shape[-1]]
    cell = _cell(g.reshape(_checked(g, indices, sizes), (count, len(sizes))), [Coordinate(0)], sizes)
    row = select(all_of(map(is_within, cell, sizes)), row_major(cell, sizes), math.prod(sizes))
    rest = x.shape[len(sizes) :]
    rows = g.compute(row, (count, *[1] * len(rest)), DType.i64)
    table = g.reshape(x, (math.prod(sizes), *rest))
    merged = scatter(g, table, rows, g.reshape(updates, (count, *rest)), axis=0, reduction=reduction)
    return g.reshape(merged, x.shape)


@rule("TensorScatter")
def tensor_scatter(
    g: Context,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int,
    mode: Literal["linear", "circular"],
) -> Value:
    axis = axis_of(axis, cache.shape)
    offset = Coordinate(axis) - (0 if starts is None else starts.at([Coordinate(0)]))
    offset = offset % cache.shape[axis] if mode == "circular" else offset
    new = update.at(along(cache.rank, axis, offset))
    return g.map(select(is_within(offset, update.shape[axis]), new, cache.read), cache.dtype)


@rule("OneHot")
def one_hot(g: Context, indices: Value, depth: SizeInput, values: Value, *, axis: int) -> Value:
    is_hot = g.add(p.OneHot, indices, depth, axis, DType.bool).read
    return g.map(select(is_hot, values.at([1]), values.at([0])), values.dtype)


def _cell(indices: Value, position: Sequence[Expr], sizes: Shape) -> list[Expr]:
    return [from_front(indices.at((*position, axis)), size) for axis, size in enumerate(sizes)]


def _checked(g: Context, indices: Value, sizes: int | Shape) -> Value:
    """Indices that follow from the shapes, such as positions, are checked now."""
    each = sizes if isinstance(sizes, tuple) else (sizes,)
    if (known := g.known(indices)) is not None and known.size:
        columns = known.reshape(-1, len(each)).T
        extremes = [(int(column.min()), int(column.max())) for column in columns]
    else:
        extremes = [*filter(None, [_extremes(g, indices.node)])] if len(each) == 1 else []
    for (lowest, highest), size in zip(extremes, each, strict=False):
        if lowest < -size or highest >= size:
            wrong = lowest if lowest < -size else highest
            raise Error(f"the index {wrong} is out of range for a size of {sizes}; is an input too long?")
    return indices


def _extremes(g: Context, id: NodeId | None) -> tuple[int, int] | None:
    """The lowest and the highest value of a range, after any broadcasts and shifts by a constant."""
    if id is None or g.builder[id].dtype not in WIDE_INTEGERS or not g.is_constant(id):
        return None
    if (values := g.symbolic(g.value(id))) is not None:
        return (minimum(*values.ravel().tolist()), maximum(*values.ravel().tolist())) if values.size else None
    primitive = g.builder.primitives[id]
    if isinstance(primitive, p.Reshape | p.Permute | p.Broadcast | p.Tile | p.Cast):
        return _extremes(g, primitive.input)
    if not isinstance(primitive, Formula):
        return None
    term = _without_casts(primitive.term)
    if not (line := linear_form(term, (Coordinate, Read))):
        return None
    lowest = highest = line.constant
    for leaf, factor in line.terms.items():
        if isinstance(leaf, Coordinate):
            ends: tuple[int, int] | None = 0, primitive.layout.shape[leaf.axis] - 1
        else:
            ends = _extremes(g, leaf.node) if type(leaf) is Read else None
        if ends is None or is_symbolic(factor):
            return None
        lowest, highest = lowest + factor * ends[factor < 0], highest + factor * ends[factor > 0]
    # The extremes of two terms that vary need not fall together.
    varying = [x for x in line.terms if not isinstance(x, Read) or g.builder[x.node].size != 1]
    return (lowest, highest) if len(varying) <= 1 else None


def _without_casts(expr: Expr) -> Expr:
    if not isinstance(expr, Call):
        return expr
    arguments = tuple(map(_without_casts, expr.arguments))
    return arguments[0] if expr.function == "whole" else Call(expr.function, arguments)
