"""The attention of language models from ONNX Runtime's model builder, with its KV cache."""

import math
from typing import Literal

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rules.attention import attended, by_head, joined_heads
from cldnn.onnx.rules.microsoft.attention import rotated
from cldnn.onnx.rules.microsoft.common import microsoft, refuse_inputs
from cldnn.onnx.rules.movement import split
from cldnn.onnx.value import SizeInput, Value
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import maximum, same
from cldnn.primitives.expr.expression import Coordinate, Expr, all_of, call, coordinates, number, select

_SAMPLE, _QUERY, _KEY = Coordinate(0), Coordinate(2), Coordinate(3)


@microsoft("GroupQueryAttention")
def group_query_attention(
    g: Context,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total_length: SizeInput,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    score_bias: Value | None = None,
    sinks: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    query_norm: Value | None = None,
    key_norm: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: Literal[0, 1, 2] = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    sliding_window_cache: Literal[0] = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    v_quant_type: Literal["NONE"] = "NONE",
) -> list[Value]:
    refuse_inputs(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    heads = num_heads, kv_num_heads, kv_num_heads
    packed = [count * query.shape[2] // sum(heads) for count in heads]
    parts = [query, key, value] if key and value else split(g, query, packed, axis=2)
    query, key, value = (by_head(g, x, count) for x, count in zip(parts, heads, strict=True))
    if query_norm and key_norm:
        query = g.add(p.RmsNorm, query, query_norm, epsilon=q_norm_epsilon or qk_norm_epsilon)
        key = g.add(p.RmsNorm, key, key_norm, epsilon=k_norm_epsilon or qk_norm_epsilon)

    # A first prompt may be padded at its end, so that a sample has fewer tokens than the query.
    lengths = g.reshape(last_places, (query.shape[0],)).at([_SAMPLE]) + 1
    earlier = call("max", lengths - query.shape[2], 0)
    place = earlier + _QUERY
    if do_rotary and cos and sin:
        position = place
        if position_ids:  # Of a first prompt, only the first id counts.
            counted, given = position_ids.at((0, 0)) + _QUERY, position_ids.at((_SAMPLE, _QUERY))
            position = select(call("eq", query.shape[2], total_length), counted, given)
        query, key = (rotated(g, x, cos, sin, position, rotary_interleaved) for x in (query, key))
    key, value = (
        _present(g, *pair, earlier, total_length) for pair in ((past_key, key), (past_value, value))
    )

    limits = [call("lt", _KEY, lengths), *[call("le", _KEY, place)] * causal]
    limits += [call("gt", _KEY + local_window_size, place)] * (local_window_size >= 0)
    added = score_bias.at(_broadcast_place(score_bias)) if score_bias else number(0.0)
    sink = sinks.at([Coordinate(1)]) if sinks else number(0.0) if smooth_softmax == 1 else None
    result = attended(
        g, query, key, value, select(all_of(limits), added, -math.inf), scale or None, softcap, sink
    )
    return [joined_heads(g, result.y), key, value, result.weights if qk_output == 2 else result.capped]


def _present(g: Context, past: Value | None, new: Value, earlier: Expr, total_length: int) -> Value:
    """The past's tokens, the new ones, and then zeros. A past may have room to spare."""
    if past and not same(past.shape[3], new.shape[3]):
        raise Error(f"the past has shape {past.shape}; give it the size of a head, {new.shape[3]}, last")
    sample, head, token, feature = coordinates(4)
    value = new.at((sample, head, token - earlier, feature))
    if past:
        value = select(call("lt", token, earlier), past.at(coordinates(4)), value)
    length = maximum(total_length, past.shape[2]) if past else total_length
    return g.compute(value, (*new.shape[:2], length, new.shape[3]), new.dtype)


def _broadcast_place(x: Value) -> list[Expr]:
    return [number(0) if size == 1 else Coordinate(axis) for axis, size in enumerate(x.shape)]
