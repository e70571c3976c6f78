"""Fuses attention before its gradient is derived, so that neither pass stores the scores."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from cldnn.compiler import validation
from cldnn.compiler.passes.attention import Fuser
from cldnn.compiler.passes.attention_pattern import Match, Pattern
from cldnn.kernel_selector.attention_choice import is_worth_recomputing
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.primitives import Softmax
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sizes import typical
from cldnn.primitives.expr.expression import RESULT, Expr, nodes_read
from cldnn.primitives.ops.recomputed_attention import RecomputedAttention


def recompute_attention(
    g: Builder, needed: Collection[NodeId], varying: Collection[NodeId], device: DeviceDescription
) -> None:
    """Changes `g`. The nodes that are `needed` stay, and those that are `varying` will get gradients."""
    stored = sum(typical(g[x.id].nbytes) for x in g.primitives.values() if isinstance(x, Softmax))
    if stored:
        graph = validation.graph_of(g, list(needed))
        graph = graph.rewritten(
            _Fuser(graph, Pattern(graph, (), takes_dropout=True), device, varying, stored).fused
        )
        g.replace_nodes((node.primitive for node in graph), graph.layouts)


@dataclass(frozen=True)
class _Fuser(Fuser):
    varying: Collection[NodeId]
    stored: int
    """The bytes that all the step's softmaxes would keep for the backward pass."""

    def is_worth_it(self, sizes: Sequence[int], dtypes: Sequence[DType], score: Expr) -> bool:
        # The gradient of a bias is as large as the scores.
        has_fixed_bias = not any(id in self.varying for id in nodes_read(score))
        return (
            has_fixed_bias
            and RESULT in score.leaves()
            and is_worth_recomputing(sizes, self.stored, self.device)
        )

    def primitive(
        self, g: Builder, operands: Sequence[NodeId], score: Expr, match: Match
    ) -> Callable[[NodeId], Primitive]:
        others, dtype = nodes_read(score, match.dropout), match.weighing[-1].layout.dtype
        part = partial(
            RecomputedAttention,
            term=score,
            dropout=match.dropout,
            zeroes_nan=match.zeroes_nan,
            zeroes_masked=match.zeroes_masked,
        )
        statistics = g.add(part, (*operands, *others), part="statistics")
        return partial(part, inputs=(*operands, statistics, *others), part="output", dtype=dtype)
