"""Small, ragged uses of each primitive. The node under test is "y", and its first input is "x"."""

import math
from dataclasses import dataclass, field

import numpy as np

from cldnn import Layout, Quantization
from cldnn import primitives as p
from cldnn.kernel_selector.codegen.opencl_c import C_TYPES
from cldnn.primitives.composites.suppression import SuppressInOrder
from cldnn.primitives.core.dtypes import WIDE_INTEGERS, DType
from cldnn.primitives.core.formulas import Assign, Formula, Reduce, Reinterpret
from cldnn.primitives.core.segment_reduce import SegmentReduce
from cldnn.primitives.core.sorting import Argsort, Segments
from cldnn.primitives.expr.expression import RESULT, Coordinate, Read, at, call, number, select, to_integer
from cldnn.primitives.ops.batch_norm import NormaliseByBatch
from cldnn.primitives.ops.bit_cast import BitCast
from cldnn.primitives.ops.fused_attention import FusedAttention
from cldnn.primitives.ops.integer_products import IntegerConvolution, IntegerGemm
from cldnn.primitives.ops.mvn import GroupedMvn
from cldnn.primitives.ops.recomputed_attention import RecomputedAttention
from cldnn.primitives.ops.strided_copy import Digit, StridedCopy
from support.blocks import random_blocks


@dataclass(frozen=True)
class Sample:
    primitive: object
    inputs: dict
    """Shapes, by id."""
    constants: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    before: tuple = ()
    """Primitives that run in its kernel too, or make its indices."""


IMAGE = (3, 19, 7, 5)
FEATURES = (19,)


def halving(c_type):
    source = f"""__kernel void halve(const __global {c_type}* x, __global float* y) {{
        y[get_global_id(0)] = x[get_global_id(0)] * 0.5f;
    }}"""
    kernel = p.CustomKernel("y", ["x"], source, Layout("f32", "bfyx", IMAGE), meaning=lambda x: x / 2)
    return Sample(kernel, {"x": IMAGE})


def keys_of(id, count, highest):
    key = to_integer(call("min", call("abs", Read(id)) * 5, highest))
    return Formula("keys", (id,), key, Layout("i32", "bfyx", (count,)), False)


def setting(id, value):
    return p.Data(id, np.array([value], np.int32 if isinstance(value, int) else np.float32))


def signed_bytes(*shape):
    return p.Data("bytes", np.random.default_rng(0).integers(-128, 128, shape, np.int8))


def packed(type, rows, columns):
    return p.BlockQuantizedData(
        "packed", random_blocks(np.random.default_rng(0), type, rows, columns)[0], type
    )


# Each primitive's first sample runs under every key. All run on every candidate kernel.
def attention_part(part):
    """Its statistics are made up. The mask is causal, and comes before the last keys."""
    shapes = {
        "x": (2, 2, 37, 24),
        "key": (2, 1, 70, 24),
        "value": (2, 1, 70, 20),
        "statistics": (2, 2, 2, 37),
    }
    shapes |= {"grad": (2, 2, 37, 20), "means": (2, 2, 37)}
    score = select(call("le", Coordinate(3), Coordinate(2) + 9), RESULT * 0.125, -math.inf)
    primitive = RecomputedAttention("y", tuple(shapes), score, part, number(1.0))
    return Sample(primitive, shapes)


