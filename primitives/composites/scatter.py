"""Scatter: writes or combines updates at indices."""

from dataclasses import dataclass
from enum import auto
from typing import cast

from cldnn.primitives.composites.axes import along, axis_of, from_front
from cldnn.primitives.composites.gathering import Indexing
from cldnn.primitives.composites.reducing import total_dtype
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.enums import Choice
from cldnn.primitives.core.formulas import Combine
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.scattering import scattered
from cldnn.primitives.core.sizes import same, same_shape
from cldnn.primitives.expr.expression import Coordinate, Expr, Read, at, call, number, select, to_integer


class ScatterMode(Choice):
    overwrite = auto()
    add = auto()
    mul = auto()
    max = auto()
    min = auto()
    mean = auto()


@dataclass(frozen=True)
class Scatter(Indexing):
    """The input, with each update put at its index along `axis`, or combined with the value there.

    The indices have the shape of the updates, or a size of 1 where they hold for a whole axis.
    Of two that overwrite one value, the later wins. One that is out of range changes nothing.
    """

    values: NodeId
    axis: int = 0
    mode: ScatterMode | str = ScatterMode.overwrite

    input_fields = ("input", "indices", "values")

    def normalise(self) -> None:
        self._choose("mode", ScatterMode)

    def build(self, g: Builder) -> NodeId:
        input, indices, updates = (g[id] for id in self.dependencies)
        axis, rank = axis_of(self.indexed_axis, input.shape), input.rank
        self.require_alongside(input, updates, axis)
        sizes = enumerate(zip(indices.shape, updates.shape, input.shape, strict=False))
        shared = [each for each, (own, given, all) in sizes if each != axis and own == 1 and same(given, all)]
        self.require(
            updates.dtype == input.dtype
            and same_shape(
                indices.shape, (1 if each in shared else n for each, n in enumerate(updates.shape))
            ),
            f"the values are {updates}; give them the input's dtype and the indices' shape, {indices.shape}",
        )
        self.require(
            input.dtype != DType.u64 or self.mode not in ("max", "min"), "it cannot compare u64; cast to i64"
        )
        cell = along(rank, axis, from_front(to_integer(Read(self.indices)), input.shape[axis]))
        cells = tuple(1 if each in shared else size for each, size in enumerate(input.shape))

        def of_indices(combine: Combine, term: Expr, dtype: DType) -> Expr:
            """It follows from the indices alone, so constant ones leave nothing to search."""
            found = scattered(g, combine, term, indices.shape, cell, cells, dtype)
            return found if type(found) is Read else Read(g.compute(found, cells, dtype, keeps_dtype=True))

        old = Read(self.input)
        if self.mode == ScatterMode.overwrite:
            last = of_indices("max", Coordinate(axis), DType.i32)
            merged = select(call("lt", last, 0), old, at(self.values, along(rank, axis, last)))
        else:
            combine = cast(Combine, "add" if self.mode == ScatterMode.mean else str(self.mode))
            arguments = Read(self.values), updates.shape, cell, input.shape, total_dtype(input.dtype)
            merged = call(combine, old, scattered(g, combine, *arguments))
        if self.mode == ScatterMode.mean:
            merged /= of_indices("add", number(1.0), DType.f32) + 1
        return g.compute(merged, input.shape, input.dtype)
