"""Operators that are imported as the functions that ONNX defines them by."""

from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.value import Body, Value


@rule(
    "AffineGrid",
    "BlackmanWindow",
    "CausalConvWithState",
    "CenterCropPad",
    "GeGLU",
    "GroupedMatMul",
    "HammingWindow",
    "HannWindow",
    "LinearAttention",
    "LogCumSumExp",
    "NegativeLogLikelihoodLoss",
    "Pack",
    "RotaryEmbedding",
    "SoftmaxCrossEntropyLoss",
    "SwiGLU",
    "Unpack",
)
def by_definition(g: Context, *inputs: Value | None, definition: Body) -> list[Value]:
    return definition(inputs)
