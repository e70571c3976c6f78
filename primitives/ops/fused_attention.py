"""The internal primitive that the attention-fusion pass creates."""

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

    def infer(self, query: Layout, key: Layout, value: Layout, *others: Layout) -> Layout:
        batch = broadcast(*(operand.shape[:-2] for operand in (query, key, value)))
        return replace(
            query, dtype=self.dtype or query.dtype, shape=(*batch, query.shape[-2], value.shape[-1])
        )

    def compute(self, *inputs: Array) -> Array:
        query, key, value = inputs[:3]
        products = query @ key.mT
        shape = np.broadcast_shapes(products.shape, (*value.shape[:-2], 1, 1))
        scores = evaluate(self.term, dict(zip(self.inputs, inputs, strict=True)), shape, products)
        highest = scores.max(-1, keepdims=True)
        weights = np.exp(scores - highest)
        weights /= weights.sum(-1, keepdims=True)
        weights = np.where(self.zeroes_masked & (highest == -np.inf), 0, weights)
        return np.asarray((np.nan_to_num(weights) if self.zeroes_nan else weights) @ value)
