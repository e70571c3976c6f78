"""Reading and writing at indices."""

import math
from collections.abc import Sequence
from typing import Any

from cldnn import primitives as p
from cldnn.onnx.rules import indexing, movement
from cldnn.onnx.rules.arithmetic import converted
from cldnn.onnx.value import Value
from cldnn.primitives.composites.axes import from_front
from cldnn.primitives.core.dtypes import WIDE_INTEGERS, DType
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.scattering import scattered
from cldnn.primitives.expr.expression import (
    Coordinate,
    Expr,
    all_of,
    call,
    coordinates,
    is_within,
    row_major,
    select,
)
from cldnn.primitives.ops.eltwise import broadcast
from cldnn.torch.context import Argument, AtenContext, require, rule

_REDUCTIONS: dict[str, indexing.Reduction] = {
    **dict.fromkeys(("add", "sum"), "add"),
    **dict.fromkeys(("multiply", "prod"), "mul"),
    "amax": "max",
    "amin": "min",
    "mean": "mean",
    "none": "none",
}


@rule("embedding")
def embedding(g: AtenContext, table: Value, ids: Value, *unused: Any) -> Value:
    return index_select(g, table, 0, ids)


@rule("embedding_dense_backward")
def embedding_backward(
    g: AtenContext, grad: Value, ids: Value, rows: int, padding: int, scales: bool
) -> Value:
    require(not scales, "with scale_grad_by_freq")
    row = ids.at(coordinates(ids.rank))
    cell = select(call("eq", row, padding), -1, row), Coordinate(ids.rank)
    return g.as_result(scattered(g.builder, "add", grad.read, grad.shape, cell, g.result.shape))


@rule("index_select")
def index_select(g: AtenContext, x: Value, axis: int, indices: Value) -> Value:
    return g.reshape(g.by_onnx("Gather", _with_axis(g, x), indices, axis=axis), g.result.shape)


@rule("gather")
def gather(g: AtenContext, x: Value, axis: int, indices: Value, *unused: Any) -> Value:
    found = g.by_onnx("GatherElements", _with_axis(g, x), _with_axis(g, indices), axis=axis)
    return g.reshape(found, g.result.shape)


@rule("scatter")
def scatter(
    g: AtenContext, x: Value, axis: int, indices: Value, source: Argument, reduction: str = "none"
) -> Value:
    if not indices.size:
        return x
    whole, indices = _with_axis(g, x), _with_axis(g, indices)
    term = _with_axis(g, source).at(coordinates(whole.rank)) if isinstance(source, Value) else g.read(source)
    require(x.is_float or reduction != "mean", "for the mean of integers")
    updates = g.compute(term, indices.shape, x.dtype)
    merged = indexing.scatter(g, whole, indices, updates, axis=axis, reduction=_REDUCTIONS[reduction])
    return g.reshape(merged, x.shape)


@rule("scatter_add")
def scatter_add(g: AtenContext, x: Value, axis: int, indices: Value, source: Value) -> Value:
    return scatter(g, x, axis, indices, source, "add")


@rule("scatter_reduce")
def scatter_reduce(
    g: AtenContext, x: Value, axis: int, indices: Value, source: Value, reduction: str, includes_self: bool
) -> Value:
    if includes_self:
        return scatter(g, x, axis, indices, source, reduction)
    require(x.is_float, "for integers without include_self")
    start = {"prod": 1, "amax": -math.inf, "amin": math.inf}.get(reduction, 0)
    is_mean = reduction == "mean"
    found = scatter(g, g.as_result(start), axis, indices, source, "add" if is_mean else reduction).read
    count = scatter(g, g.compute(0, x.shape, DType.f32), axis, indices, 1, "add").read
    return g.as_result(select(count, found / count if is_mean else found, x.read))


