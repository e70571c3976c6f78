"""The places of the largest or smallest values along an axis."""

import math
from dataclasses import dataclass
from functools import partial

from cldnn.primitives.arguments import flag, integer
from cldnn.primitives.builder import Builder
from cldnn.primitives.composite import Composite
from cldnn.primitives.composites.axes import along, axis_of, with_item
from cldnn.primitives.composites.reducing import total_dtype
from cldnn.primitives.dtypes import WIDE_INTEGERS, DType
from cldnn.primitives.expression import Coordinate, Expr, Read, at, call, select
from cldnn.primitives.formulas import Combine
from cldnn.primitives.primitive import NodeId

_LEAST_HEAT = 64


@dataclass(frozen=True)
class TopK(Composite):
    """The i64 indices of the `k` largest or smallest values, best first. `GatherElements` gives the values.

    Of equal values the earlier comes first, and NaN counts as the largest.
    """

    input: NodeId
    k: int = 1
    axis: int = -1
    largest: bool = True

    def normalise(self) -> None:
        self._coerce("k", partial(integer, least=1))
        self._coerce("axis", integer)
        self._coerce("largest", flag)

    def build(self, g: Builder) -> NodeId:
        input = g[self.input]
        axis = axis_of(self.axis, input.shape)
        self.require(
            self.k <= input.shape[axis], f"k is {self.k}; axis {axis} of {input.shape} has fewer values"
        )
        if self.k == 1 and self.largest:
            return first_extreme(g, self.input, axis, "max")
        # Ranking by comparing all pairs is quadratic, so a long axis runs in heats, and their winners go on.
        values, origins = self.input, None
        while True:
            places = self._winners(g, values, axis)
            shape, won = g[places].shape, along(input.rank, axis, Read(places))
            origins = g.compute(at(origins, won) if origins else Read(places), shape, DType.i64)
            if shape[axis] == self.k:
                return origins
            values = g.compute(
                at(values, won, self._worst(input.dtype)), shape, total_dtype(input.dtype), True
            )

    def _winners(self, g: Builder, values: NodeId, axis: int) -> NodeId:
        """The positions of each heat's `k` best, one heat after another."""
        shape, rank = g[values].shape, g[values].rank
        size = min(shape[axis], max(_LEAST_HEAT, 4 * self.k))
        heats, here, other = -(-shape[axis] // size), Coordinate(axis), Coordinate(rank)

        def value(index: Expr) -> Expr:
            return at(values, along(rank, axis, index), self._worst(g[values].dtype))

        rival = here // size * size + other if heats > 1 else other
        ours, theirs = value(here), value(rival)
        low, high = (ours, theirs) if self.largest else (theirs, ours)
        loses = select(call("lt", rival, here), call("not", _above(low, high)), _above(high, low))
        ranks = g.fold("add", loses, (*with_item(shape, axis, heats * size), size), [rank], dtype=DType.i32)

        runner = here // self.k * size + other if heats > 1 else other
        placed = select(call("eq", at(ranks, along(rank, axis, runner)), here % self.k), runner, 0)
        return g.fold("add", placed, (*with_item(shape, axis, heats * self.k), size), [rank], dtype=DType.i32)

    def _worst(self, dtype: DType) -> float:
        """It fills the last heat, and loses even its ties, by coming last."""
        return -math.inf if self.largest else math.inf if dtype in WIDE_INTEGERS else math.nan


def first_extreme(g: Builder, input: NodeId, axis: int, combine: Combine) -> NodeId:
    """`numpy.argmax` or `argmin`, with the axis kept."""
    shape, x = g[input].shape, Read(input)
    best = Read(g.fold(combine, x, shape, [axis], True, total_dtype(g[input].dtype)))
    position = select(call("or", call("eq", x, best), call("ne", x, x)), Coordinate(axis), shape[axis] - 1)
    return g.fold("min", position, shape, [axis], True, DType.i64)


def _above(x: Expr, y: Expr) -> Expr:
    return call("or", call("gt", x, y), call("and", call("ne", x, x), call("eq", y, y)))
