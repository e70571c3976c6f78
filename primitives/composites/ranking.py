"""Top-k and argmax: the indices of the largest or smallest values along an axis."""

from dataclasses import dataclass

from cldnn.primitives.composites.axes import axis_of, with_item
from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.composites.reducing import total_dtype
from cldnn.primitives.core.arguments import count, flag, integer
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.formulas import Combine
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sorting import Argsort
from cldnn.primitives.expr import unsigned
from cldnn.primitives.expr.expression import Coordinate, Read, at, call, select
from cldnn.primitives.ops.bit_cast import BitCast
from cldnn.primitives.ops.movement import Permute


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
        self._coerce("k", count)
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
        last = (*with_item(range(input.rank), axis), axis)
        rows = self.input if axis == input.rank - 1 else g.add(Permute, self.input, last)
        order = g.add(Argsort, sortable(g, rows), self.k, self.largest)
        return g.compute(at(order, map(Coordinate, last)), with_item(input.shape, axis, self.k), DType.i64)


def sortable(g: Builder, input: NodeId) -> NodeId:
    """Values in the same order, of a dtype that `Argsort` takes."""
    shape, dtype, x = g[input].shape, g[input].dtype, Read(input)
    if dtype == DType.f64:
        bits, (_, highest) = Read(g.add(BitCast, input, DType.i64)), DType.i64.limits
        key = select(call("lt", bits, 0), -call("bit_and", bits, highest), bits)
        return g.compute(select(call("ne", x, x), highest, key), shape, DType.i64)
    if dtype in (DType.u32, DType.u64, DType.i4):
        return g.compute(unsigned.flipped(x) if dtype == DType.u64 else x, shape, DType.i64)
    return input


def first_extreme(g: Builder, input: NodeId, axis: int, combine: Combine) -> NodeId:
    """`numpy.argmax` or `argmin`, with the axis kept."""
    shape, x = g[input].shape, Read(input)
    best = Read(g.fold(combine, x, shape, [axis], True, total_dtype(g[input].dtype)))
    position = select(call("or", call("eq", x, best), call("ne", x, x)), Coordinate(axis), shape[axis] - 1)
    return g.fold("min", position, shape, [axis], True, DType.i64)
