"""Scaled dot-product attention, as PyTorch traces it for tensors on the CPU."""

import math
from typing import Any

from cldnn import primitives as p
from cldnn.kernel_selector.candidates.generic.running_softmax import takes_head_size
from cldnn.onnx.rules.arithmetic import converted
from cldnn.onnx.value import Value
from cldnn.primitives.core.dtypes import FLOATS
from cldnn.primitives.core.sizes import same
from cldnn.primitives.expr.expression import RESULT, Coordinate, Expr, call, nodes_read, number, select
from cldnn.primitives.ops.recomputed_attention import RecomputedAttention
from cldnn.torch.context import AtenContext, require, rule


@rule("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    g: AtenContext,
    query: Value,
    key: Value,
    value: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: float | None,
) -> list[Value | None]:
    """The second result is the logarithm of each softmax's sum, which only the backward pass reads."""
    require(not dropout, "with dropout")
    output = g.add(p.Attention, query, key, value, mask, scale, is_causal)
    if not _is_recomputable(query):
        return [output, None]
    score = _score(g, query, is_causal, mask, scale)
    inputs = query, *(_for_each_head(g, x, query) for x in (key, value)), *nodes_read(score)
    statistics = g.add(_part, inputs, score, "statistics", zeroes_masked=True)
    highest, factor = (statistics.at((Coordinate(0), Coordinate(1), row, Coordinate(2))) for row in range(2))
    return [output, g.as_result(select(factor, highest - call("log", factor), 0), 1)]


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    g: AtenContext,
    grad: Value,
    query: Value,
    key: Value,
    value: Value,
    output: Value,
    log_sums: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: float | None,
) -> list[Value]:
    require(not dropout and _is_recomputable(query), "for these heads")
    batch, heads, queries = log_sums.shape
    term = select(Coordinate(2), 1.0, log_sums.at((Coordinate(0), Coordinate(1), Coordinate(3))))
    statistics = g.value(g.builder.f32(term, (batch, heads, 2, queries)))
    means = g.fold("add", grad.read * output.read, grad.shape, [3])
    score = _score(g, query, is_causal, mask, scale)
    shared = [_for_each_head(g, x, query) for x in (key, value)]
    inputs = query, *shared, statistics, grad, means, *nodes_read(score)
    parts = {"query": query, "key": key, "value": value}
    return [_summed_over_groups(g, g.add(_part, inputs, score, part), x) for part, x in parts.items()]


def _part(id: str, inputs: Any, score: Expr, part: Any, **keywords: Any) -> RecomputedAttention:
    return RecomputedAttention(id, tuple(inputs), score, part, number(1.0), **keywords)


def _is_recomputable(query: Value) -> bool:
    return query.dtype in FLOATS and takes_head_size(int(query.shape[3]))


def _score(g: AtenContext, query: Value, is_causal: bool, mask: Value | None, scale: float | None) -> Expr:
    score = RESULT * (query.shape[3] ** -0.5 if scale is None else scale)
    score = score if mask is None else score + mask.read
    return select(call("le", Coordinate(3), Coordinate(2)), score, -math.inf) if is_causal else score


def _for_each_head(g: AtenContext, x: Value, query: Value) -> Value:
    (batch, own, *rest), heads = x.shape, query.shape[1]
    if same(own, heads):
        return x
    repeated = g.add(p.Broadcast, g.reshape(x, (batch, own, 1, *rest)), (batch, own, heads // own, *rest))
    return g.reshape(repeated, (batch, heads, *rest))


def _summed_over_groups(g: AtenContext, grad: Value, like: Value) -> Value:
    if same(grad.shape[1], like.shape[1]):
        return grad
    batch, own, *rest = like.shape
    grouped = g.reshape(grad, (batch, own, grad.shape[1] // own, *rest))
    return converted(g, g.fold("add", grouped.read, grouped.shape, [2]), like.dtype)
