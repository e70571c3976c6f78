"""Operators that go between an image and a column for each position of a window."""

import math
from itertools import product

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.arithmetic import converted
from cldnn.onnx.rules.windows import Sizes, filter_size, window_of
from cldnn.onnx.value import SizeInput, Value
from cldnn.primitives.composites.reducing import total_dtype
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import same, same_shape
from cldnn.primitives.core.window import slides
from cldnn.primitives.expr.expression import Expr, call, coordinates, number, select, to_integer


@rule("Col2Im")
def col2im(
    g: Context,
    columns: Value,
    image_shape: list[SizeInput],
    block_shape: list[int],
    *,
    pads: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
) -> Value:
    axes = slides(
        tuple(image_shape), block_shape, **window_of((), block_shape, "NOTSET", pads, strides, dilations)
    )
    (batch, depth, count), taps, positions = (
        columns.shape,
        math.prod(block_shape),
        [x.positions for x in axes],
    )
    if depth % taps or not same(count, math.prod(positions)):
        raise Error(
            f"the input {columns.shape} does not hold {positions} blocks of {block_shape}; check them"
        )
    blocks, rank = g.reshape(columns, (batch, depth // taps, *block_shape, *positions)), 2 + len(axes)
    sample, feature, *others = coordinates(rank + len(axes))
    cells, tap, places = others[: len(axes)], others[len(axes) :], []
    for cell, k, axis in zip(cells, tap, axes, strict=True):
        start = cell + axis.before - k * axis.dilation
        places.append(start if axis.stride == 1 else select(start % axis.stride, -1, start // axis.stride))
    space, term = (*blocks.shape[:2], *image_shape, *block_shape), blocks.at((sample, feature, *tap, *places))
    total = g.fold("add", term, space, range(rank, len(space)), dtype=total_dtype(columns.dtype))
    return converted(g, total, columns.dtype)


@rule("DeformConv")
def deform_conv(
    g: Context,
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
) -> Value:
    size = filter_size(w, kernel_shape)
    axes = slides(x.shape[2:], size, **window_of(x.shape, size, "NOTSET", pads, strides, dilations))
    (batch, features), positions = x.shape[:2], [axis.positions for axis in axes]
    expected = (batch, offset_group * math.prod(size) * len(axes), *positions)
    if features % offset_group or not same_shape(offsets.shape, expected):
        raise Error(
            f"the offsets {offsets.shape} do not fit the input {x.shape} and its groups; give {expected}"
        )
    taps = math.prod(size)
    sample, part, feature, tap, *position = coordinates(4 + len(axes))
    own, starts, rest = part * taps + tap, list[Expr](), tap
    for place, axis in zip(position[::-1], axes[::-1], strict=True):
        starts.insert(0, place * axis.stride + rest % axis.size * axis.dilation - axis.before)
        rest //= axis.size
    moves = [offsets.at((sample, own * len(axes) + number, *position)) for number in range(len(axes))]
    value = _interpolated(x, [sample, part * (features // offset_group) + feature], starts, moves)
    value = value * mask.at((sample, own, *position)) if mask else value
    columns = g.compute(value, (batch, offset_group, features // offset_group, taps, *positions), x.dtype)
    rows = g.reshape(columns, (batch, features * taps, math.prod(positions)))
    y = g.add(p.Convolution, rows, g.reshape(w, (w.shape[0], -1, 1)), bias, groups=group)
    return g.reshape(y, (batch, w.shape[0], *positions))


def _interpolated(x: Value, leading: list[Expr], starts: list[Expr], moves: list[Expr]) -> Expr:
    """Linearly, with zeros outside. Whole and fractional parts stay apart, so large images lose no digits."""
    floors, total = [call("floor", move) for move in moves], number(0.0)
    for corner in product((0, 1), repeat=len(moves)):
        cells = (
            start + to_integer(floor) + side
            for start, floor, side in zip(starts, floors, corner, strict=True)
        )
        term = x.at((*leading, *cells))
        for move, floor, side in zip(moves, floors, corner, strict=True):
            term *= move - floor if side else 1 - (move - floor)
        total += term
    return total
