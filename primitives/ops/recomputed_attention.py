"""Attention for training, in memory that is linear in the length, after FlashAttention.

A first pass keeps two statistics of each query's scores. From those, the output and each gradient compute
the weights again. Each is a node of its own, so no two work items add to one sum.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np

from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.formulas import OverExpression
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import Gradients, NodeId
from cldnn.primitives.expr.derivatives import chain, differentiate
from cldnn.primitives.expr.evaluation import evaluate
from cldnn.primitives.expr.expression import (
    RESULT,
    Expr,
    Read,
    at,
    call,
    coordinates,
    nodes_read,
    renaming,
    select,
)
from cldnn.primitives.ops.eltwise import broadcast

PRODUCT, WEIGHT_GRADIENT, SCORE = Read("<product>"), Read("<weight gradient>"), Read("<score>")
"""What a coefficient is made from: `query @ key.T`, `grad @ value.T`, and the term."""


Part: TypeAlias = Literal["statistics", "output", "query", "key", "value"]
"""The statistics are `(..., 2, queries)`: the highest score, and what makes the weights sum to one."""


class Operands(NamedTuple):
    query: NodeId
    key: NodeId
    value: NodeId
    statistics: NodeId = ""
    grad: NodeId = ""
    """That of the output."""
    means: NodeId = ""
    """`sum(grad * output)` for each query, which is the mean of its weights' gradients."""


_OPERAND_COUNTS = {"statistics": 3, "output": 4}


@dataclass(frozen=True)
class RecomputedAttention(OverExpression):
    """One `part` of `(softmax(term) * dropout) @ value`, or the gradient of the operand that it names.

    The term is as in `FusedAttention`. The inputs are the `Operands` that it needs, and then any others.
    """

    part: Part
    dropout: Expr
    """The factor of each weight."""
    zeroes_nan: bool = False
    zeroes_masked: bool = False
    dtype: DType | None = None

    @property
    def takes_epilogue(self) -> bool:  # type: ignore[override]
        return self.part != "statistics"

    @property
    def fixes_dtype(self) -> bool:
        return self.part == "statistics"

    @property
    def operands(self) -> Operands:
        return Operands(*self.inputs[: _OPERAND_COUNTS.get(self.part, len(Operands._fields))])

    @property
    def sums_over_queries(self) -> bool:
        return self.part in ("key", "value")

    @property
    def summed(self) -> NodeId:
        """The operand whose rows it adds up, each times a coefficient."""
        own = self.operands
        return {"query": own.key, "key": own.query, "value": own.grad}.get(self.part, own.value)

    def reading(self, renamed: Mapping[NodeId, NodeId]) -> Self:
        return replace(super().reading(renamed), dropout=renaming(self.dropout, renamed))

    def coefficient(self, rank: int) -> Expr:
        """At each position of the scores, which have so many axes."""
        own = self.operands
        *batch, query, _ = coordinates(rank)
        highest, factor = (at(own.statistics, (*batch, row, query)) for row in range(2))
        weight = select(factor, call("exp", SCORE - highest) * factor, 0)
        if self.part in ("output", "value"):
            return weight * self.dropout
        of_score = chain(WEIGHT_GRADIENT * self.dropout - at(own.means, (*batch, query)), weight)
        return differentiate(self.term.substitute(RESULT, PRODUCT), of_score, of=PRODUCT)[PRODUCT]

    def infer(self, *inputs: Layout) -> Layout:
        shapes = {id: input.shape for id, input in zip(self.inputs, inputs, strict=True)}
        query, key, value = (input.shape for input in inputs[:3])
        batch = broadcast(query[:-2], key[:-2], value[:-2])
        if self.part == "statistics":
            return replace(inputs[0], dtype=DType.f32, shape=(*batch, 2, query[-2]))
        rows = (key if self.sums_over_queries else query)[-2]
        return replace(
            inputs[0], dtype=self.dtype or inputs[0].dtype, shape=(*batch, rows, shapes[self.summed][-1])
        )

    def compute(self, *inputs: Array) -> Array:
        own, values = self.operands, dict(zip(self.inputs, inputs, strict=True))
        products = values[own.query] @ values[own.key].mT
        shape = np.broadcast_shapes(products.shape, (*values[own.value].shape[:-2], 1, 1))
        scores = evaluate(self.term, values, shape, products)
        if self.part == "statistics":
            return self._statistics(scores)
        values |= {PRODUCT.node: products, SCORE.node: scores}
        if own.grad:
            values[WEIGHT_GRADIENT.node] = values[own.grad] @ values[own.value].mT
        coefficients = evaluate(self.coefficient(len(shape)), values, shape)
        return np.asarray((coefficients.mT if self.sums_over_queries else coefficients) @ values[self.summed])

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        """Of the output. It includes what flows through the statistics, so those get none."""
        own = self.operands
        means = g.fold("add", Read(grad) * Read(self.id), g[grad].shape, [-1])
        inputs = (*own._replace(grad=grad, means=means), *nodes_read(self.term, self.dropout))
        for part, id in {"query": own.query, "key": own.key, "value": own.value}.items():
            whole = g.add(RecomputedAttention, inputs, self.term, part, self.dropout, dtype=g[id].dtype)
            yield from g.gather_gradients({Read(id): Read(whole)}, g[whole].shape)

    def _statistics(self, scores: Array) -> Array:
        highest = np.fmax.reduce(scores, -1, initial=-np.inf)
        highest = np.where(highest == -np.inf, 0, highest)
        total = np.exp(scores - highest[..., None]).sum(-1)
        gives_zeros = ~(total > 0) if self.zeroes_nan else self.zeroes_masked & (total == 0)
        return np.stack([highest, np.where(gives_zeros, 0, 1 / total)], -2)
