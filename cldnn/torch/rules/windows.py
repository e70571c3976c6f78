"""Convolution, pooling and resampling, and their gradients."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from cldnn import primitives as p
from cldnn.onnx.value import Value
from cldnn.primitives.composites.axes import along, with_item
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.scattering import scattered
from cldnn.primitives.expr.expression import Coordinate, Expr, all_of, call, coordinates, row_major, select
from cldnn.torch.context import AtenContext, require, rule

Sizes: TypeAlias = Sequence[int]


def _for_ranks(name: str, *ranks: int) -> list[str]:
    return [name.format(rank) for rank in ranks]


def _rank(g: AtenContext) -> int:
    """The spatial axes, which the operator's name counts."""
    return int(next(filter(str.isdigit, g.node.target.__name__)))


def _each(sizes: Sizes | int, rank: int) -> list[int]:
    return [sizes] * rank if isinstance(sizes, int) else [*sizes] * (rank // len(sizes))


def _batched(g: AtenContext, x: Value) -> Value:
    return g.reshape(x, (1, *x.shape)[-2 - _rank(g) :])


def _through_linear(g: AtenContext, grad: Value, forward: Callable[[Value], Value]) -> Value:
    """The gradient of an operator that is linear, and so needs only its input's shape."""
    return g.gradients(forward, [g.as_result(0)], grad)[0]


@rule("convolution")
def convolution(
    g: AtenContext,
    x: Value,
    weights: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    extra: Sizes,
    groups: int,
) -> Value:
    stride, padding, dilation, extra = (_each(own, x.rank - 2) for own in (stride, padding, dilation, extra))
    window = {"strides": stride, "pads": [*padding, *padding], "dilations": dilation}
    window |= {"output_padding": extra} if is_transposed else {}
    operator = "ConvTranspose" if is_transposed else "Conv"
    return g.by_onnx(operator, x, weights, bias, auto_pad="NOTSET", group=groups, **window)


@rule("convolution_backward")
def convolution_backward(
    g: AtenContext, grad: Value, x: Value, weights: Value, bias: object, *window: Any
) -> list[Value | None]:
    found = g.gradients(lambda x, w: convolution(g, x, w, None, *window[:-1]), [x, weights], grad)
    return [
        *found,
        g.compute(
            g.value(g.builder.sum_per_feature(grad.read, grad.shape)).read, grad.shape[1:2], grad.dtype
        ),
    ]


def _window(g: AtenContext, size: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool) -> dict[str, Any]:
    given = {"size": size, "stride": stride or size, "padding": padding}
    return {name: _each(sizes, _rank(g)) for name, sizes in given.items()} | {"ceil_mode": ceil_mode}


@rule(*_for_ranks("max_pool{}d_with_indices", 2, 3))
def max_pool(
    g: AtenContext, x: Value, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> list[Value]:
    """PyTorch's indices count within one feature's plane."""
    x, window = _batched(g, x), _window(g, size, stride, padding, ceil_mode)
    window["dilation"] = _each(dilation, _rank(g))
    indices = g.map(g.add(p.PoolingArgmax, x, **window).read % math.prod(x.shape[2:]), DType.i64)
    return [g.reshape(each, g.result.shape) for each in (g.add(p.Pooling, x, "max", **window), indices)]


@rule(*_for_ranks("max_pool{}d_with_indices_backward", 2, 3))
def max_pool_backward(g: AtenContext, grad: Value, x: Value, *rest: Any) -> Value:
    size, stride, padding, dilation, ceil_mode, indices = rest
    grad, shape = _batched(g, grad), _batched(g, x).shape
    plane = row_major([Coordinate(0), Coordinate(1)], shape[:2]) * math.prod(shape[2:])
    flat = g.compute(_batched(g, indices).read + plane, grad.shape, DType.i32)
    window = _window(g, size, stride, padding, ceil_mode) | {"dilation": _each(dilation, _rank(g))}
    return g.reshape(g.add(p.MaxUnpooling, grad, flat, output_size=shape[2:], **window), x.shape)


@rule(*_for_ranks("avg_pool{}d", 2, 3))
def average_pool(g: AtenContext, x: Value, *rest: Any) -> Value:
    *sizes, counts_padding, divisor = rest
    window = _window(g, *sizes)
    require(divisor is None or not window["ceil_mode"], "with both ceil_mode and a divisor")
    mode = "average" if counts_padding or divisor else "average_no_padding"
    pooled = g.add(p.Pooling, _batched(g, x), mode, **window)
    if divisor:
        pooled = g.map(pooled.read * (math.prod(window["size"]) / divisor), x.dtype)
    return g.reshape(pooled, pooled.shape[-x.rank :])


@rule(*_for_ranks("avg_pool{}d_backward", 2, 3))
def average_pool_backward(g: AtenContext, grad: Value, x: Value, *rest: Any) -> Value:
    return _through_linear(g, grad, lambda x: average_pool(g, x, *rest))


@rule(*_for_ranks("_adaptive_avg_pool{}d", 2, 3))
def adaptive_pool(g: AtenContext, x: Value, sizes: Sizes) -> Value:
    for axis, size in enumerate(sizes, x.rank - len(sizes)):
        if x.shape[axis] != size:
            cell, count, most = _adaptive_window(axis, x.rank, x.shape[axis], size)
            term = select(call("lt", Coordinate(x.rank), count), x.at(along(x.rank, axis, cell)), 0)
            shape = with_item(x.shape, axis, size)
            x = g.compute(g.fold("add", term, (*shape, most), [x.rank]).read / count, shape, x.dtype)
    return x


@rule(*_for_ranks("adaptive_max_pool{}d", 2, 3))
def adaptive_max_pool(g: AtenContext, x: Value, sizes: Sizes) -> list[Value]:
    first, folded = x.rank - len(sizes), range(x.rank, x.rank + len(sizes))
    windows = [
        _adaptive_window(first + n, x.rank + n, x.shape[first + n], size) for n, size in enumerate(sizes)
    ]
    cells, counts, most = zip(*windows, strict=True)
    is_inside = all_of(
        call("lt", Coordinate(axis), count) for axis, count in zip(folded, counts, strict=True)
    )
    value, space = x.at((*coordinates(first), *cells)), (*g.result.shape, *most)
    highest = g.fold("max", select(is_inside, value, -math.inf), space, folded)
    wins = call("or", call("eq", value, highest.at(coordinates(x.rank))), call("ne", value, value))
    index = select(
        call("and", is_inside, wins), row_major(cells, x.shape[first:]), math.prod(x.shape[first:])
    )
    return [g.as_result(highest.read), g.fold("min", index, space, folded, dtype=DType.i64)]


@rule(*_for_ranks("adaptive_max_pool{}d_backward", 2, 3))
def adaptive_max_pool_backward(g: AtenContext, grad: Value, x: Value, indices: Value) -> Value:
    first = x.rank - _rank(g)
    cell, planes = (*coordinates(first), indices.read), (*x.shape[:first], math.prod(x.shape[first:]))
    sums = scattered(g.builder, "add", grad.read, grad.shape, cell, planes)
    return g.reshape(g.compute(sums, planes, x.dtype), x.shape)


def _adaptive_window(axis: int, tap: int, length: int, size: int) -> tuple[Expr, Expr, int]:
    """The cell at a tap of the window, the window's length, and the longest that any has."""
    start, end = Coordinate(axis) * length // size, (Coordinate(axis) * length + length + size - 1) // size
    return start + Coordinate(tap), end - start, (length + size - 1) // size + 1


@rule(*_for_ranks("_adaptive_avg_pool{}d_backward", 2, 3))
def adaptive_pool_backward(g: AtenContext, grad: Value, x: Value) -> Value:
    return _through_linear(g, grad, lambda x: adaptive_pool(g, x, grad.shape[-_rank(g) :]))


@rule("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(g: AtenContext, x: Value, grid: Value, mode: int, padding: int, aligns: bool) -> Value:
    return g.by_onnx(
        "GridSample",
        x,
        grid,
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=aligns,
    )
