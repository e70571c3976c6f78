"""Operators that keep as many values as the data decides."""

import math
from typing import Literal

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.movement import crop
from cldnn.onnx.value import Value, empty
from cldnn.primitives.composites.axes import along, axis_of, with_item
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.expr.expression import (
    Coordinate,
    call,
    select,
)

_SEARCH_RADIX = 32


@rule("NonZero")
def non_zero(g: Context, x: Value) -> Value:
    places = _places(g, x)
    if not (places.size and x.rank):
        return empty((x.rank, places.size), DType.i64)
    strides = [math.prod(x.shape[axis + 1 :]) for axis in range(x.rank)]
    stride, size = (g.constant(each, DType.i32).at([Coordinate(0)]) for each in (strides, x.shape))
    return g.compute(places.read // stride % size, (x.rank, places.size), DType.i64)


@rule("Compress")
def compress(g: Context, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x, axis = (g.reshape(x, (x.size,)), 0) if axis is None else (x, axis_of(axis, x.shape))
    places = _places(g, crop(g, condition, [0], [x.shape[axis]]))
    shape = with_item(x.shape, axis, places.size)
    return empty(shape, x.dtype) if 0 in shape else g.add(p.Gather, x, places, axis)


@rule("NonMaxSuppression")
def non_max_suppression(
    g: Context,
    boxes: Value,
    scores: Value,
    limit: int | None = None,
    overlap: float | None = None,
    threshold: float = -math.inf,
    *,
    center_point_box: Literal[0, 1],
) -> Value:
    limit = min(limit or 0, scores.shape[2])
    if limit < 1 or not scores.size:
        return empty((0, 3), DType.i64)
    if center_point_box:
        centre, side = (boxes.at(along(3, 2, Coordinate(2) % 2 + first)) for first in (0, 2))
        boxes = g.compute(centre + side * (Coordinate(2) // 2 - 0.5), boxes.shape, boxes.dtype)
    chosen = g.pinned(g.add(p.NonMaxSuppression, boxes, scores, limit, overlap or 0, threshold))
    places = _places(g, g.map(call("ge", chosen.read, 0), DType.bool))
    if not places.size:
        return empty((0, 3), DType.i64)
    place, column = places.at([Coordinate(0)]), Coordinate(1)
    entry = place // limit // scores.shape[1], place // limit % scores.shape[1], place % limit
    fields = select(column, select(column - 1, chosen.at(entry), entry[1]), entry[0])
    return g.compute(fields, (places.size, 3), DType.i64)


def _places(g: Context, x: Value) -> Value:
    """The flat positions of the values that are not zero."""
    if not x.size:
        return empty((0,), DType.i32)
    flags = g.map(call("ne", g.reshape(x, (x.size,)).read, 0), DType.i32)
    running = g.pinned(g.add(p.Cumulative, flags))
    count = g.evaluate_sizes(g.compute(running.at([x.size - 1]), (), DType.i32)).item()
    places = g.compute(0, (count,), DType.i32)
    # The n-th is where the running count first exceeds n. Each pass finds one more digit of that place.
    digits = math.ceil(math.log(x.size + 1, _SEARCH_RADIX)) if count else 0
    for stride in (_SEARCH_RADIX**digit for digit in reversed(range(digits))):
        last = places.at([Coordinate(0)]) + (Coordinate(1) + 1) * stride - 1
        is_passed = call("le", running.at([last], fill=count), Coordinate(0))
        passed = g.fold("add", is_passed, (count, _SEARCH_RADIX), [1], dtype=DType.i32)
        places = g.map(places.read + passed.read * stride, DType.i32)
    return places
