"""The internal primitive that the attention-fusion pass creates."""

from dataclasses import dataclass, replace

import numpy as np

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.formulas import OverExpression
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.expr.evaluation import evaluate


@dataclass(frozen=True)
class FusedAttention(OverExpression):
    """`softmax(term) @ value`, where `RESULT` in the term is `query @ key.T`.

    Those three are its first inputs, shaped `(..., tokens, size)` with the same leading axes.
    """

    zeroes_nan: bool = False
    """Whether weights that would be NaN are zero, as PyTorch has them where every token is masked out."""

    def infer(self, query: Layout, key: Layout, value: Layout, *others: Layout) -> Layout:
        return replace(query, shape=(*query.shape[:-1], value.shape[-1]))

    def compute(self, *inputs: Array) -> Array:
        query, key, value = inputs[:3]
        products = query @ key.mT
        scores = evaluate(self.term, dict(zip(self.inputs, inputs, strict=True)), products.shape, products)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        return np.asarray((np.nan_to_num(weights) if self.zeroes_nan else weights) @ value)
