"""Gathers. A negative index counts from the end, and one that is out of range reads as zero."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from cldnn.primitives.composites.axes import along, axis_of, from_front, with_item
from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.core.arguments import count, integer
from cldnn.primitives.core.arrays import Interval, check_indices
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import blaming
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sources import Data
from cldnn.primitives.expr.expression import Coordinate, Read, at, call, coordinates, number, to_integer


@dataclass(frozen=True)
class Indexing(Composite):
    """The base of primitives that take indices along one axis of their input."""

    input: NodeId
    indices: NodeId

    input_fields: ClassVar[tuple[str, ...]] = ("input", "indices")

    @property
    def indexed_axis(self) -> int:
        return integer(vars(self)["axis"], "axis")

    def index_ranges(self, input: Layout, *others: Layout) -> Mapping[NodeId, Interval]:
        size = input.shape[self.indexed_axis]
        return {self.indices: Interval(-size, size)}

    def require_alongside(self, input: Layout, indices: Layout, axis: int) -> None:
        pairs = zip(with_item(indices.shape, axis), with_item(input.shape, axis), strict=False)
        self.require(
            indices.rank == input.rank and all(ours <= theirs for ours, theirs in pairs),
            f"the indices have shape {indices.shape}; "
            f"give them the rank of the input {input.shape}, and no greater size on any axis but {axis}",
        )


@dataclass(frozen=True)
class Gather(Indexing):
    """`numpy.take`: the indices' axes replace one axis of the input."""

    axis: int = 0

    def build(self, g: Builder) -> NodeId:
        input, indices = g[self.input], g[self.indices]
        axis = axis_of(self.indexed_axis, input.shape)
        shape = with_item(input.shape, axis, *indices.shape)
        position, end = coordinates(len(shape)), axis + indices.rank
        index = from_front(to_integer(at(self.indices, position[axis:end])), input.shape[axis])
        if (
            isinstance(known := g.primitives[self.indices], Data)
            and indices.size == 1
            and not indices.quantization
        ):
            # As a number, it makes this a plain slice.
            with blaming(self.indices):
                check_indices(known.values, self.index_ranges(input)[self.indices])
            position_or_back = int(known.values.item())
            index = number(position_or_back + input.shape[axis] * (position_or_back < 0))
        return g.compute(at(self.input, (*position[:axis], index, *position[end:])), shape, input.dtype)


@dataclass(frozen=True)
class GatherElements(Indexing):
    """`numpy.take_along_axis`: the output has the shape of the indices."""

    axis: int = 0

    def build(self, g: Builder) -> NodeId:
        input, indices = g[self.input], g[self.indices]
        axis = axis_of(self.indexed_axis, input.shape)
        self.require_alongside(input, indices, axis)
        index = from_front(to_integer(Read(self.indices)), input.shape[axis])
        return g.compute(at(self.input, along(input.rank, axis, index)), indices.shape, input.dtype)


@dataclass(frozen=True)
class OneHot(Composite):
    """Adds an axis of `depth` values: 1 at the index, and 0 elsewhere."""

    indices: NodeId
    depth: int
    axis: int = -1
    dtype: DType | str = DType.f32

    input_fields = ("indices",)

    def normalise(self) -> None:
        self._coerce("depth", count)
        self._coerce("axis", integer)
        self._choose("dtype", DType)

    def build(self, g: Builder) -> NodeId:
        shape = list(g[self.indices].shape)
        axis = axis_of(self.axis, (*shape, self.depth))
        shape.insert(axis, self.depth)
        index = to_integer(at(self.indices, with_item(coordinates(len(shape)), axis)))
        return g.compute(
            call("eq", from_front(index, self.depth), Coordinate(axis)), shape, DType(self.dtype)
        )
