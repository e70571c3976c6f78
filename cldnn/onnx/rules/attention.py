"""Attention, with its caches, masks and windows."""

import math
from typing import Literal

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.arithmetic import converted
from cldnn.onnx.rules.movement import concat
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
    softmax_precision: Literal[1, 10, 16] = 1,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Value]:
    is_flat = query.rank == 3
    if is_flat:
        query, key, value = (
            _by_head(g, query, q_num_heads),
            *(_by_head(g, x, kv_num_heads) for x in (key, value)),
        )
    if past_key and past_value:
        key, value = concat(g, past_key, key, axis=2), concat(g, past_value, value, axis=2)
    if not (query.size and key.size):
        batch, heads, tokens, _ = query.shape
        shape = (batch, tokens, heads * value.shape[3]) if is_flat else (batch, heads, tokens, value.shape[3])
        scores = g.compute(0, (batch, heads, tokens, key.shape[2]), query.dtype)
        return [g.compute(0, shape, query.dtype), key, value, scores]

    # Scores can overflow f16, so all that follows is in f32.
    queries, keys, values = (converted(g, x, DType.f32).id for x in (query, key, value))
    raw = capped = g.value(attention_scores(g.builder, queries, keys, scale))
    if softcap:
        capped = g.add(p.Activation, raw, "tanh", softcap, 1 / softcap)

    position, column = Coordinate(2) + (past_key.shape[2] if past_key else 0), Coordinate(3)
    limits = []
    if lengths:
        position += lengths.at([Coordinate(0)]) - query.shape[2]
        limits.append(call("lt", column, lengths.at([Coordinate(0)])))
    if is_causal or right_window_size >= 0:
        limits.append(call("le", column, position + (0 if is_causal else right_window_size)))
    if left_window_size >= 0:
        limits.append(call("ge", column, position - left_window_size))
    bias = _mask_bias(g, mask, key.shape[2]) if mask else None
    if limits:
        bias = select(all_of(limits), bias or number(0.0), -math.inf)

    weights = g.value(attention_weights(g.builder, capped.id, bias))
    y = g.value(by_heads(g.builder, weights.id, values))
    if is_flat:
        y = g.reshape(g.add(p.Permute, y, (0, 2, 1, 3)), (y.shape[0], y.shape[2], -1))
    biased = g.map(capped.read + (bias or 0), capped.dtype)
    shown = (raw, capped, biased, weights)[qk_matmul_output_mode]
    return [converted(g, y, query.dtype), key, value, converted(g, shown, query.dtype)]


def _by_head(g: Context, x: Value, heads: int) -> Value:
    if not x.size:
        return empty((x.shape[0], heads, x.shape[1], x.shape[2] // heads), x.dtype)
    return g.add(p.Permute, g.reshape(x, (*x.shape[:2], heads, -1)), (0, 2, 1, 3))


def _mask_bias(g: Context, mask: Value, keys: int) -> Expr:
    """The keys that a short mask leaves out are hidden. Before opset 24, a last axis of 1 is broadcast."""
    if mask.rank and mask.shape[-1] < keys and (mask.shape[-1] != 1 or g.version >= 24):
        padding = [*[(0, 0)] * (mask.rank - 1), (0, keys - mask.shape[-1])]
        mask = g.add(p.Border, mask, padding, value=0 if mask.dtype == DType.bool else -math.inf)
    return as_bias(Read(mask.id), mask.dtype)
