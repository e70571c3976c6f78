"""Scaled dot-product attention, and its three steps."""

import math
from dataclasses import dataclass

from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.composites.position import read_position
from cldnn.primitives.core.arguments import count, flag, real
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import FLOATS, DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import is_symbolic, same, same_shape
from cldnn.primitives.expr.expression import (
    RESULT,
    Coordinate,
    Expr,
    Operand,
    Read,
    call,
    nodes_read,
    number,
    select,
)
from cldnn.primitives.ops.eltwise import broadcast
from cldnn.primitives.ops.fused_attention import FusedAttention
from cldnn.primitives.ops.matrices import Gemm
from cldnn.primitives.ops.movement import Reshape
from cldnn.primitives.ops.softmax import Softmax

_QUERY, _TOKEN = Coordinate(2), Coordinate(3)
_LARGEST_WINDOW = 2**30
"""Kernels add it to a token's number in 32 bits."""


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
    position: NodeId | None = None
    """One integer, read on the device: the place of the first query among the keys.

    Keys and values after the last query's place are not used, whatever they hold, and take no time.
    """
    window: int | None = None
    """How many keys a query sees at most, its own being the last."""

    input_fields = ("query", "key", "value", "mask", "position")

    def normalise(self) -> None:
        self._coerce("causal", flag)
        if self.scale is not None:
            self._coerce("scale", real)
        if self.window is not None:
            self._coerce("window", count)
            self.require(
                self.window <= _LARGEST_WINDOW, f"a window of {self.window} is too large; leave it out"
            )
        for name in ("position", "window"):
            self.require(
                self.causal or getattr(self, name) is None,
                f"{name} applies only to causal attention; pass causal=True",
            )

    def build(self, g: Builder) -> NodeId:
        bias = None if self.mask is None else as_bias(Read(self.mask), g[self.mask].dtype)
        if self.position is not None:
            return self._over_cache(g, bias, read_position(g, self.position))
        scores = attention_scores(g, self.query, self.key, self.scale)
        if self.causal:
            bias = select(self._sees(_TOKEN, _QUERY), bias or number(0.0), -math.inf)
        return by_heads(g, attention_weights(g, scores, bias), self.value)

    def _sees(self, place: Expr, last: Expr) -> Expr:
        is_past = call("le", place, last)
        return is_past if self.window is None else call("and", is_past, call("gt", place + self.window, last))

    def _over_cache(self, g: Builder, bias: Expr | None, position: Expr) -> NodeId:
        """One node on every device, since separate products would run over the whole capacity."""
        operands = self.query, self.key, self.value
        query, key, value = (g[id].shape for id in operands)
        self.require(
            len(query) == len(key) == len(value) == 4
            and same_shape(key[1:3], value[1:3])
            and same(query[3], key[3])
            and query[1] % key[1] == 0,
            f"the query {query}, key {key} and value {value} do not fit; give (batch, heads, tokens, size), "
            "with the same heads and tokens for keys and values, a count of heads that divides the query's, "
            "and keys of the query's size",
        )
        for id in operands:
            self.require(g[id].dtype in FLOATS, f"{id!r} is {g[id].dtype}; convert it to f32, f16 or bf16")
        score = RESULT * _scale(query[3], self.scale)
        if bias is not None:
            _check_mask(g, bias, (*broadcast(query[:1], key[:1], value[:1]), *query[1:3], key[2]))
            score += bias
        # Nothing is added to the position, so no value of it overflows. Choosing also drops a stale NaN.
        score = select(self._sees(_TOKEN - _QUERY, position), score, -math.inf)
        inputs = *operands, *nodes_read(score)
        return g.add(FusedAttention, inputs, score, zeroes_masked=True, group=query[1] // key[1])


def attention_scores(g: Builder, query: NodeId, key: NodeId, scale: float | None) -> NodeId:
    products = by_heads(g, query, key, transposed=True)
    return g.formula(Read(products) * _scale(g[query].shape[3], scale), like=products)


def _scale(size: int, scale: float | None) -> Operand:
    default = call("rsqrt", size) if is_symbolic(size) else size**-0.5
    return default if scale is None else scale


def as_bias(mask: Expr, dtype: DType) -> Expr:
    return select(mask, 0.0, -math.inf) if dtype == DType.bool else mask


def attention_weights(g: Builder, scores: NodeId, bias: Expr | None) -> NodeId:
    """The softmax of the masked scores. A row that is entirely masked gives zeros."""
    if bias is None:
        return g.add(Softmax, scores, 3)
    shape = g[scores].shape
    _check_mask(g, bias, shape)
    masked = g.formula(Read(scores) + bias, like=scores)
    highest = g.fold("max", Read(masked), shape, [3], keep_axes=True)
    return g.formula(unless_masked(g.add(Softmax, masked, 3), highest), like=scores)


def _check_mask(g: Builder, bias: Expr, scores: Shape) -> None:
    masks = [leaf for leaf in bias.leaves() if type(leaf) is Read]
    if not same_shape(broadcast(scores, *(g[id].shape for id in nodes_read(*masks))), scores):
        raise Error(f"the mask is larger than the scores; give one that broadcasts to {scores}")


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
