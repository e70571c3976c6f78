"""Winograd's transform of a 3x3 convolution, or of either of its gradients, which saves multiplications.

Along one axis, a tile of `size` outputs and 3 taps reads `size + 2` inputs. Treated as polynomials and
evaluated at that many points, they need one product for each point, instead of `3 * size` in all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, reduce
from operator import add
from typing import NamedTuple, TypeVar

import numpy as np

from cldnn.kernel_selector.ir.elements import Element, Tensor, moved
from cldnn.kernel_selector.ir.indexing import Axes, Axis, IndexLike, ceil_div
from cldnn.kernel_selector.ir.problems import Contraction, Fold, Folded, Map, Store
from cldnn.primitives.core.dtypes import FLOATS, Array, DType
from cldnn.primitives.expr.expression import Expr

T = TypeVar("T")

TAPS = 3
POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
"""The interpolation points for each tile size, beside infinity. These are more accurate than integers."""


class SlidingAxes(NamedTuple):
    """One spatial dimension of a convolution: the loop over output positions, and the loop over taps."""

    position: Axis
    tap: Axis
    is_flipped: bool


@lru_cache(maxsize=64)
def slides_of(problem: Contraction) -> tuple[SlidingAxes, ...]:
    """The two spatial dimensions of a 3x3 convolution with stride 1. It is empty for any other problem."""
    a, b, slides = problem.a, problem.b, []
    if any(x.tensor.dtype not in FLOATS for x in (a, b)):
        return ()
    for index in (index for index in a.indices if len(index.terms) == 2):
        for (position, step), (tap, direction) in (index.terms, index.terms[::-1]):
            is_forward = position in problem.rows and tap in problem.folded
            is_for_weights = tap in problem.rows and position in problem.folded and b.ends_with(position)
            if tap.size == TAPS and (step, direction) in ((1, 1), (1, -1)) and (is_forward or is_for_weights):
                slides.append(SlidingAxes(position, tap, direction < 0))
                break
    axes = [axis for slide in slides for axis in slide[:2]]
    is_alone = all(sum(bool(index.coefficient(axis)) for index in a.indices) == 1 for axis in axes)
    ends = all(
        s.target.ends_with(x.position) for s in problem.stores for x in slides if x.position in problem.kept
    )
    is_alike = len({slide.tap in problem.folded for slide in slides}) == 1
    return tuple(slides) if len(slides) == 2 and is_alone and ends and is_alike else ()


@dataclass(frozen=True)
class WinogradTransform:
    """A convolution as input transforms, a batched `product`, and an output transform.

    The transforms are built lazily, because a cost estimate needs only the product.
    """

    problem: Contraction
    size: int
    gap: int = 0
    """Padding after each point's matrix, which keeps a tile's points out of the same cache set."""

    @property
    def is_for_weights(self) -> bool:
        """Whether this is the gradient of the weights, whose outputs are the taps."""
        return slides_of(self.problem)[0].tap in self.problem.kept

    @cached_property
    def product(self) -> Contraction:
        problem, (y, x) = self.problem, self._points
        rows, depth = self._tiled(problem.rows), self._tiled(problem.depth)
        a_axes = (*depth, *rows) if self.is_for_weights else (*rows, *depth)

        def dense(name: str, axes: Axes, constant: bool = False) -> Element:
            axes = (y, x, *problem.batch, *axes)
            tensor = Tensor.dense(name, DType.f32, tuple(axis.size for axis in axes), constant)
            return (tensor if constant else tensor.with_gaps(2, self.gap))[axes]

        a, b = (
            dense("a_points", a_axes),
            dense("b_points", (*depth, problem.column), problem.b.tensor.constant),
        )
        kept = (y, x, *problem.batch, *rows, problem.column)
        store = Store(dense("out_points", (*rows, problem.column)), Folded())
        return Contraction(kept, (store,), depth, (Fold("add", a * b),))

    @cached_property
    def transforms(self) -> tuple[Map, Map, Map]:
        """The transforms of `a` and of `b`, and the output transform with the epilogue."""
        of_cells, of_taps, of_positions = _matrices(self.size)
        of_b, of_output = (of_positions, of_taps) if self.is_for_weights else (of_taps, of_positions)
        cells = self._grid(len(of_cells), along_taps=False)
        a = self._forwards(self.problem.a, cells, of_cells, self.product.a)
        b = self._forwards(
            self.problem.b, self._grid(of_b.shape[1], not self.is_for_weights), of_b, self.product.b
        )

        points = self.product.stores[0].target
        totals = _sandwich(of_output.T, [[points.at(point) for point in row] for row in self._point_grid])
        places = self._grid(of_output.shape[1], self.is_for_weights)
        stores = (
            Store(store.target.at(place), moved(store.value, place).substitute(Folded(), total))
            for place, total in zip(_flat(places), _flat(totals), strict=True)
            for store in self.problem.stores
        )
        return a, b, Map(self._loop_axes(points), tuple(stores))

    def into(self, packing: Map) -> Map:
        """Fuses the transform of `b` with a `packing` of its result."""
        [copy] = packing.stores
        assert isinstance(copy.value, Element)
        pairs = zip(self.product.b.indices, copy.value.indices, strict=True)
        places = {own.terms[0][0]: index for own, index in pairs if own.terms}
        stores = (
            Store(copy.target.at(point), moved(store.value, places))
            for point, store in zip(_flat(self._point_grid), self.transforms[1].stores, strict=True)
        )
        return Map(self._loop_axes(copy.target), tuple(stores))

    def _forwards(
        self, source: Element, places: list[list[dict[Axis, IndexLike]]], matrix: Array, target: Element
    ) -> Map:
        values = _sandwich(matrix, [[source.at(place) for place in row] for row in places])
        pairs = zip(_flat(self._point_grid), _flat(values), strict=True)
        return Map(self._loop_axes(target), tuple(Store(target.at(point), value) for point, value in pairs))

    def _grid(self, count: int, along_taps: bool) -> list[list[dict[Axis, IndexLike]]]:
        """The places in a tile, counted by taps at its first position, or by positions at the first tap."""

        def place(slide: SlidingAxes, offset: int) -> dict[Axis, IndexLike]:
            tap, shift = (offset, 0) if along_taps else (0, offset)
            start = self._tile_axis(slide.position) * self.size
            return {slide.position: start + shift, slide.tap: TAPS - 1 - tap if slide.is_flipped else tap}

        first, second = slides_of(self.problem)
        return [[place(first, i) | place(second, j) for j in range(count)] for i in range(count)]

    @property
    def _points(self) -> Axes:
        return Axis("point_y", self.size + 2), Axis("point_x", self.size + 2)

    @property
    def _point_grid(self) -> list[list[dict[Axis, IndexLike]]]:
        y, x = self._points
        return [[{y: i, x: j} for j in range(x.size)] for i in range(y.size)]

    def _loop_axes(self, transformed: Element) -> Axes:
        return transformed.address.slowest_first(transformed.axes.difference(self._points))

    def _tiled(self, axes: Axes) -> Axes:
        slides = slides_of(self.problem)
        tiles = {slide.position: self._tile_axis(slide.position) for slide in slides}
        return tuple(tiles.get(axis, axis) for axis in axes if all(axis != slide.tap for slide in slides))

    def _tile_axis(self, position: Axis) -> Axis:
        return replace(position, size=ceil_div(position.size, self.size))


@cache
def _matrices(size: int) -> tuple[Array, Array, Array]:
    """The transform matrices for a tile's inputs, taps and outputs: B transposed, G and A."""

    def evaluating(count: int) -> Array:
        return np.vstack([np.vander(POINTS[size], count, increasing=True), np.eye(count)[-1]])

    of_cells = np.linalg.inv(evaluating(size + 2)).T
    # A factor of one in each row saves a multiplication. The taps, often constants, take the scale instead.
    of_cells[np.abs(of_cells) < 1e-9] = 0
    scales = np.array([[row[np.flatnonzero(row)[-1]]] for row in of_cells])
    return np.round(of_cells / scales, 12), np.round(evaluating(TAPS) * scales, 12), evaluating(size)


def _sandwich(matrix: Array, values: Sequence[Sequence[Expr]]) -> list[list[Expr]]:
    """`matrix @ values @ matrix.T`."""

    def combined(factors: Array, terms: Sequence[Expr]) -> Expr:
        pairs = sorted(zip(factors.tolist(), terms, strict=True), key=lambda pair: pair[0] != 1)
        return reduce(
            add, (term if factor == 1 else term * float(factor) for factor, term in pairs if factor)
        )

    halfway = [[combined(factors, row) for row in values] for factors in matrix]
    return [[combined(factors, column) for column in halfway] for factors in matrix]


def _flat(rows: Sequence[Sequence[T]]) -> list[T]:
    return [item for row in rows for item in row]
