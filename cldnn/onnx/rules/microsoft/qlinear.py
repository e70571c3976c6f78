"""What ONNX Runtime's static quantiser writes between the standard operators."""

from typing import Any, Literal

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rules import quantization
from cldnn.onnx.rules.matrices import gemm
from cldnn.onnx.rules.microsoft.common import channels_back, channels_first, microsoft
from cldnn.onnx.rules.quantization import dequantize, quantize, real_bias
from cldnn.onnx.rules.reductions import softmax
from cldnn.onnx.rules.windows import AutoPad, Sizes, window_of
from cldnn.onnx.value import Value

microsoft("QuantizeLinear")(quantize)
microsoft("DequantizeLinear")(dequantize)


@microsoft("QLinearAdd", "QLinearMul")
def pair(g: Context, *inputs: Value) -> Value:
    reals = dequantize(g, *inputs[:3]), dequantize(g, *inputs[3:6])
    y = g.add(p.Eltwise, reals, "sum" if g.operator == "QLinearAdd" else "prod")
    return _like(g, inputs[0], y, *inputs[6:])


@microsoft("QLinearSigmoid")
def sigmoid(g: Context, *inputs: Value) -> Value:
    return _like(g, inputs[0], g.add(p.Activation, dequantize(g, *inputs[:3]), "logistic"), *inputs[3:])


@microsoft("QLinearLeakyRelu")
def leaky_relu(g: Context, *inputs: Value, alpha: float = 0.01) -> Value:
    return _like(
        g, inputs[0], g.add(p.Activation, dequantize(g, *inputs[:3]), "leaky_relu", alpha), *inputs[3:]
    )


@microsoft("QLinearSoftmax")
def quantized_softmax(g: Context, *inputs: Value, opset: int, axis: int = -1) -> Value:
    g.operator, g.version = "Softmax", opset
    return _like(g, inputs[0], softmax(g, dequantize(g, *inputs[:3]), axis=axis), *inputs[3:])


@microsoft("QLinearReduceMean")
def mean(g: Context, *inputs: Value, axes: list[int] | None = None, keepdims: int = 1) -> Value:
    return _like(
        g, inputs[0], g.add(p.Contract, dequantize(g, *inputs[:3]), "mean", axes, keepdims), *inputs[3:]
    )


@microsoft("QLinearWhere")
def where(g: Context, condition: Value, *inputs: Value) -> Value:
    y = g.add(p.Select, condition, dequantize(g, *inputs[:3]), dequantize(g, *inputs[3:6]))
    return _like(g, inputs[0], y, *inputs[6:])


@microsoft("QLinearAveragePool", "QLinearGlobalAveragePool")
def average_pool(
    g: Context,
    *inputs: Value,
    channels_last: int = 0,
    auto_pad: AutoPad = "NOTSET",
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Value:
    x, window = dequantize(g, channels_first(g, inputs[0], channels_last), *inputs[1:3]), dict[str, Any]()
    if kernel_shape:
        window = window_of(x.shape, kernel_shape, auto_pad, pads, strides, ())
        window |= {"size": kernel_shape, "ceil_mode": ceil_mode}
    y = g.add(p.Pooling, x, "average_no_padding" if window and not count_include_pad else "average", **window)
    return channels_back(g, _like(g, inputs[0], y, *inputs[3:]), channels_last)


@microsoft("NhwcMaxPool")
def max_pool(
    g: Context,
    x: Value,
    *,
    kernel_shape: Sizes,
    auto_pad: AutoPad = "NOTSET",
    pads: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
    ceil_mode: int = 0,
) -> Value:
    x = channels_first(g, x, True)
    window = window_of(x.shape, kernel_shape, auto_pad, pads, strides, dilations)
    return channels_back(
        g, g.add(p.Pooling, x, "max", size=kernel_shape, ceil_mode=ceil_mode, **window), True
    )


@microsoft("QLinearConv")
def conv(
    g: Context,
    x: Value,
    *inputs: Value,
    channels_last: Literal[0, 1] = 0,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
) -> Value:
    window = {"kernel_shape": kernel_shape, "pads": pads, "strides": strides, "dilations": dilations}
    x = channels_first(g, x, channels_last)
    y = quantization.qlinear_conv(g, x, *inputs, auto_pad=auto_pad, group=group, **window)
    return channels_back(g, y, channels_last)


@microsoft("QLinearConcat")
def concat(g: Context, *inputs: Value, axis: int) -> Value:
    parts = [dequantize(g, *inputs[first : first + 3]) for first in range(2, len(inputs), 3)]
    return quantize(g, g.add(p.Concatenation, parts, axis), *inputs[:2])


@microsoft("QGemm")
def qgemm(g: Context, *inputs: Value, alpha: float = 1, transA: int = 0, transB: int = 0) -> Value:
    a, b = dequantize(g, *inputs[:3]), dequantize(g, *inputs[3:6], axis=1 - transB)
    bias = real_bias(g, inputs[6] if inputs[6:] else None, inputs[1], inputs[4])
    y = gemm(g, a, b, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return quantize(g, y, *inputs[7:]) if inputs[7:] else y


def _like(g: Context, input: Value, y: Value, scale: Value, zero_point: Value | None = None) -> Value:
    """`y`, quantised to the input's type."""
    return quantize(g, y, scale, zero_point or g.constant(0, input.dtype))
