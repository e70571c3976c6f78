"""Lowers fused attention to one `Attention` problem."""

from collections.abc import Iterator

from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.kernel_selector.ir.indexing import Axis, axes_over
from cldnn.kernel_selector.ir.problems import Attention, Folded
from cldnn.primitives.expr.expression import RESULT
from cldnn.primitives.ops.fused_attention import FusedAttention


@implements(FusedAttention)
def fused_attention(primitive: FusedAttention, site: Site) -> Iterator[Attention]:
    query, key, value = (site[id] for id in primitive.inputs[:3])
    *batch, row, column = axes = axes_over(site.output.shape)
    token, depth = Axis("token", key.shape[-2]), Axis("depth", key.shape[-1])
    score = site.bind(primitive.term, (*batch, row, token), (*site.output.shape[:-1], token.size))
    yield Attention(
        kept=axes,
        stores=site.stores(axes),
        folded=(token,),
        axes=(tuple(batch), row, token, depth, column),
        query=query.broadcast((*batch, row, depth)),
        key=key.broadcast((*batch, token, depth)),
        value=value.broadcast((*batch, token, column)),
        score=score.substitute(RESULT, Folded()),
        zeroes_nan=primitive.zeroes_nan,
        zeroes_masked=primitive.zeroes_masked,
    )
