"""Scaled dot-product attention, and its three steps."""

import math
from dataclasses import dataclass

from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.core.arguments import flag, real
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import is_symbolic, same, same_shape
from cldnn.primitives.expr.expression import Coordinate, Expr, Read, call, nodes_read, number, select
from cldnn.primitives.ops.eltwise import broadcast
from cldnn.primitives.ops.matrices import Gemm
from cldnn.primitives.ops.movement import Reshape
from cldnn.primitives.ops.softmax import Softmax


@dataclass(frozen=True)
class Attention(Composite):
    """`softmax(query @ key.T * scale + mask) @ value`, on tensors `(batch, heads, tokens, size)`.

    Keys and values may have fewer heads, each serving a run of the query's. A boolean mask is true where a
    query may attend. A query that may attend to nothing gives zeros.
    """

    query: NodeId
    key: NodeId
    value: NodeId
    mask: NodeId | None = None
    scale: float | None = None
    causal: bool = False

    input_fields = ("query", "key", "value", "mask")

    def normalise(self) -> None:
        self._coerce("causal", flag)
        if self.scale is not None:
            self._coerce("scale", real)

    def build(self, g: Builder) -> NodeId:
        scores, bias = attention_scores(g, self.query, self.key, self.scale), None
        if self.mask is not None:
            bias = as_bias(Read(self.mask), g[self.mask].dtype)
        if self.causal:
            bias = select(call("le", Coordinate(3), Coordinate(2)), bias or number(0.0), -math.inf)
        return by_heads(g, attention_weights(g, scores, bias), self.value)


def attention_scores(g: Builder, query: NodeId, key: NodeId, scale: float | None) -> NodeId:
    products = by_heads(g, query, key, transposed=True)
    size = g[query].shape[3]
    default = call("rsqrt", size) if is_symbolic(size) else size**-0.5
    return g.formula(Read(products) * (default if scale is None else scale), like=products)


def as_bias(mask: Expr, dtype: DType) -> Expr:
    return select(mask, 0.0, -math.inf) if dtype == DType.bool else mask


def attention_weights(g: Builder, scores: NodeId, bias: Expr | None) -> NodeId:
    """The softmax of the masked scores. A row that is entirely masked gives zeros."""
    if bias is None:
        return g.add(Softmax, scores, 3)
    shape = g[scores].shape
    masks = [leaf for leaf in bias.leaves() if type(leaf) is Read]
    if not same_shape(broadcast(shape, *(g[id].shape for id in nodes_read(*masks))), shape):
        raise Error(f"the mask is larger than the scores; give one that broadcasts to {shape}")
    masked = g.formula(Read(scores) + bias, like=scores)
    highest = g.fold("max", Read(masked), shape, [3], keep_axes=True)
    return g.formula(unless_masked(g.add(Softmax, masked, 3), highest), like=scores)


def unless_masked(weights: NodeId, highest_score: NodeId) -> Expr:
    return select(call("ne", Read(highest_score), -math.inf), Read(weights), 0)


def by_heads(g: Builder, rows: NodeId, matrices: NodeId, transposed: bool = False) -> NodeId:
    """Multiplies each head's rows by its matrix. In grouped-query attention, several heads share one."""
    ours, theirs = g[rows].shape, g[matrices].shape
    if (len(ours), len(theirs)) != (4, 4) or ours[1] % theirs[1] > 0:
        raise Error(
            f"the shapes {ours} and {theirs} do not fit; give (batch, heads, tokens, size), "
            "with a count of heads for keys and values that divides the query's"
        )
    if same(ours[1], theirs[1]):
        return g.add(Gemm, rows, matrices, transpose_b=transposed)
    stacked = g.add(Reshape, rows, (ours[0], theirs[1], -1, ours[3]))
    product = g.add(Gemm, stacked, matrices, transpose_b=transposed)
    return g.add(Reshape, product, (g[product].shape[0], *ours[1:3], -1))
