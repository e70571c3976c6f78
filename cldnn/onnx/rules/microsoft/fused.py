"""Activations, and products with what follows them. The compiler fuses these again."""

from collections.abc import Sequence
from typing import Literal

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rules.activations import Parametric, activated, swish
from cldnn.onnx.rules.matrices import gemm, matmul
from cldnn.onnx.rules.microsoft.common import microsoft, summed
from cldnn.onnx.rules.movement import split
from cldnn.onnx.rules.windows import AutoPad, Sizes, conv
from cldnn.onnx.value import Value


@microsoft("Gelu", "BiasGelu", "FastGelu")
def gelu(g: Context, x: Value, bias: Value | None = None) -> Value:
    function = "gelu_tanh" if "Fast" in g.operator else "gelu"
    return g.add(p.Activation, summed(g, x, bias), function) if x.size else x


@microsoft("QuickGelu")
def quick_gelu(g: Context, x: Value, *, alpha: float = 1.702) -> Value:
    return swish(g, x, alpha=alpha) if x.size else x


@microsoft("BiasSplitGelu")
def bias_split_gelu(g: Context, x: Value, bias: Value) -> Value:
    left, right = split(g, summed(g, x, bias), axis=-1, num_outputs=2)
    return g.add(p.Eltwise, [left, gelu(g, right)], "prod")


@microsoft("BiasAdd")
def bias_add(g: Context, x: Value, bias: Value, skip: Value) -> Value:
    return summed(g, x, bias, skip)


@microsoft("GemmFastGelu")
def gemm_gelu(g: Context, x: Value, w: Value, bias: Value | None = None) -> Value:
    return gelu(g, matmul(g, x, w), bias)


@microsoft("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    g: Context,
    a: Value,
    b: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, swaps: int, has_batch_second: int) -> Value:
        order = [*range(1, x.rank - 1), 0, x.rank - 1] if has_batch_second else [*range(x.rank)]
        order[-2:] = order[-2:][::-1] if swaps else order[-2:]
        return x if order == sorted(order) else g.add(p.Permute, x, order)

    y = matmul(g, arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return y if alpha == 1 or not y.size else g.map(y.read * alpha, y.dtype)


@microsoft("FusedGemm")
def fused_gemm(
    g: Context,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: Parametric,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = gemm(g, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    second = activation_gamma if activation == "Selu" else activation_beta
    return g.map(activated(activation, activation_alpha, second)(y.read), y.dtype) if y.size else y


@microsoft("FusedConv")
def fused_conv(
    g: Context,
    x: Value,
    w: Value,
    bias: Value | None = None,
    skip: Value | None = None,
    *,
    activation: Literal[Parametric, "Clip", "HardSwish"] | None = None,
    activation_params: Sequence[float] = (),
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
) -> Value:
    window = {"kernel_shape": kernel_shape, "pads": pads, "strides": strides, "dilations": dilations}
    y = summed(g, conv(g, x, w, bias, auto_pad=auto_pad, group=group, **window), skip)
    if activation == "Clip" or activation == "HardSwish":
        return g.add(
            p.Activation, y, *(("clamp", *activation_params) if activation == "Clip" else ("hard_swish",))
        )
    return g.map(activated(activation, *activation_params)(y.read), y.dtype) if activation else y
