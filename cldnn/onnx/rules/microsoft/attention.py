"""Attention over several heads, with ONNX Runtime's kinds of mask, and rotary embeddings."""

import math
from collections.abc import Sequence
from typing import Literal

from cldnn.onnx.context import Context
from cldnn.onnx.rules.attention import attended, by_head, joined_heads
from cldnn.onnx.rules.control import stack
from cldnn.onnx.rules.matrices import matmul
from cldnn.onnx.rules.microsoft.common import microsoft, refuse_inputs, summed
from cldnn.onnx.rules.movement import concat, crop, split, squeeze
from cldnn.onnx.value import Value
from cldnn.primitives.composites.rotary import rotated_pairs
from cldnn.primitives.core.sizes import same
from cldnn.primitives.expr.expression import Coordinate, Expr, all_of, call, number, select

MASKED = -10_000.0
_SAMPLE, _QUERY, _KEY = Coordinate(0), Coordinate(2), Coordinate(3)


@microsoft("Attention")
def attention(
    g: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = MASKED,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> list[Value]:
    projected = summed(g, matmul(g, x, weights), bias)
    settings = num_heads, unidirectional, scale, mask_filter_value
    return self_attention(g, projected, mask, past, score_bias, qkv_hidden_sizes, *settings)


def self_attention(
    g: Context,
    projected: Value,
    mask: Value | None,
    past: Value | None,
    score_bias: Value | None,
    sizes: Sequence[int],
    heads: int,
    is_causal: int,
    scale: float,
    masked: float,
) -> list[Value]:
    """`projected` holds the query, the key and the value side by side, and `past` the last two stacked."""
    query, key, value = (by_head(g, x, heads) for x in split(g, projected, [*sizes], axis=-1, num_outputs=3))
    if past:
        old_key, old_value = (squeeze(g, x, [0]) for x in split(g, past, axis=0, num_outputs=2))
        key, value = concat(g, old_key, key, axis=2), concat(g, old_value, value, axis=2)
    y = attended(
        g, query, key, value, _bias(query, key, mask, score_bias, is_causal, masked), scale or None
    ).y
    return [joined_heads(g, y), *([stack(g, [key, value], 0)] if g.outputs > 1 else [])]


@microsoft("MultiHeadAttention")
def multi_head_attention(
    g: Context,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = MASKED,
) -> list[Value]:
    refuse_inputs(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    parts = [part for x in (query, key, value) if x for part in _unpacked(g, x)]
    if bias:  # Keys and values that come by head have theirs already.
        width = parts[0].shape[-1]
        biases = split(g, bias, [width, width, bias.size - 2 * width], axis=0)
        parts = [summed(g, x, own) if x.rank == 3 else x for x, own in zip(parts, biases, strict=True)]
    query, key, value = (by_head(g, x, num_heads) if x.rank == 3 else x for x in parts)
    if past_key and past_value:
        key, value = concat(g, past_key, key, axis=2), concat(g, past_value, value, axis=2)
    added = _bias(query, key, mask, score_bias, unidirectional, mask_filter_value)
    result = attended(g, query, key, value, added, scale or None)
    return [joined_heads(g, result.y), key, value, result.biased]


def _unpacked(g: Context, x: Value) -> list[Value]:
    """The two or three tensors in `(batch, tokens, heads, count, size)`; or any other tensor alone."""
    if x.rank < 5:
        return [x]
    return [g.reshape(part, (*x.shape[:2], -1)) for part in split(g, x, axis=3, num_outputs=x.shape[3])]


def _bias(
    query: Value, key: Value, mask: Value | None, score_bias: Value | None, is_causal: int, masked: float
) -> Expr | None:
    earlier, bias = key.shape[2] - query.shape[2], score_bias.read if score_bias else None
    if mask:
        padding = select(_is_kept(mask, query.shape[0], earlier), 0.0, masked)
        bias = padding if bias is None else bias + padding
    if is_causal and query.shape[2] != 1:
        bias = select(call("le", _KEY, _QUERY + earlier), bias or number(0.0), -math.inf)
    return bias


def _is_kept(mask: Value, batch: int, earlier: int) -> Expr:
    """A vector has the keys' ends and perhaps then their starts. A larger mask has a flag for each key."""
    if mask.rank > 1:
        rows = {2: (), 3: (_QUERY,), 4: (0, _QUERY + earlier)}[mask.rank]
        return call(
            "gt",
            mask.at((0 if mask.shape[0] == 1 else _SAMPLE, *rows, 0 if mask.shape[-1] == 1 else _KEY)),
            0,
        )
    has_starts = mask.size != batch and same(mask.size, 2 * batch)
    starts = [call("ge", _KEY, mask.at([_SAMPLE + batch]))] if has_starts else []
    return all_of([call("lt", _KEY, mask.at([_SAMPLE])), *starts])


@microsoft("RotaryEmbedding")
def rotary_embedding(
    g: Context,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: Literal[1] = 1,
) -> Value:
    def place(sample: Expr, token: Expr) -> Expr:
        return positions.at((sample, token)) if positions.rank == 2 else g.reshape(positions, ()).read + token

    if rotary_embedding_dim:
        cos, sin = (crop(g, table, [0], [rotary_embedding_dim // 2], [1]) for table in (cos, sin))
    heads = x if x.rank == 4 else by_head(g, x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    y = rotated(g, heads, cos, sin, place(_SAMPLE, _QUERY), interleaved)
    return y if x.rank == 4 else joined_heads(g, y)


def rotated(g: Context, x: Value, cos: Value, sin: Value, position: Expr, interleaved: int) -> Value:
    """`position` is over the first three axes of `x`. Features beyond the tables' stay as they are."""
    if not x.size:
        return x
    *leading, size = x.shape
    half = cos.shape[1]
    pairs = g.reshape(
        crop(g, x, [0], [2 * half], [3]), (*leading, *((half, 2) if interleaved else (2, half)))
    )
    cosine, sine = (table.at((position, Coordinate(3 if interleaved else 4))) for table in (cos, sin))
    y = g.reshape(
        g.value(rotated_pairs(g.builder, pairs.id, cosine, sine, bool(interleaved))), (*leading, 2 * half)
    )
    return concat(g, y, crop(g, x, [2 * half], [size], [3]), axis=3)