SAMPLES = [
    Sample(
        p.Convolution("y", "x", "w", "b", stride=(2, 1), padding=((1, 2), (0, 1)), dilation=(1, 2)),
        {"x": IMAGE},
        {"w": (21, 19, 3, 2), "b": (21,)},
    ),
    Sample(p.Convolution("y", "x", "w", padding=1, groups=2), {"x": (2, 16, 6, 9), "w": (24, 8, 3, 3)}),
    Sample(p.Convolution("y", "x", "w", padding=1), {"x": (1, 136, 9, 15)}, {"w": (132, 136, 3, 3)}),
    Sample(
        p.Convolution("y", "x", "w", "b", stride=2, padding=1, groups=19),
        {"x": IMAGE},
        {"w": (19, 1, 3, 3), "b": FEATURES},
    ),
    Sample(
        p.Convolution("y", "x", "w", "b", padding=1, groups=24),
        {"x": (2, 24, 7, 5)},
        {"w": (24, 1, 3, 3), "b": (24,)},
    ),
    Sample(
        p.Convolution("y", "clipped", "v", "b"),
        {"x": (3, 48, 27, 21)},
        {"w": (48, 1, 3, 3), "v": (21, 48, 1, 1), "b": (21,)},
        before=(
            p.Convolution("windows", "x", "w", stride=(2, 1), padding=1, groups=48),
            p.Activation("clipped", "windows", "hard_swish"),
        ),
    ),
    Sample(p.Convolution("y", "x", "w", stride=2, padding=1), {"x": (2, 3, 9, 11)}, {"w": (20, 3, 3, 3)}),
    Sample(p.Convolution("y", "x", "w", stride=2, padding=3), {"x": (2, 3, 21, 19)}, {"w": (40, 3, 7, 7)}),
    Sample(p.Convolution("y", "x", "w", padding=2, groups=5), {"x": (2, 5, 11), "w": (15, 1, 4)}),
    Sample(p.FullyConnected("y", "x", "w", "b"), {"x": IMAGE}, {"w": (37, 665), "b": (37,)}),
    Sample(p.Gemm("y", "x", "b", transpose_b=True), {"x": (3, 1, 7, 13), "b": (2, 18, 13)}),
    Sample(p.Gemm("y", "x", "b", transpose_a=True), {"x": (70, 133), "b": (70, 67)}),
    Sample(p.Gemm("y", "x", "b"), {"x": (2, 1, 70), "b": (2, 70, 19)}),
    Sample(p.Gemm("y", "x", "b"), {"x": (1, 1031)}, {"b": (1031, 1)}),
    Sample(
        p.BatchNorm("y", "x", "mean", "variance", "scale", "shift"),
        {"x": IMAGE, "mean": FEATURES, "variance": FEATURES, "scale": FEATURES, "shift": FEATURES},
    ),
    Sample(p.Scale("y", "x", "scale", "bias"), {"x": IMAGE, "scale": FEATURES, "bias": FEATURES}),
    Sample(p.Activation("y", "x", "leaky_relu", "slopes"), {"x": IMAGE}, {"slopes": FEATURES}),
    Sample(p.Eltwise("y", ["x", "a", "b"], "max"), {"x": IMAGE, "a": (3, 1, 7, 5)}, {"b": (5,)}),
    Sample(p.Pooling("y", "x", "max", size=3, stride=2, padding=1), {"x": IMAGE}),
    Sample(
        p.Pooling("y", "x", "average", size=(2, 3), stride=2, padding=1, ceil_mode=True), {"x": (2, 17, 7, 6)}
    ),
    Sample(p.Pooling("y", "x", "average_no_padding", size=3, stride=2, padding=1), {"x": (2, 8, 9, 5)}),
    Sample(p.Pooling("y", "x", "average_no_padding", size=3, stride=1, padding=1), {"x": IMAGE}),
    Sample(p.Pooling("y", "x", "average"), {"x": (2, 19, 35, 39)}),
    Sample(p.Pooling("y", "x", "max"), {"x": (2, 5, 9, 7)}),
    Sample(p.Softmax("y", "x"), {"x": IMAGE}),
    Sample(p.Softmax("y", "x", axis=-1), {"x": (3, 1031)}),
    Sample(p.Mvn("y", "x", axes=(1, 3)), {"x": IMAGE}),
    Sample(GroupedMvn("y", "x", axes=(1, 2, 3), groups=3), {"x": (2, 24, 5, 3)}),
    Sample(
        SuppressInOrder("y", "x", "scores", "order", 40, 0.1),
        {"x": (2, 37, 4), "scores": (2, 3, 37)},
        before=(Argsort("order", "scores", 37, True, -1),),
    ),
    halving("float"),
    Sample(p.Concatenation("y", ["x", "a"]), {"x": IMAGE, "a": (3, 6, 7, 5)}),
    Sample(p.Reshape("y", "x", (5, -1, 3)), {"x": IMAGE}),
    Sample(p.Permute("y", "x", (2, 0, 3, 1)), {"x": IMAGE}),
    Sample(p.Reorder("y", "x", "byxf", "f32"), {"x": IMAGE}),
    Sample(p.Reorder("y", "x", "bfyx", "f16"), {"x": IMAGE}),
]

FILTERS = (6, 19, 3, 2)
STRIDED = {"stride": 2, "padding": ((1, 2), (0, 1)), "dilation": (1, 2)}
OVERLAPPING = {"size": 3, "stride": 2, "padding": (1, 2), "dilation": (1, 2)}
GATHERED = at("x", (Coordinate(0), at("labels", [Coordinate(1)]), Coordinate(2) - 1, Coordinate(3)), fill=2.5)
POOLED = (3, 19, 4, 3)