@rule("masked_scatter")
def masked_scatter(g: AtenContext, x: Value, mask: Value, source: Value) -> Value:
    chosen = g.reshape(g.compute(mask.read, g.result.shape, DType.i64), [g.result.size])
    places = g.reshape(g.add(p.Cumulative, chosen, "sum", 0, exclusive=True), g.result.shape)
    return g.as_result(select(mask.read, g.reshape(source, [source.size]).at([places.read]), x.read))


class _Subscript:
    """As in NumPy, `x[indices]` has the axes before the indices, their common shape, and the rest."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        self.given = {axis: index for axis, index in enumerate(indices) if index}
        require(all(index.dtype in WIDE_INTEGERS for index in self.given.values()), "with a mask")
        self.common = broadcast(*(index.shape for index in self.given.values()))
        self.others = [axis for axis in range(x.rank) if axis not in self.given]
        are_adjacent = max(self.given) - min(self.given) < len(self.given)
        self.start = min(self.given) if are_adjacent else 0
        sizes = [x.shape[axis] for axis in self.others]
        self.shape: Shape = (*sizes[: self.start], *self.common, *sizes[self.start :])
        self._x = x

    def cells(self, position: Sequence[Expr]) -> dict[int, Expr]:
        """Along each indexed axis, at a position of the common shape."""

        def read(index: Value) -> Expr:
            pairs = zip(position[len(position) - index.rank :], index.shape, strict=True)
            return index.at(0 if size == 1 else at for at, size in pairs)

        return {axis: from_front(read(index), self._x.shape[axis]) for axis, index in self.given.items()}


@rule("index.Tensor", "_unsafe_index")
def index(g: AtenContext, x: Value, indices: Sequence[Value | None]) -> Value:
    subscript = _Subscript(x, indices)
    if len(subscript.given) == 1:
        return index_select(g, x, *next(iter(subscript.given.items())))
    position, start = coordinates(len(subscript.shape)), subscript.start
    end = start + len(subscript.common)
    cells = subscript.cells(position[start:end])
    cells |= zip(subscript.others, position[:start] + position[end:], strict=True)
    return g.as_result(x.at(cells[axis] for axis in range(x.rank)))


@rule("index_put", "_unsafe_index_put")
def index_put(g: AtenContext, x: Value, indices: Sequence[Value | None], values: Value, adds: bool) -> Value:
    first, *others = indices
    if first and first.dtype == DType.bool and not others and values.size == 1:
        mask, value = first.at(coordinates(first.rank)), g.reshape(values, ()).read
        return g.as_result(select(mask, x.read + value if adds else value, x.read))
    subscript = _Subscript(x, indices)
    if 0 in subscript.shape:
        return x
    # With the indexed axes first and merged, it writes whole rows of a table.
    order, sizes = [*subscript.given, *subscript.others], [x.shape[axis] for axis in subscript.given]
    moved, start, rank = g.add(p.Permute, x, order), subscript.start, len(subscript.common)
    cells = [*subscript.cells(coordinates(rank)).values()]
    row = select(all_of(map(is_within, cells, sizes)), row_major(cells, sizes), math.prod(sizes))
    count, width = math.prod(subscript.common), math.prod(moved.shape[len(sizes) :])
    rows = g.reshape(g.compute(row, subscript.common, DType.i64), (count, 1))

    values = g.reshape(values, values.shape[max(0, values.rank - len(subscript.shape)) :])
    updates = movement.expand(g, converted(g, values, x.dtype), [*subscript.shape])
    if start:
        updates = g.add(
            p.Permute,
            updates,
            [*range(start, start + rank), *range(start), *range(start + rank, updates.rank)],
        )
    table, updates = g.reshape(moved, (math.prod(sizes), width)), g.reshape(updates, (count, width))
    merged = indexing.scatter(g, table, rows, updates, axis=0, reduction="add" if adds else "none")
    return g.add(p.Permute, g.reshape(merged, moved.shape), [order.index(axis) for axis in range(x.rank)])


def _with_axis(g: AtenContext, x: Value) -> Value:
    """PyTorch lets a scalar be indexed along axis 0."""
    return g.reshape(x, x.shape or (1,))
