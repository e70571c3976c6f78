"""The segmented reduction that a large scatter expands into. It is internal."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.formulas import FOLDS, Combine, Folding, identity
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.evaluation import evaluate
from cldnn.primitives.expr.expression import Coordinate, Expr, at, call, row_major, select, unravelled

if TYPE_CHECKING:
    from cldnn.primitives.core.builder import Builder


@dataclass(frozen=True)
class SegmentReduce(Folding):
    """Folds `term`, at each position of `space`, into the cell that the key of that position names.

    Output axis `i` is the space's `axes[i]`. Those with None are the cells, which keys count in row-major
    order. There is a key for each position of the space's other axes. The last two inputs are the vector of
    keys and its `Segments`.
    """

    space: Shape
    axes: tuple[int | None, ...]
    shape: Shape
    combine: Combine
    dtype: DType = DType.f32

    is_costly = True

    @property
    def keyed_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.space)) if axis not in self.axes)

    @property
    def cell_axes(self) -> tuple[int, ...]:
        return tuple(place for place, axis in enumerate(self.axes) if axis is None)

    @property
    def cells(self) -> Shape:
        return tuple(self.shape[place] for place in self.cell_axes)

    def compute(self, *inputs: Array) -> Array:
        terms = evaluate(self.term, dict(zip(self.inputs, inputs, strict=True)), self.space)
        keys, carried = inputs[-2], [axis for axis in self.axes if axis is not None]
        rows = terms.transpose(*self.keyed_axes, *carried).reshape(len(keys), -1)
        first = identity(self.combine, self.dtype if rows.dtype.kind == "i" else DType.f32)
        totals = np.full((math.prod(self.cells) + 1, rows.shape[1]), first, rows.dtype)
        FOLDS[self.combine].at(totals, keys, rows)
        by_cell = totals[:-1].reshape((*self.cells, *(self.space[axis] for axis in carried)))
        return np.moveaxis(by_cell, range(len(self.cells)), self.cell_axes)

    def spread(self, id: NodeId) -> Expr:
        digits = iter(unravelled(self._key, self.cells))
        return at(id, [next(digits) if axis is None else Coordinate(axis) for axis in self.axes])

    def folded_alike(self, g: "Builder", combine: Combine, term: Expr) -> NodeId:
        inputs = (*g.inputs_of(term), *self.inputs[-2:])
        return g.add(SegmentReduce, inputs, term, self.space, self.axes, self.shape, combine)

    def counted(self, share: Expr) -> Expr:
        return select(call("lt", self._key, math.prod(self.cells)), share, 0)

    @property
    def _key(self) -> Expr:
        position = {axis: self.space[axis] for axis in self.keyed_axes}
        return at(self.inputs[-2], [row_major([*map(Coordinate, position)], [*position.values()])])
