"""Reading and writing at indices."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.value import Value
from cldnn.primitives.composites.axes import along, axis_of, from_front
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.expr.expression import (
    Coordinate,
    Expr,
    all_of,
    coordinates,
    is_within,
    row_major,
    select,
)

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]


@rule("Gather", "GatherElements")
def gather(g: Context, x: Value, indices: Value, *, axis: int) -> Value:
    kind = p.Gather if g.operator == "Gather" else p.GatherElements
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
def one_hot(g: Context, indices: Value, depth: int, values: Value, *, axis: int) -> Value:
    is_hot = g.add(p.OneHot, indices, depth, axis, DType.bool).read
    return g.map(select(is_hot, values.at([1]), values.at([0])), values.dtype)


def _cell(indices: Value, position: Sequence[Expr], sizes: Shape) -> list[Expr]:
    return [from_front(indices.at((*position, axis)), size) for axis, size in enumerate(sizes)]


def _checked(g: Context, indices: Value, sizes: int | Shape) -> Value:
    """Indices that follow from the shapes, such as positions, are checked now."""
    known = g.known(indices)
    if known is not None and (wrong := (known < np.negative(sizes)) | (known >= np.asarray(sizes))).any():
        raise Error(
            f"the index {known[wrong][0]} is out of range for a size of {sizes}; is an input too long?"
        )
    return indices
