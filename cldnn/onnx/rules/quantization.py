"""Quantised models. Scales that are constants become quantisations, which lead to the integer kernels."""

from typing import Literal

import numpy as np

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.matrices import matmul
from cldnn.onnx.rules.packed import packed_matrix
from cldnn.onnx.rules.windows import AutoPad, Sizes, filter_size, window_of, with_features
from cldnn.onnx.tensors import DTYPES, FloatType
from cldnn.onnx.value import Value, empty
from cldnn.primitives.composites.axes import along, axis_of, with_item
from cldnn.primitives.core.dtypes import NARROW_FLOATS, SMALL_INTEGERS, DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.quantization import Quantization
from cldnn.primitives.expr.expression import Coordinate, Expr, call, number
from cldnn.primitives.ops.eltwise import broadcast


@rule("DequantizeLinear")
def dequantize(
    g: Context,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Literal[0, FloatType] = 0,
) -> Value:
    dtype = DTYPES.get(output_dtype, scale.dtype)
    if not x.size:
        return empty(x.shape, dtype)
    steps = None if block_size or x.dtype not in SMALL_INTEGERS else _quantization(g, scale, zero_point)
    stored = g.known(x) if steps else None
    if steps and stored is not None:
        front = axis_of(axis, x.shape) if steps.is_per_feature else 0
        reals = g.add(
            p.Reorder, g.add(p.Data, stored.swapaxes(0, front) if front else stored, steps), dtype=dtype
        )
        order = [{0: front, front: 0}.get(each, each) for each in range(x.rank)]
        return g.add(p.Permute, reals, order) if front else reals
    if steps and not steps.is_per_feature:
        return g.add(p.Reorder, g.builder.reinterpret(x.id, steps), dtype=dtype)
    step, zero = (_beside(each, x, axis, block_size) for each in (scale, zero_point))
    if (
        block_size
        and scale.size > 1
        and (packed := packed_matrix(g, x, scale, zero_point, axis_of(axis, x.shape), block_size, dtype))
    ):
        return packed
    return g.compute((x.read - zero) * step, x.shape, dtype)


# `saturate` concerns 8-bit floats only.
@rule("QuantizeLinear")
def quantize(
    g: Context,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Literal[0, 2, 3, 4, 5, 21, 22] = 0,
    precision: Literal[0, FloatType] = 0,
    saturate: int = 1,
) -> Value:
    dtype = zero_point.dtype if zero_point else DTYPES.get(output_dtype, DType.u8)
    # Rounding has no gradient, so the scale is a setting, even if a dequantisation shares it.
    g.folded(scale)
    is_coarse = DTYPES.get(precision) in NARROW_FLOATS
    if (
        scale.size == 1
        and dtype in SMALL_INTEGERS
        and not is_coarse
        and (steps := _quantization(g, scale, zero_point))
    ):
        stored = g.add(p.Reorder, x, dtype=dtype, output_quantization=steps)
        return g.value(g.builder.reinterpret(stored.id, None))
    step, zero = (_beside(each, x, axis, block_size) for each in (scale, zero_point))
    quotient = g.compute(x.read / step, x.shape, DTYPES[precision]).read if is_coarse else x.read / step
    return g.compute(call("round", quotient) + zero, x.shape, dtype)


def _quantization(g: Context, scale: Value, zero_point: Value | None) -> Quantization | None:
    scales, points = g.known(scale), g.known(zero_point) if zero_point else np.zeros(1)
    if (
        scales is None
        or _is_broadcast(scale)
        or points is None
        or not 2.0**-100 <= float(scales.min()) <= float(scales.max()) <= 2.0**100
    ):
        return None
    return Quantization(scales.ravel(), points.ravel())


def _is_broadcast(parameter: Value) -> bool:
    """A product's scales may differ for each matrix of a batch, as well as for each row or column."""
    return parameter.rank > 1 and parameter.size > 1


def _beside(parameter: Value | None, x: Value, axis: int, block_size: int) -> Expr:
    """The scale or zero point for each position of `x`."""
    if parameter is None:
        return number(0)
    if parameter.size == 1:
        return parameter.at([0] * parameter.rank)
    if _is_broadcast(parameter) and not block_size and broadcast(parameter.shape, x.shape) == x.shape:
        return parameter.read
    axis = axis_of(axis, x.shape)
    if parameter.shape != (
        with_item(x.shape, axis, -(-x.shape[axis] // block_size)) if block_size else (x.shape[axis],)
    ):
        raise Error(f"the scales {parameter.shape} do not fit axis {axis} of {x.shape}; give one for each")
    return parameter.at(
        along(x.rank, axis, Coordinate(axis) // block_size) if block_size else [Coordinate(axis)]
    )


def real_bias(g: Context, bias: Value | None, x_scale: Value, w_scale: Value) -> Value | None:
    return bias and g.map(bias.read * g.reshape(x_scale, ()).read * w_scale.read, x_scale.dtype)


@rule("QLinearConv")
def qlinear_conv(
    g: Context,
    *inputs: Value,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
) -> Value:
    x, w = dequantize(g, *inputs[:3]), dequantize(g, *inputs[3:6], axis=0)
    bias = real_bias(g, inputs[8] if inputs[8:] else None, inputs[1], inputs[4])
    window = window_of(x.shape, filter_size(w, kernel_shape), auto_pad, pads, strides, dilations)
    return quantize(
        g, g.add(p.Convolution, *with_features(g, x, w, group, 1), bias, groups=group, **window), *inputs[6:8]
    )


@rule("QLinearMatMul")
def qlinear_matmul(g: Context, *inputs: Value) -> Value:
    product = matmul(g, dequantize(g, *inputs[:3], axis=-2), dequantize(g, *inputs[3:6], axis=-1))
    return quantize(g, product, *inputs[6:], axis=-2)
