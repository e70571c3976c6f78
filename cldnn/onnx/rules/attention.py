"""Attention, with its caches, masks and windows."""

import math
from functools import partial
from typing import Literal, NamedTuple

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.arithmetic import converted
from cldnn.onnx.rules.movement import concat
from cldnn.onnx.tensors import DTYPES, FloatType
from cldnn.onnx.value import Value, empty
from cldnn.primitives.composites.attention import as_bias, attention_scores, attention_weights, by_heads
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.expr.expression import (
    Coordinate,
    Expr,
    Read,
    all_of,
    call,
    number,
    select,
)


class Attended(NamedTuple):
    """The result, and the scores after each step."""

    y: Value
    raw: Value
    capped: Value
    biased: Value
    weights: Value


@rule("Attention")
def attention(
    g: Context,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int,
    qk_matmul_output_mode: Literal[0, 1, 2, 3],
    softcap: float,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softmax_precision: FloatType = 1,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Value]:
    is_flat = query.rank == 3
    if is_flat:
        query, key, value = map(
            partial(by_head, g), (query, key, value), (q_num_heads, kv_num_heads, kv_num_heads)
        )
    if past_key and past_value:
        key, value = concat(g, past_key, key, axis=2), concat(g, past_value, value, axis=2)
    position, column = Coordinate(2) + (past_key.shape[2] if past_key else 0), Coordinate(3)
    limits = []
    if lengths:
        position += lengths.at([Coordinate(0)]) - query.shape[2]
        limits.append(call("lt", column, lengths.at([Coordinate(0)])))
    if is_causal or right_window_size >= 0:
        limits.append(call("le", column, position + (0 if is_causal else right_window_size)))
    if left_window_size >= 0:
        limits.append(call("ge", column, position - left_window_size))
    bias = _mask_bias(g, mask, key.shape[2]) if mask and mask.size else None
    if limits:
        bias = select(all_of(limits), bias or number(0.0), -math.inf)

    y, *scores = attended(g, query, key, value, bias, scale, softcap, least=DTYPES[softmax_precision])
    return [joined_heads(g, y) if is_flat else y, key, value, scores[qk_matmul_output_mode]]


def attended(
    g: Context,
    query: Value,
    key: Value,
    value: Value,
    bias: Expr | None,
    scale: float | None,
    softcap: float = 0,
    sink: Expr | None = None,
    least: DType = DType.f32,
) -> Attended:
    """On tensors by head. `sink` is one more score for each query, whose value is zero."""
    if not (query.size and key.size):
        y, scores = (g.compute(0, (*query.shape[:3], n), query.dtype) for n in (value.shape[3], key.shape[2]))
        return Attended(y, *[scores] * 4)
    # Scores can overflow f16, so all that follows is in f32 at least.
    dtype = DType.f64 if DType.f64 in (least, query.dtype) else DType.f32
    queries, keys, values = (converted(g, x, dtype).id for x in (query, key, value))
    raw = capped = g.value(attention_scores(g.builder, queries, keys, scale))
    if softcap:
        capped = g.add(p.Activation, raw, "tanh", softcap, 1 / softcap)
    biased = g.map(capped.read + (bias or 0), dtype)
    weights = (
        _beside_sink(g, biased, sink) if sink else g.value(attention_weights(g.builder, capped.id, bias))
    )
    y = g.value(by_heads(g.builder, weights.id, values))
    return Attended(*(converted(g, x, query.dtype) for x in (y, raw, capped, biased, weights)))


def by_head(g: Context, x: Value, heads: int) -> Value:
    if not x.size:
        return empty((x.shape[0], heads, x.shape[1], x.shape[2] // heads), x.dtype)
    return g.add(p.Permute, g.reshape(x, (*x.shape[:2], heads, -1)), (0, 2, 1, 3))


def joined_heads(g: Context, x: Value) -> Value:
    batch, heads, tokens, size = x.shape
    return g.reshape(g.add(p.Permute, x, (0, 2, 1, 3)) if x.size else x, (batch, tokens, heads * size))


def _beside_sink(g: Context, scores: Value, sink: Expr) -> Value:
    highest = call("max", g.fold("max", scores.read, scores.shape, [3], keep_axes=True).read, sink)
    terms = call("exp", scores.read - highest)
    total = g.fold("add", terms, scores.shape, [3], keep_axes=True).read + call("exp", sink - highest)
    return g.compute(terms / total, scores.shape, scores.dtype)


def _mask_bias(g: Context, mask: Value, keys: int) -> Expr:
    """The keys that a short mask leaves out are hidden. Before opset 24, a last axis of 1 is broadcast."""
    if mask.rank and mask.shape[-1] < keys and (mask.shape[-1] != 1 or g.version >= 24):
        padding = [*[(0, 0)] * (mask.rank - 1), (0, keys - mask.shape[-1])]
        mask = g.add(p.Border, mask, padding, value=0 if mask.dtype == DType.bool else -math.inf)
    return as_bias(Read(mask.id), mask.dtype)
