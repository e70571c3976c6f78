"""Lowers fused attention to one `Attention` problem."""

from collections.abc import Iterator

from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.kernel_selector.ir.indexing import Axis, IndexLike, axes_over
from cldnn.kernel_selector.ir.problems import Attention, Folded
from cldnn.primitives.expr.expression import RESULT
from cldnn.primitives.ops.fused_attention import FusedAttention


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
