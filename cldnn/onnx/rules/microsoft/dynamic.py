"""Dynamically quantised layers, as ONNX Runtime fuses them."""

from typing import Any, Literal

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rules.integer_products import dynamic_quantize, matmul_integer
from cldnn.onnx.rules.microsoft.attention import MASKED, self_attention
from cldnn.onnx.rules.microsoft.common import microsoft, summed
from cldnn.onnx.rules.recurrent import Direction, recurrent_layer
from cldnn.onnx.value import Value


@microsoft("MatMulIntegerToFloat")
def matmul_to_float(
    g: Context,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = matmul_integer(g, a, b, a_zero, b_zero)
    value = sums.read * (a_scale.read * b_scale.read) if sums.size else 0
    return summed(g, g.compute(value, sums.shape, a_scale.dtype), bias)


@microsoft("DynamicQuantizeMatMul")
def quantize_and_matmul(
    g: Context, a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    stored, a_scale, a_zero = dynamic_quantize(g, a)
    return matmul_to_float(g, stored, b, a_scale, b_scale, a_zero, b_zero, bias)


@microsoft("QAttention")
def quantized_attention(
    g: Context,
    x: Value,
    w: Value,
    bias: Value,
    x_scale: Value,
    w_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = MASKED,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> list[Value]:
    projected = matmul_to_float(g, x, w, x_scale, w_scale, x_zero, w_zero, bias)
    return self_attention(
        g, projected, mask, past, None, (), num_heads, unidirectional, scale, mask_filter_value
    )


@microsoft("DynamicQuantizeLSTM")
def quantized_lstm(
    g: Context,
    x: Value,
    w: Value,
    r: Value,
    *inputs: Value,
    direction: Direction = "forward",
    activations: tuple[str, ...] = (),
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    clip: float = float("inf"),
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Value]:
    """Its inputs and states are not rounded, so it is closer to the original layer than ONNX Runtime is."""

    def weights(stored: Value, *parameters: Value) -> Value:
        scale, zero_point = (g.reshape(each, (stored.shape[0], 1, -1)).read for each in parameters)
        return g.add(p.Permute, g.map((stored.read - zero_point) * scale, x.dtype), (0, 2, 1))

    functions: dict[str, Any] = {
        "activations": activations,
        "activation_alpha": activation_alpha,
        "activation_beta": activation_beta,
        "clip": clip,
    }
    g.operator, matrices = "LSTM", (weights(w, *inputs[5:7]), weights(r, *inputs[7:]))
    return recurrent_layer(
        g,
        x,
        *matrices,
        *inputs[:5],
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
        **functions,
    )
