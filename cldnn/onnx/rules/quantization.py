"""Quantised models. Scales that are constants become quantisations, which lead to the integer kernels."""

from typing import Literal

import numpy as np

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.matrices import gemm, matmul
from cldnn.onnx.rules.windows import AutoPad, Sizes, filter_size, window_of, with_features
from cldnn.onnx.tensors import DTYPES
from cldnn.onnx.value import Value, empty
from cldnn.primitives.composites.axes import along, axis_of, with_item
from cldnn.primitives.core.dtypes import SMALL_INTEGERS, DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.quantization import Quantization
from cldnn.primitives.core.window import slides
from cldnn.primitives.expr.expression import Coordinate, Expr, call, coordinates, number
from cldnn.primitives.ops.eltwise import broadcast

_CONTRIBUTED = "com.microsoft"


@rule("DequantizeLinear")
def dequantize(
    g: Context,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Literal[0, 1, 10, 16] = 0,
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
    output_dtype: Literal[0, 2, 3, 5] = 0,
    precision: Literal[0, 1] = 0,
    saturate: int = 1,
) -> Value:
    dtype = zero_point.dtype if zero_point else DTYPES.get(output_dtype, DType.u8)
    g.folded(
        scale
    )  # Rounding has no gradient, so the scale is a setting, even if a dequantisation shares it.
    if scale.size == 1 and (steps := _quantization(g, scale, zero_point)):
        stored = g.add(p.Reorder, x, dtype=dtype, output_quantization=steps)
        return g.value(g.builder.reinterpret(stored.id, None))
    step, zero = (_beside(each, x, axis, block_size) for each in (scale, zero_point))
    return g.compute(call("round", x.read / step) + zero, x.shape, dtype)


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


def _real_bias(g: Context, bias: Value | None, x_scale: Value, w_scale: Value) -> Value | None:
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
    bias = _real_bias(g, inputs[8] if inputs[8:] else None, inputs[1], inputs[4])
    window = window_of(x.shape, filter_size(w, kernel_shape), auto_pad, pads, strides, dilations)
    return quantize(
        g, g.add(p.Convolution, *with_features(g, x, w, group, 1), bias, groups=group, **window), *inputs[6:8]
    )


@rule("QLinearMatMul")
def qlinear_matmul(g: Context, *inputs: Value) -> Value:
    product = matmul(g, dequantize(g, *inputs[:3], axis=-2), dequantize(g, *inputs[3:6], axis=-1))
    return quantize(g, product, *inputs[6:], axis=-2)


@rule("MatMulInteger")
def matmul_integer(
    g: Context, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    if a_zero and a_zero.rank == 1:
        a_zero = g.reshape(a_zero, (-1, 1) if a.rank > 1 else ())
    if not (a.size and b.size):
        return g.compute(0, matmul(g, a, b).shape, DType.i32)
    return matmul(
        g, *(g.map(x.read - (zero.read if zero else 0), DType.i32) for x, zero in ((a, a_zero), (b, b_zero)))
    )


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
    x, w = (
        g.compute(t.read - _beside(zero, t, 0, 0) if t.size else 0, t.shape, DType.i32)
        for t, zero in ((x, x_zero), (w, w_zero))
    )
    if x.shape[1] != group * w.shape[1]:
        raise Error(f"the weights {w.shape} do not fit the input {x.shape}; check the groups")
    size = filter_size(w, kernel_shape)
    axes = slides(x.shape[2:], size, **window_of(x.shape, size, auto_pad, pads, strides, dilations))
    sample, filter, *position = coordinates(x.rank)
    feature, *tap = coordinates(2 * x.rank - 1)[x.rank :]
    cells = (i * s.stride + k * s.dilation - s.before for i, k, s in zip(position, tap, axes, strict=True))
    first = filter // (w.shape[0] // group) * w.shape[1] if group > 1 else 0
    term = x.at((sample, feature + first, *cells)) * w.at((filter, feature, *tap))
    space = (x.shape[0], w.shape[0], *(slide.positions for slide in axes), *w.shape[1:])
    return g.fold("add", term, space, range(x.rank, len(space)), dtype=DType.i32)


# ONNX Runtime's quantiser writes these between the standard ones.


@rule("QLinearAdd", "QLinearMul", domain=_CONTRIBUTED)
def qlinear_pair(g: Context, *inputs: Value) -> Value:
    reals = dequantize(g, *inputs[:3]), dequantize(g, *inputs[3:6])
    return quantize(g, g.add(p.Eltwise, reals, "sum" if g.operator == "QLinearAdd" else "prod"), *inputs[6:])


@rule("QLinearSigmoid", domain=_CONTRIBUTED)
def qlinear_sigmoid(g: Context, *inputs: Value) -> Value:
    return quantize(g, g.add(p.Activation, dequantize(g, *inputs[:3]), "logistic"), *inputs[3:])


@rule("QLinearLeakyRelu", domain=_CONTRIBUTED)
def qlinear_leaky_relu(g: Context, *inputs: Value, alpha: float = 0.01) -> Value:
    return quantize(g, g.add(p.Activation, dequantize(g, *inputs[:3]), "leaky_relu", alpha), *inputs[3:])


@rule("QLinearGlobalAveragePool", domain=_CONTRIBUTED)
def qlinear_global_average(g: Context, *inputs: Value, channels_last: Literal[0] = 0) -> Value:
    return quantize(g, g.add(p.Pooling, dequantize(g, *inputs[:3]), "average"), *inputs[3:])


@rule("QLinearConcat", domain=_CONTRIBUTED)
def qlinear_concat(g: Context, *inputs: Value, axis: int) -> Value:
    parts = [dequantize(g, *inputs[first : first + 3]) for first in range(2, len(inputs), 3)]
    return quantize(g, g.add(p.Concatenation, parts, axis), *inputs[:2])


@rule("QGemm", domain=_CONTRIBUTED)
def qgemm(g: Context, *inputs: Value, alpha: float = 1, transA: int = 0, transB: int = 0) -> Value:
    a, b = dequantize(g, *inputs[:3]), dequantize(g, *inputs[3:6], axis=1 - transB)
    bias = _real_bias(g, inputs[6] if inputs[6:] else None, inputs[1], inputs[4])
    y = gemm(g, a, b, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return quantize(g, y, *inputs[7:]) if inputs[7:] else y
