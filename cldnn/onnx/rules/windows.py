"""Convolution and pooling."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.value import SizeInput, Value
from cldnn.primitives import Convolution, Deconvolution, Pooling, PoolingArgmax, Scatter
from cldnn.primitives.composites.axes import with_item
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.sizes import maximum, same_shape
from cldnn.primitives.core.window import slides
from cldnn.primitives.expr.derivatives import root_of_sum
from cldnn.primitives.expr.expression import (
    Coordinate,
    call,
    coordinates,
)

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Sizes: TypeAlias = Sequence[int]


def window_of(
    x: Shape, size: Sizes, auto_pad: str, pads: Sizes, strides: Sizes, dilations: Sizes
) -> dict[str, Any]:
    """The keywords that convolution and pooling share."""
    rank = len(size)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    padding = list(zip(pads[:rank], pads[rank:], strict=True)) or [(0, 0)] * rank
    if auto_pad.startswith("SAME"):
        axes = zip(x[2:], size, strides, dilations, strict=True)
        padding = [_halves((k - 1) * d - (n - 1) % s, auto_pad) for n, k, s, d in axes]
    return {"stride": strides, "dilation": dilations, "padding": 0 if auto_pad == "VALID" else padding}


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    less = maximum(total, 0) // 2
    more = maximum(total, 0) - less
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def filter_size(w: Value, kernel_shape: Sizes) -> Shape:
    if kernel_shape and not same_shape(kernel_shape, w.shape[2:]):
        raise Error(f"kernel_shape is {kernel_shape}, but the weights are {w.shape}; make them agree")
    return w.shape[2:]


def with_features(g: Context, x: Value, w: Value, groups: int, axis: int) -> tuple[Value, Value]:
    """A sum over no features is that over one of zeros. `axis` holds the weights' input features."""
    if x.shape[1] or w.shape[axis]:
        return x, w
    shapes = with_item(x.shape, 1, groups), with_item(w.shape, axis, 1 if axis else groups)
    return g.compute(0, shapes[0], x.dtype), g.compute(0, shapes[1], w.dtype)


@rule("Conv")
def conv(
    g: Context,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
) -> Value:
    window = window_of(x.shape, filter_size(w, kernel_shape), auto_pad, pads, strides, dilations)
    return g.add(Convolution, *with_features(g, x, w, group, 1), bias, groups=group, **window)


@rule("ConvTranspose")
def conv_transpose(
    g: Context,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
) -> Value:
    size = filter_size(w, kernel_shape)
    window = window_of(x.shape, size, "NOTSET", () if auto_pad == "VALID" else pads, strides, dilations)
    extras = output_padding or [0] * len(size)
    full = [n + extra for n, extra in zip(_covered(x.shape, size, window), extras, strict=True)]
    wanted = _unpadded(full, window)
    if output_shape or auto_pad.startswith("SAME"):
        upsampled = (n * stride for n, stride in zip(x.shape[2:], window["stride"], strict=True))
        wanted = [*(output_shape[-len(size) :] or upsampled)]
        window["padding"] = [_halves(n - kept, auto_pad) for n, kept in zip(full, wanted, strict=True)]
    x, w = with_features(g, x, w, group, 0)
    return g.add(Deconvolution, x, w, bias, groups=group, output_size=wanted, **window)


def _covered(x: Shape, size: Sizes, window: dict[str, Any]) -> list[int]:
    """The cells that a window passes over, if `x` has its positions."""
    axes = zip(x[2:], size, window["stride"], window["dilation"], strict=True)
    return [(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in axes]


def _unpadded(lengths: Sizes, window: dict[str, Any]) -> list[int]:
    return [n - sum(pair) for n, pair in zip(lengths, window["padding"], strict=True)]


@rule("AveragePool", "LpPool", "MaxPool")
def pool(
    g: Context,
    x: Value,
    *,
    auto_pad: AutoPad,
    kernel_shape: Sizes,
    pads: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: Literal[0, 1] = 0,
    p: int = 2,
) -> list[Value]:
    window = window_of(x.shape, kernel_shape, auto_pad, pads, strides, dilations)
    window |= {"size": kernel_shape, "ceil_mode": ceil_mode}
    if g.operator == "AveragePool":
        return [g.add(Pooling, x, "average" if count_include_pad else "average_no_padding", **window)]
    if g.operator == "LpPool":
        return [_lp_pool(g, x, p, window)]
    if g.outputs == 1:
        return [g.add(Pooling, x, "max", **window)]
    flat = g.add(PoolingArgmax, x, **window).read
    if storage_order:
        space = x.shape[2:]
        cell = (flat // math.prod(space[axis + 1 :]) % size for axis, size in enumerate(space))
        flat = sum(
            (i * math.prod(space[:axis]) for axis, i in enumerate(cell)), flat - flat % math.prod(space)
        )
    return [g.add(Pooling, x, "max", **window), g.map(flat, DType.i64)]


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(g: Context, x: Value) -> Value:
    return g.add(Pooling, x, "max" if g.operator == "GlobalMaxPool" else "average")


@rule("GlobalLpPool")
def global_lp_pool(g: Context, x: Value, *, p: int) -> Value:
    return _lp_pool(g, x, p, {"size": x.shape[2:], "stride": 1, "padding": 0})


def _lp_pool(g: Context, x: Value, p: int, window: dict[str, Any]) -> Value:
    axes = slides(x.shape[2:], **window)
    cells = (
        Coordinate(axis) * slide.stride + Coordinate(axis + len(axes)) * slide.dilation - slide.before
        for axis, slide in enumerate(axes, start=2)
    )
    term = call("pow", call("abs", x.at((*coordinates(2), *cells))), p)
    space = (*x.shape[:2], *(slide.positions for slide in axes), *(slide.size for slide in axes))
    return g.map(root_of_sum(g.fold("add", term, space, range(x.rank, len(space))).read, p), x.dtype)


@rule("MaxUnpool")
def max_unpool(
    g: Context,
    x: Value,
    indices: Value,
    shape: list[SizeInput] | None = None,
    *,
    kernel_shape: Sizes,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    window = window_of(x.shape, kernel_shape, "NOTSET", pads, strides, ())
    shape = shape or [*x.shape[:2], *_unpadded(_covered(x.shape, kernel_shape, window), window)]
    zeros, flat = g.compute(0, [math.prod(shape)], x.dtype), (x.size,)
    return g.reshape(g.add(Scatter, zeros, g.reshape(indices, flat), g.reshape(x, flat)), shape)
