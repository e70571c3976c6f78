"""The internal primitive for attention as one node: over a cache, or as the fusion pass finds it."""

from dataclasses import dataclass, replace

import numpy as np

from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.formulas import OverExpression
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.expr.evaluation import evaluate
from cldnn.primitives.ops.eltwise import broadcast


@dataclass(frozen=True)
class FusedAttention(OverExpression):
    """`softmax(term) @ value`, where `RESULT` in the term is `query @ key.T`.

    Those three are its first inputs, shaped `(..., tokens, size)` with leading axes that broadcast.
    """

    zeroes_nan: bool = False
    """Whether weights that would be NaN are zero, as PyTorch has them where every token is masked out."""
    zeroes_masked: bool = False
    """Whether the weights are zero where all of a query's scores are minus infinity. Other NaNs stay."""
    dtype: DType | None = None
    """Of the result, if it is not the query's."""
    group: int = 1
    """How many neighbouring heads of the query share one of the keys and values. Heads are axis -3."""

    def infer(self, query: Layout, key: Layout, value: Layout, *others: Layout) -> Layout:
        shared = [operand.shape[:-2] for operand in (key, value)]
        if self.group != 1:
            shared = [(*shape[:-1], shape[-1] * self.group) for shape in shared]
        batch = broadcast(query.shape[:-2], *shared)
        return replace(
            query, dtype=self.dtype or query.dtype, shape=(*batch, query.shape[-2], value.shape[-1])
        )

    def compute(self, *inputs: Array) -> Array:
        query, key, value = inputs[:3]
        if self.group != 1:
            key, value = (np.repeat(operand, self.group, -3) for operand in (key, value))
        products = query @ key.mT
        shape = np.broadcast_shapes(products.shape, (*value.shape[:-2], 1, 1))
        scores = evaluate(self.term, dict(zip(self.inputs, inputs, strict=True)), shape, products)
        highest = scores.max(-1, keepdims=True)
        weights = np.exp(scores - highest)
        weights /= weights.sum(-1, keepdims=True)
        weights = np.where(self.zeroes_masked & (highest == -np.inf), 0, weights)
        # A token that no query sees may hold anything, as the unused end of a cache does.
        value = np.where((scores == -np.inf).all(-2)[..., None], 0, value)
        return np.asarray((np.nan_to_num(weights) if self.zeroes_nan else weights) @ value)
