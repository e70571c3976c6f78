"""The distinct values or slices of a tensor, found by sorting."""

from typing import Literal

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.filtering import places
from cldnn.onnx.value import Value, empty
from cldnn.primitives.composites.axes import along, axis_of, with_item
from cldnn.primitives.composites.loops import Stacked, add_loop, position_at
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import Coordinate, Expr, all_of, call, coordinates, select

_HERE = Coordinate(0)


@rule("Unique")
def unique(g: Context, x: Value, *, sorted: Literal[0, 1], axis: int | None = None) -> list[Value]:
    x, axis = (g.reshape(x, (x.size,)), 0) if axis is None else (x, axis_of(axis, x.shape))
    length = x.shape[axis]

    def vector(term: Expr | int, size: int) -> Value:
        return g.compute(term, (size,), DType.i64)

    if not x.size:  # Slices that hold nothing are all alike.
        count = min(length, 1)
        y = empty(with_item(x.shape, axis, count), x.dtype)
        return [y, vector(0, count), vector(0, length), vector(length, count)]
    rows = g.reshape(g.add(p.Permute, x, (axis, *with_item(range(x.rank), axis))), (length, x.size // length))
    order = g.pinned(_row_order(g, rows))
    is_first = g.pinned(_differs_from_previous(g, rows, order))
    count, start = places(g, is_first, _HERE)
    starts, groups = vector(start, count), g.add(p.Cumulative, is_first, "sum")
    firsts = vector(order.at([starts.read]), count)
    counts = vector(starts.at([_HERE + 1], length) - starts.read, count)
    inverse = vector(groups.at([_ascending(g, order).read]) - 1, length)
    if not sorted:
        by_place = _ascending(g, firsts)
        firsts, counts = (vector(each.at([by_place.read]), count) for each in (firsts, counts))
        inverse = vector(_ascending(g, by_place).at([inverse.read]), length)
    value = x.at(along(x.rank, axis, firsts.at([Coordinate(axis)])))
    return [g.compute(value, with_item(x.shape, axis, count), x.dtype), firsts, inverse, counts]


def _ascending(g: Context, x: Value) -> Value:
    return g.add(p.TopK, x, x.shape[0], largest=False)


def _row_order(g: Context, rows: Value) -> Value:
    """Lexicographic: a stable sort by each column, from the last to the first."""
    length, columns = rows.shape

    def by_column(step: NodeId, states: list[NodeId]) -> tuple[list[NodeId], list[Stacked]]:
        order = g.value(states[0])
        keys = g.compute(rows.at((order.read, position_at(step, columns, True))), (length,), rows.dtype)
        return [g.map(order.at([_ascending(g, keys).read]), DType.i64).id], []

    return g.value(*add_loop(g.builder, columns, [g.compute(_HERE, (length,), DType.i64).id], by_column))


def _differs_from_previous(g: Context, rows: Value, order: Value) -> Value:
    """NaNs count as equal, as in NumPy."""
    place, column = coordinates(2)
    ours, theirs = (rows.at((order.at([place - back]), column)) for back in (0, 1))
    are_equal = call("or", call("eq", ours, theirs), all_of(call("ne", x, x) for x in (ours, theirs)))
    return g.fold("max", select(all_of([are_equal, place]), 0, 1), rows.shape, [1], dtype=DType.i32)