SAMPLES += [
    Sample(
        p.ScaleGradWeights("y", "x", "grad", "w", "b", "prev_w", "prev_b"),
        {"x": IMAGE, "grad": IMAGE},
        variables=dict.fromkeys(["w", "b", "prev_w", "prev_b"], FEATURES),
    ),
    Sample(
        p.ConvolutionGradWeights("y", "x", "grad", "w", "b", "prev_w", **STRIDED),
        {"x": IMAGE, "grad": (3, 6, 4, 2)},
        variables={"w": FILTERS, "b": (6,), "prev_w": FILTERS},
    ),
    Sample(
        p.ConvolutionGradWeights("y", "x", "grad", "w", padding=1, groups=19, output_gradient=True),
        {"x": IMAGE, "grad": IMAGE},
        {"w": (19, 1, 3, 3)},
    ),
    Sample(
        p.ConvolutionGradInput("y", "x", "w", **STRIDED, input_size=(7, 5)),
        {"x": (3, 6, 4, 2)},
        variables={"w": FILTERS},
    ),
    Sample(
        p.ConvolutionGradInput("y", "x", "w", padding=1),
        {"x": (2, 40, 7, 9)},
        variables={"w": (40, 32, 3, 3)},
    ),
    Sample(
        p.ConvolutionGradWeights("y", "x", "grad", "w", padding=1),
        {"x": (5, 32, 11, 13), "grad": (5, 72, 11, 13)},
        variables={"w": (72, 32, 3, 3)},
    ),
    Sample(
        p.ConvolutionGradWeights("y", "x", "grad", "w", stride=2, padding=3),
        {"x": (2, 3, 21, 19), "grad": (2, 40, 11, 10)},
        variables={"w": (40, 3, 7, 7)},
    ),
    Sample(p.ConvolutionGradInput("y", "x", "w", padding=1, groups=19), {"x": IMAGE}, {"w": (19, 1, 3, 3)}),
    Sample(
        p.FullyConnectedGradWeights("y", "x", "grad", "w", "b"),
        {"x": IMAGE, "grad": (3, 7)},
        variables={"w": (7, 665), "b": (7,)},
    ),
    Sample(p.FullyConnectedGradInput("y", "x", "w"), {"x": (5, 21)}, variables={"w": (21, 37)}),
    Sample(p.ScaleGradInput("y", "x", "scale"), {"x": IMAGE}, {"scale": FEATURES}),
    Sample(p.ActivationGrad("y", "x", "grad", "elu", 0.5), {"x": IMAGE, "grad": IMAGE}),
    Sample(p.SoftmaxLossGrad("y", "x", "labels"), {"x": IMAGE, "labels": (3, 7, 5)}),
    Sample(p.BatchNormGrad("y", "x", "grad", "scale"), {"x": IMAGE, "grad": IMAGE}, {"scale": FEATURES}),
    Sample(p.PoolingArgmax("y", "x", **OVERLAPPING), {"x": IMAGE}),
    Sample(p.MaxUnpooling("y", "x", "argmax", **OVERLAPPING), {"x": POOLED, "argmax": POOLED}),
    Sample(p.AverageUnpooling("y", "x", **OVERLAPPING, mode="average_no_padding"), {"x": POOLED}),
    Sample(p.Dropout("y", "x", 0.3, seed=7), {"x": IMAGE}),
    Sample(
        p.ApplyAdam("y", "x", "w", "m", "v", "step"),
        {"x": FILTERS},
        variables={"w": FILTERS, "m": FILTERS, "v": FILTERS, "step": ()},
    ),
    # Derived gradients and optimisers are written in these.
    Sample(
        Formula("y", ("x",), Read("x") * Coordinate(2), Layout("f32", "bfyx", IMAGE), False), {"x": IMAGE}
    ),
    Sample(Reduce("y", ("x",), Read("x") * Read("x"), IMAGE, (1,), FEATURES, "add"), {"x": IMAGE}),
    Sample(Assign("y", ("x", "w"), {"w": Read("w") - Read("x")}), {"x": IMAGE}, variables={"w": IMAGE}),
    Sample(
        Formula("y", ("x", "labels"), GATHERED, Layout("f32", "bfyx", (3, 4, 9, 5)), False),
        {"x": IMAGE, "labels": (4,)},
    ),
    Sample(
        StridedCopy(
            "y",
            "x",
            ((Digit(2, 2, -2), Digit(3, 0, 1)), (Digit(19, 1, 1),), (), (Digit(2, 3, 2),)),
            (0, 0, 5, 1),
        ),
        {"x": IMAGE},
    ),
    Sample(
        FusedAttention("y", ("x", "key", "value", "mask"), RESULT * 0.125 + Read("mask")),
        {"x": (2, 3, 70, 32), "key": (2, 3, 133, 32), "value": (2, 3, 133, 80), "mask": (2, 1, 1, 133)},
    ),
    Sample(
        FusedAttention(
            "y", ("x", "key", "value"), select(Coordinate(2) % 3, RESULT, -math.inf), zeroes_nan=True
        ),
        {"x": (1, 2, 20, 16), "key": (1, 2, 9, 16), "value": (1, 2, 9, 16)},
    ),
    Sample(
        FusedAttention("y", ("x", "key", "value", "mask"), RESULT * 0.125 + Read("mask"), group=3),
        {"x": (2, 6, 1, 36), "key": (2, 2, 533, 36), "value": (2, 2, 533, 20), "mask": (2, 1, 1, 533)},
    ),
    *map(attention_part, ["key", "statistics", "output", "query", "value"]),
    Sample(
        p.CacheUpdate("y", "x", "cache", "position"),
        {"x": IMAGE},
        variables={"cache": (3, 19, 12, 5)},
        before=(setting("position", 4),),
    ),
    Sample(p.Gemm("y", "x", "packed", transpose_b=True), {"x": (3, 96)}, before=(packed("Q5_1", 37, 96),)),
    Sample(p.Gemm("y", "x", "packed", transpose_b=True), {"x": (23, 256)}, before=(packed("Q4_K", 70, 256),)),
    Sample(
        p.Gemm("y", "normed", "packed", transpose_b=True),
        {"x": (2, 75)},
        {"scale": (75,)},
        before=(packed("F16", 37, 75), p.RmsNorm("normed", "x", "scale")),
    ),
    Sample(
        IntegerGemm("y", "x", "bytes", transpose_b=True), {"x": (3, 7, 38)}, before=(signed_bytes(21, 38),)
    ),
    Sample(IntegerConvolution("y", "x", "bytes"), {"x": IMAGE}, before=(signed_bytes(21, 19, 3, 2),)),
    Sample(BitCast("y", "x", DType.i32), {"x": IMAGE}),
    Sample(Argsort("y", "x", 5, largest=False), {"x": IMAGE}),
    Sample(Argsort("y", "x", 40, largest=True, threshold=1.5), {"x": (3, 1031)}),
    Sample(Segments("y", "keys", 12), {"x": (133,)}, before=(keys_of("x", 133, 12),)),
    Sample(
        SegmentReduce("y", ("x", "keys", "segments"), Read("x"), IMAGE, (None, 1, None), (4, 19, 3), "add"),
        {"x": IMAGE, "places": (105,)},
        before=(keys_of("places", 105, 12), Segments("segments", "keys", 12)),
    ),
    Sample(
        p.Sample("y", "x", "seed", top_k="k", top_p="p"),
        {"x": (3, 1031)},
        before=(setting("seed", 5), setting("k", 40), setting("p", 0.9)),
    ),
    Sample(Reinterpret("y", "x", Quantization(0.5, 3)), {"x": IMAGE}),
    Sample(p.WeightsReshape("y", "x", "b"), {"x": (2, 19, 3, 7, 5), "b": (2, 19)}),
    Sample(p.AccumulateBiases("y", "x", "b"), {"x": (7, 37), "b": (37,)}),
    Sample(
        NormaliseByBatch("y", "x", "mean", "variance"), {"x": IMAGE, "mean": FEATURES, "variance": FEATURES}
    ),
]

# For the keys of a dtype that a primitive's first sample does not take.
SAMPLES_BY_DTYPE = {
    (p.Reorder, "u64"): Sample(p.Reorder("y", "x", "yxfb"), {"x": IMAGE}),
    (p.Eltwise, "bool"): Sample(p.Eltwise("y", ["x", "a"], "and"), {"x": IMAGE, "a": (7, 5)}),
    (p.CustomKernel, "bool"): halving("uchar"),
    **{(p.CustomKernel, dtype): halving(C_TYPES[dtype]) for dtype in WIDE_INTEGERS},
    **{(BitCast, dtype): Sample(BitCast("y", "x", DType(f"i{dtype.bits}")), {"x": IMAGE}) for dtype in DType},
}
