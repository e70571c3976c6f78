"""Norms, with the sums and embeddings before them."""

from typing import Literal

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.arithmetic import converted
from cldnn.onnx.rules.indexing import gather
from cldnn.onnx.rules.microsoft.common import channels_back, channels_first, microsoft, summed
from cldnn.onnx.rules.norms import layer_norm
from cldnn.onnx.rules.quantization import dequantize
from cldnn.onnx.tensors import FloatType
from cldnn.onnx.value import Value
from cldnn.primitives.composites.axes import axis_of
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.expr.expression import Coordinate, call, select

_EPSILON = 1e-12


@rule("SimplifiedLayerNormalization")  # It is not ONNX's, but lies in its domain.
@microsoft("SimplifiedLayerNormalization")
def rms_norm(
    g: Context, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: FloatType = 1
) -> list[Value]:
    if not x.size:
        return [x]
    squares = g.fold("add", x.read * x.read, x.shape, range(axis_of(axis, x.shape), x.rank), keep_axes=True)
    spread = g.map(call("rsqrt", squares.read / (x.size // squares.size) + epsilon), DType.f32)
    return [converted(g, g.add(p.RmsNorm, x, scale, None, axis, epsilon), scale.dtype), spread]


@microsoft("SkipLayerNormalization")
def skip_layer_norm(
    g: Context,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Value]:
    total = summed(g, x, bias, skip)
    return [*layer_norm(g, total, scale, shift, axis=-1, epsilon=epsilon, stash_type=1), total]


@microsoft("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    g: Context, x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = _EPSILON
) -> list[Value]:
    total, mean = summed(g, x, bias, skip), g.compute(0, (*x.shape[:-1], 1), DType.f32)
    y, *spread = rms_norm(g, total, scale, epsilon=epsilon)
    return [y, mean, *(spread or [mean]), total]


@microsoft("EmbedLayerNormalization")
def embed_layer_norm(
    g: Context,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> list[Value]:
    places = position_ids or g.compute(Coordinate(0), ids.shape[1:], DType.i32)
    pairs = (words, ids), (positions, places), (segments, segment_ids)
    total = summed(g, *(gather(g, table, rows, axis=0) for table, rows in pairs if table and rows))
    lengths = g.compute(0, ids.shape[:1], DType.i32)
    if mask:
        lengths = g.fold("add", select(call("eq", mask.read, 1), 1, 0), mask.shape, [1], dtype=DType.i32)
    return [g.add(p.LayerNorm, total, scale, shift, -1, epsilon), lengths, total]


@microsoft("QEmbedLayerNormalization")
def quantized_embed_layer_norm(
    g: Context, ids: Value, segment_ids: Value | None, *inputs: Value, epsilon: float = _EPSILON
) -> list[Value]:
    stored, mask, scales, zero_points = inputs[:5], inputs[5], inputs[6:11], inputs[11:]
    words, positions, segments, scale, shift = (
        x and dequantize(g, x, *others) for x, *others in zip(stored, scales, zero_points, strict=True)
    )
    return embed_layer_norm(
        g, ids, segment_ids, words, positions, segments, scale, shift, mask, epsilon=epsilon
    )


@microsoft("GroupNorm", "SkipGroupNorm")
def group_norm(
    g: Context,
    x: Value,
    scale: Value,
    shift: Value,
    skip: Value | None = None,
    bias: Value | None = None,
    *,
    groups: int,
    activation: Literal[0, 1],
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Value]:
    def per_channel(values: Value) -> Value:
        channels = (1, 1, -1) if channels_last else (-1, 1, 1)
        return values if values.rank == x.rank else g.reshape(values, (*values.shape[:-1], *channels))

    total = summed(g, x, *(each and per_channel(each) for each in (skip, bias)))
    y = g.add(p.GroupNorm, channels_first(g, total, channels_last), scale, shift, groups, epsilon)
    return [channels_back(g, g.add(p.Activation, y, "silu") if activation else y, channels_last), total]
