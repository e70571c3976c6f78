"""Operators that keep as many values as the data decides."""

import math
from typing import Literal

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.movement import crop
from cldnn.onnx.value import SizeInput, Value, empty
from cldnn.primitives.composites.axes import along, axis_of, with_item
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import maximum, minimum
from cldnn.primitives.core.sorting import Segments
from cldnn.primitives.expr.expression import Coordinate, Expr, call, number, select, unravelled


@rule("NonZero")
def non_zero(g: Context, x: Value) -> Value:
    count, place = places(g, x, Coordinate(1))
    return g.compute(_chosen(Coordinate(0), unravelled(place, x.shape)), (x.rank, count), DType.i64)


@rule("Compress")
def compress(g: Context, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x, axis = (g.reshape(x, (x.size,)), 0) if axis is None else (x, axis_of(axis, x.shape))
    count, place = places(g, crop(g, condition, [0], [x.shape[axis]]), Coordinate(axis))
    return g.compute(x.at(along(x.rank, axis, place)), with_item(x.shape, axis, count), x.dtype)


@rule("NonMaxSuppression")
def non_max_suppression(
    g: Context,
    boxes: Value,
    scores: Value,
    limit: SizeInput | None = None,
    overlap: float | None = None,
    threshold: Value | None = None,
    *,
    center_point_box: Literal[0, 1],
) -> Value:
    limit = minimum(maximum(limit or 0, 0), scores.shape[2])
    if not (limit and scores.size):
        return empty((0, 3), DType.i64)
    if center_point_box:
        centre, side = (boxes.at(along(3, 2, Coordinate(2) % 2 + first)) for first in (0, 2))
        boxes = g.compute(centre + side * (Coordinate(2) // 2 - 0.5), boxes.shape, boxes.dtype)
    least = -math.inf
    if threshold and (known := g.known(threshold)) is not None:
        least = known.item()
    elif threshold:
        is_low = call("le", scores.read, g.reshape(threshold, ()).read)
        scores = g.map(select(is_low, least, scores.read), scores.dtype)
    chosen = g.pinned(g.add(p.NonMaxSuppression, boxes, scores, limit, overlap or 0, least))
    count, place = places(g, chosen, Coordinate(0), dropped=-1)
    entry = unravelled(place, chosen.shape)
    return g.compute(_chosen(Coordinate(1), [*entry[:2], chosen.at(entry)]), (count, 3), DType.i64)


def places(g: Context, x: Value, nth: Expr, dropped: int = 0) -> tuple[int, Expr]:
    """How many values are not `dropped`, and the flat position of the `nth` of them."""
    if not x.size:
        return 0, number(0)
    # Those that are kept are the only segment. Its positions follow its start and its end.
    keys = g.map(call("eq", g.reshape(x, (x.size,)).read, dropped), DType.i32)
    grouped = g.pinned(g.add(Segments, keys, 1))
    count = g.evaluate_sizes(g.compute(grouped.at([1]) - 2, (), DType.i32)).item()
    return count, grouped.at([nth + 2])


def _chosen(index: Expr, options: list[Expr]) -> Expr:
    term = options[0] if options else number(0)
    for at, option in enumerate(options[1:], 1):
        term = select(call("eq", index, at), option, term)
    return term
