"""Dynamic quantisation: products of bytes whose zero points are known only at run time.

With `w8 = w - shift` in i8, a sum of `(x - x_zero) * (w - w_zero)` is

    sum(x * w8) + (shift - w_zero) * sum(x) - x_zero * sum(w - w_zero)

The 8-bit kernels compute the first two sums, and the rest joins their epilogue.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.matrices import matmul
from cldnn.onnx.rules.windows import AutoPad, Sizes, filter_size, window_of
from cldnn.onnx.value import Value
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import same
from cldnn.primitives.core.window import Slide, slides
from cldnn.primitives.expr.expression import (
    Coordinate,
    Expr,
    all_of,
    call,
    clamp,
    coordinates,
    is_within,
    number,
    real,
    select,
    to_integer,
)
from cldnn.primitives.ops.integer_products import IntegerConvolution, IntegerGemm

_LEVELS = 255


class _Filters(NamedTuple):
    """Constant weights, with the output features first."""

    values: Array
    zero_points: Array


@rule("DynamicQuantizeLinear")
def dynamic_quantize(g: Context, x: Value) -> list[Value]:
    """A tensor of zeros gets the scale 1, as in ONNX Runtime."""
    low, high = (call(side, _extreme(g, x, side), 0.0) for side in ("min", "max"))
    scale = g.value(g.builder.f32(select(call("eq", low, high), 1.0, (high - low) / _LEVELS)))
    zero_point = g.compute(call("round", clamp(-low / scale.read, 0, _LEVELS)), (), DType.u8)
    steps = call("round", x.read / scale.read) + real(zero_point.read) if x.size else 0
    return [g.compute(steps, x.shape, DType.u8), scale, zero_point]


def _extreme(g: Context, x: Value, side: str) -> Expr:
    return (
        g.fold("min" if side == "min" else "max", x.read, x.shape, range(x.rank)).read
        if x.size
        else number(0.0)
    )


@rule("MatMulInteger")
def matmul_integer(
    g: Context, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    if a_zero and a_zero.rank == 1:
        a_zero = g.reshape(a_zero, (-1, 1) if a.rank > 1 and a_zero.size != 1 else ())
    if not (a.size and b.size):
        return g.compute(0, matmul(g, a, b).shape, DType.i32)
    if a.rank > 1 and b.rank == 2 and (filters := _filters(g, b, b_zero, axis=1)):
        a, zero = _unsigned(g, a, a_zero)
        return _corrected(g, lambda w: g.add(IntegerGemm, a, w, transpose_b=True), filters, zero, a.rank - 1)
    return matmul(g, _centred(g, a, a_zero), _centred(g, b, b_zero))


@rule("ConvInteger")
def conv_integer(
    g: Context,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
) -> Value:
    if not same(x.shape[1], group * w.shape[1]):
        raise Error(f"the weights {w.shape} do not fit the input {x.shape}; check the groups")
    size, x_zero = filter_size(w, kernel_shape), x_zero and g.reshape(x_zero, ())
    window = window_of(x.shape, size, auto_pad, pads, strides, dilations)
    axes = slides(x.shape[2:], size, **window)
    if not (x.size and x.rank <= 5 and (filters := _filters(g, w, w_zero, axis=0))):
        w_zero = w_zero and g.reshape(w_zero, (-1, *[1] * (w.rank - 1)))
        return _convolved(g, _centred(g, x, x_zero), _centred(g, w, w_zero), axes, group)
    x, zero = _unsigned(g, x, x_zero)
    padded, window["padding"] = _padded(g, x, zero, axes), 0
    return _corrected(
        g, lambda w: g.add(IntegerConvolution, padded, w, groups=group, **window), filters, zero, 1, group
    )


def _filters(g: Context, w: Value, zero_point: Value | None, axis: int) -> _Filters | None:
    values, points = g.known(w), g.known(zero_point) if zero_point else np.zeros(1)
    if values is None or points is None:
        return None
    return _Filters(values.swapaxes(0, axis), np.broadcast_to(points.ravel().astype(np.int32), w.shape[axis]))


def _unsigned(g: Context, x: Value, zero_point: Value | None) -> tuple[Value, Expr]:
    """Dot-product instructions take unsigned inputs."""
    zero = zero_point.read if zero_point else number(0)
    return (x, zero) if x.dtype == DType.u8 else (g.map(x.read + 128, DType.u8), zero + 128)


def _corrected(
    g: Context, product: Callable[[Value], Value], filters: _Filters, zero: Expr, axis: int, groups: int = 1
) -> Value:
    """`axis` is that of the product's features."""
    values, points = filters
    shift, feature = 128 * (values.dtype == np.uint8), Coordinate(axis)
    sums = product(g.tensor((values ^ shift).view(np.int8) if shift else values))
    totals = values.sum(tuple(range(1, values.ndim)), np.int32) - points * values[0].size
    value = sums.read - zero * g.constant(totals, DType.i32).at([feature])
    if (points != shift).any():
        of_input, place = (
            product(g.constant(np.ones((groups, *values.shape[1:]), np.int8))),
            coordinates(sums.rank),
        )
        place[axis] = feature // (len(values) // groups) if groups > 1 else number(0)
        value += g.constant(shift - points, DType.i32).at([feature]) * of_input.at(place)
    return g.compute(to_integer(value), sums.shape, DType.i32)


def _padded(g: Context, x: Value, zero: Expr, axes: tuple[Slide, ...]) -> Value:
    shape = (*x.shape[:2], *(axis.before + axis.length + axis.after for axis in axes))
    cells = [Coordinate(number) - axis.before for number, axis in enumerate(axes, 2)]
    value = select(all_of(map(is_within, cells, x.shape[2:])), x.at((*coordinates(2), *cells)), zero)
    return x if shape == x.shape else g.compute(value, shape, x.dtype)


def _centred(g: Context, x: Value, zero_point: Value | None) -> Value:
    return g.compute(x.read - (zero_point.read if zero_point else 0) if x.size else 0, x.shape, DType.i32)


def _convolved(g: Context, x: Value, w: Value, axes: tuple[Slide, ...], groups: int) -> Value:
    sample, filter, *position = coordinates(x.rank)
    feature, *tap = coordinates(2 * x.rank - 1)[x.rank :]
    cells = (i * s.stride + k * s.dilation - s.before for i, k, s in zip(position, tap, axes, strict=True))
    first = filter // (w.shape[0] // groups) * w.shape[1] if groups > 1 else 0
    term = x.at((sample, feature + first, *cells)) * w.at((filter, feature, *tap))
    space = (x.shape[0], w.shape[0], *(slide.positions for slide in axes), *w.shape[1:])
    return g.fold("add", term, space, range(x.rank, len(space)), dtype=DType.i32)
