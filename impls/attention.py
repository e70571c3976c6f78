"""Lowers fused attention, and each part of it in training, to one problem."""

from collections.abc import Iterator

from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.kernel_selector.ir.elements import Element
from cldnn.kernel_selector.ir.indexing import Axis, IndexLike, axes_over
from cldnn.kernel_selector.ir.problems import Attention, ChainedProducts, Folded, SecondProduct
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import RESULT, Expr
from cldnn.primitives.ops.fused_attention import FusedAttention
from cldnn.primitives.ops.recomputed_attention import (
    PRODUCT,
    SCORE,
    WEIGHT_GRADIENT,
    RecomputedAttention,
)


@implements(FusedAttention)
def fused_attention(primitive: FusedAttention, site: Site) -> Iterator[Attention]:
    query, key, value = (site[id] for id in primitive.inputs[:3])
    *batch, row, column = axes_over(site.output.shape)
    own: list[IndexLike] = [*batch]
    shared = own
    if primitive.group != 1:
        *outer, heads = batch
        head, member = Axis(heads.name, heads.size // primitive.group), Axis("member", primitive.group)
        batch, shared, own = [*outer, head, member], [*outer, head], [*outer, head * member.size + member]
    token, depth = Axis("token", key.shape[-2]), Axis("depth", key.shape[-1])
    score = site.bind(primitive.term, (*own, row, token), (*site.output.shape[:-1], token.size))
    yield Attention(
        kept=(*batch, row, column),
        stores=site.stores((*own, row, column)),
        folded=(token,),
        axes=(tuple(batch), row, token, depth, column),
        query=query.broadcast((*own, row, depth)),
        key=key.broadcast((*shared, token, depth)),
        value=value.broadcast((*shared, token, column)),
        score=score.substitute(RESULT, Folded()),
        zeroes_nan=primitive.zeroes_nan,
        zeroes_masked=primitive.zeroes_masked,
    )


@implements(RecomputedAttention)
def recomputed_attention(primitive: RecomputedAttention, site: Site) -> Iterator[ChainedProducts]:
    """For the gradient of a key or a value, queries and keys swap roles."""
    own, part = primitive.operands, primitive.part
    batch = axes_over(site.output.shape[:-2])
    pairs = [(own.query, own.key), *[(own.grad, own.value)] * (part in ("query", "key"))]
    pairs = [pair[::-1] for pair in pairs] if primitive.sums_over_queries else pairs
    row, token = (Axis(name, site[id].shape[-2]) for name, id in zip(("row", "token"), pairs[0], strict=True))

    def matrix(id: NodeId, down: Axis, across: str) -> tuple[Element, Axis]:
        axis = Axis(across, site[id].shape[-1])
        return site[id].broadcast((*batch, down, axis)), axis

    def product(name: str, of_rows: NodeId, of_tokens: NodeId) -> SecondProduct:
        return SecondProduct(matrix(of_rows, row, name)[0], *matrix(of_tokens, token, name))

    def bound(expr: Expr) -> Expr:
        for position, leaf in enumerate((PRODUCT, WEIGHT_GRADIENT, SCORE)):
            expr = expr.substitute(leaf, Folded(position))
        scores = (*batch, token, row) if primitive.sums_over_queries else (*batch, row, token)
        return site.bind(expr, scores, tuple(axis.size for axis in scores))

    first, *second = (product(name, *pair) for name, pair in zip(("depth", "second"), pairs, strict=False))
    if part == "statistics":
        value, column, coefficient = first.key, Axis("column", 1), None
        stores = (*site.stores((*batch, 0, row), Folded(0)), *site.stores((*batch, 1, row), Folded(1)))
    else:
        value, column = matrix(primitive.summed, token, "column")
        coefficient, stores = bound(primitive.coefficient(len(batch) + 2)), site.stores((*batch, row, column))
    yield ChainedProducts(
        kept=(*batch, row, column),
        stores=stores,
        folded=(token,),
        axes=(tuple(batch), row, token, first.depth, column),
        query=first.query,
        key=first.key,
        value=value,
        score=bound(primitive.term.substitute(RESULT, PRODUCT)),
        zeroes_nan=primitive.zeroes_nan,
        zeroes_masked=primitive.zeroes_masked,
        coefficient=coefficient,
        second=next(iter(second), None),
    )
