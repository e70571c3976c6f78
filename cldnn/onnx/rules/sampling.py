"""Operators that read an image between its cells."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.value import RealInput, SizeInput, Value, empty
from cldnn.primitives.composites.axes import axes_of
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.sizes import is_symbolic, maximum
from cldnn.primitives.expr.expression import (
    Coordinate,
    Expr,
    Operand,
    call,
    clamp,
    coordinates,
    number,
    real,
    select,
    to_integer,
)
from cldnn.primitives.expr.size_arithmetic import on_scalars

_CUBIC_A = -0.75


@rule("Resize")
def resize(
    g: Context,
    x: Value,
    roi: list[RealInput] | None = None,
    scales: list[RealInput] | None = None,
    sizes: list[SizeInput] | None = None,
    *,
    mode: Literal["nearest", "linear", "cubic"],
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ] = "asymmetric",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "floor",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    axes: list[int] | None = None,
    antialias: int = 0,
    cubic_coeff_a: float = _CUBIC_A,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Value:
    if g.version == 10:
        return upsample(g, x, roi or [], mode=mode)
    chosen = axes_of(axes, x.shape)

    def for_each_axis(given: Sequence[Any], others: Iterable[Any]) -> list[Any]:
        own = dict(zip(chosen, given, strict=True))
        return [own.get(axis, other) for axis, other in enumerate(others)]

    ones, region = [1] * x.rank, None
    if coordinate_transformation_mode == "tf_crop_and_resize" and roi:
        region = for_each_axis(roi[: len(chosen)], [0] * x.rank) + for_each_axis(roi[len(chosen) :], ones)
    if not sizes:
        factors = for_each_axis(scales or [], ones)
        shape = _scaled(x.shape, factors)
    elif keep_aspect_ratio_policy == "stretch":
        factors, shape = None, for_each_axis(sizes, x.shape)
    else:
        ratios = [(size, x.shape[axis]) for axis, size in zip(chosen, sizes, strict=True)]
        size, length = ratios[0]
        for a, b in ratios[1:]:
            if (a * length < size * b) == (keep_aspect_ratio_policy == "not_larger"):
                size, length = a, b
        scale = on_scalars("div", size, length) if is_symbolic(size, length) else size / length
        factors = for_each_axis([scale] * len(chosen), ones)
        shape = for_each_axis([(2 * n * size + length) // (2 * length) for _, n in ratios], x.shape)
    if 0 in shape:
        return empty(shape, x.dtype)
    return g.add(
        p.Resize,
        x,
        shape,
        mode,
        coordinate_transformation_mode,
        rounding=nearest_mode,
        antialias=antialias,
        cubic_a=cubic_coeff_a,
        exclude_outside=exclude_outside,
        scales=factors,
        region=region,
        outside=extrapolation_value if x.is_float else int(extrapolation_value),
    )


@rule("Upsample")
def upsample(
    g: Context, x: Value, scales: list[RealInput], *, mode: Literal["nearest", "linear", "cubic"]
) -> Value:
    shrinks = any(_floor(scale) < 1 for scale in scales)
    if mode == "nearest" and shrinks and any(_floor(on_scalars("negative", scale)) < -1 for scale in scales):
        raise Error("runtimes disagree on how to shrink and grow at once; export at opset 11 or later")
    rounding = "ceil" if shrinks else "floor"
    return g.add(p.Resize, x, _scaled(x.shape, scales), mode, "asymmetric", rounding=rounding, scales=scales)


def _scaled(shape: Shape, scales: Sequence[Operand]) -> list[int]:
    """In f32, where 10 * 0.7 is 7."""
    return [_floor(on_scalars("mul", size, scale)) for size, scale in zip(shape, scales, strict=True)]


def _floor(x: Operand) -> int:
    return on_scalars("floor", x)  # type: ignore[no-any-return]


@rule("GridSample")
def grid_sample(
    g: Context,
    x: Value,
    grid: Value,
    *,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
    align_corners: int,
) -> Value:
    rank, points = x.rank - 2, grid.shape[:-1]
    taps = 1 if mode == "nearest" else 2 if mode.endswith("linear") else 4
    cells, weight = [], number(1)
    for axis, size in enumerate(x.shape[2:]):
        given = grid.at((*coordinates(rank + 1), rank - 1 - axis))
        position = (given + 1) * (real(size - 1) * 0.5) if align_corners else ((given + 1) * size - 1) * 0.5
        if padding_mode != "zeros" and taps < 4:
            position = _moved_inside(position, size, padding_mode, align_corners)
        stored = g.value(g.builder.f32(position, points)).at((Coordinate(0), *coordinates(x.rank)[2:]))
        tap = Coordinate(x.rank + axis) - (taps // 2 - 1)
        cell = call("round", stored) if taps == 1 else call("floor", stored) + tap
        weight *= 1 if taps == 1 else _tap_weight(call("abs", stored - cell), taps)
        if padding_mode != "zeros" and taps == 4:
            cell = _moved_inside(cell, size, padding_mode, align_corners)
        cells.append(to_integer(cell))
    space = (*x.shape[:2], *points[1:], *[taps] * rank)
    if taps == 1:
        return g.compute(x.at((*coordinates(2), *cells)), space[: x.rank], x.dtype)
    total = g.fold("add", x.at((*coordinates(2), *cells)) * weight, space, range(x.rank, len(space)))
    return g.map(total.read, x.dtype)


def _moved_inside(position: Expr, size: int, padding_mode: str, align_corners: int) -> Expr:
    start, span = (0.0, size - 1) if align_corners else (-0.5, size)
    if padding_mode == "reflection" and span:
        period = real(maximum(2 * span, 1))
        position = real(span) + start - call("abs", (position - start) % period - span)
    return clamp(position, 0, size - 1)


def _tap_weight(distance: Expr, taps: int) -> Expr:
    if taps == 2:
        return 1 - distance
    near = (distance * (_CUBIC_A + 2) - (_CUBIC_A + 3)) * distance * distance + 1
    return select(call("le", distance, 1), near, (distance - 1) * (distance - 2) * (distance - 2) * _CUBIC_A)


@rule("RoiAlign")
def roi_align(
    g: Context,
    x: Value,
    boxes: Value,
    samples: Value,
    *,
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "output_half_pixel",
) -> Value:
    row, column = coordinates(2)
    rows = select(column, boxes.at((row, column - 1)), real(samples.at([row])))
    regions = g.builder.f32(rows, (boxes.shape[0], 5))
    align = partial(
        p.RoiAlign,
        input=x.id,
        regions=regions,
        size=(output_height, output_width),
        scale=spatial_scale,
        mode="max" if mode == "max" else "average",
        half_pixel=coordinate_transformation_mode == "half_pixel",
    )
    if sampling_ratio > 0:
        return g.add(align, samples=sampling_ratio)
    widest = g.fold("max", call("max", *map(align("bins").bin_size, (2, 3))), boxes.shape[:1], [0])
    samples_wanted = g.evaluate_sizes(g.map(call("max", call("ceil", widest.read), 1), DType.i32)).item()
    return g.add(align, samples=maximum(samples_wanted, 1), adaptive=True)


@rule("MaxRoiPool")
def max_roi_pool(
    g: Context, x: Value, regions: Value, *, pooled_shape: list[int], spatial_scale: float
) -> Value:
    return g.add(p.RoiPooling, x, regions, pooled_shape, spatial_scale)
