"""Expands a scatter, which is also the gradient of a gather, into a reduction for each output cell.

Each cell gathers its own updates, so no two writes collide, and every run adds in the same order.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.formulas import Combine, identity
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.segment_reduce import SegmentReduce
from cldnn.primitives.core.sizes import names_in, substituted, typical
from cldnn.primitives.core.sorting import Segments
from cldnn.primitives.expr.expression import (
    Coordinate,
    Expr,
    Read,
    all_of,
    at,
    call,
    is_within,
    number,
    row_major,
    select,
    to_integer,
    unravelled,
)
from cldnn.primitives.expr.linear import linear_form

if TYPE_CHECKING:
    from cldnn.primitives.core.builder import Builder

_SEARCH_STEPS_PER_VALUE = 16
"""Up to so many for each cell and update, a search costs less than sorting the updates by cell."""
_LARGE_SIZE = 4096


class UpdateSearch(NamedTuple):
    """How each cell finds its updates. `space` has the cells' axes, and then those that are searched."""

    space: Shape
    positions: dict[int, Expr]
    """An update's coordinates."""
    hits: Expr


def scattered(
    g: "Builder",
    combine: Combine,
    term: Expr,
    space: Shape,
    indices: Sequence[Expr],
    shape: Shape,
    dtype: DType = DType.f32,
) -> Expr:
    """For each cell of `shape`, the reduction of `term` over the positions of `space` that index it."""
    search, dtype = inverted(g, indices, space, shape), g.widest(dtype, term)
    excess = math.prod(search.space) - _SEARCH_STEPS_PER_VALUE * (math.prod(shape) + math.prod(space))
    # A search takes quadratic time, and the same kernels may meet far larger sizes than the typical ones.
    if max(typical(excess), substituted(excess, dict.fromkeys(names_in([excess]), _LARGE_SIZE))) > 0:
        return _by_segments(g, combine, term, space, indices, shape, dtype)
    found = select(search.hits, moved(g, term, search.positions), identity(combine, dtype))
    searched = range(len(shape), len(search.space))
    return Read(g.fold(combine, found, search.space, searched, dtype=dtype)) if searched else found


def inverted(g: "Builder", indices: Sequence[Expr], space: Shape, shape: Shape) -> UpdateSearch:
    """Inverts `indices`. Each linear one is solved for its longest axis, and the other axes are searched."""
    new_space = list(shape)
    positions: dict[int, Expr] = {}
    conditions, searched = [], []

    def position(axis: int) -> Expr:
        if axis not in positions and space[axis] == 1:
            positions[axis] = number(0)
        elif axis not in positions:
            positions[axis] = Coordinate(len(new_space))
            new_space.append(space[axis])
        return positions[axis]

    for target, index in enumerate(indices):
        line = linear_form(index, Coordinate)
        steps = {v.axis: step for v, step in line.terms.items() if isinstance(v, Coordinate)} if line else {}
        solved = max(steps.keys() - positions.keys(), key=lambda axis: typical(space[axis]), default=None)
        if line is None or solved is None:
            searched.append((target, index))
            continue
        step = steps.pop(solved)
        rest = sum((position(axis) * factor for axis, factor in steps.items()), number(line.constant))
        distance = Coordinate(target) - rest
        positions[solved] = distance * step if abs(step) == 1 else distance // step
        if abs(step) != 1:
            conditions.append(call("eq", distance % step, 0))
        if steps or (step, line.constant, space[solved]) != (1, 0, new_space[target]):
            conditions.append(is_within(positions[solved], space[solved]))

    everywhere = {axis: position(axis) for axis in range(len(space))}
    conditions += (
        call("eq", to_integer(moved(g, index, everywhere)), Coordinate(to)) for to, index in searched
    )
    return UpdateSearch(tuple(new_space), everywhere, all_of(conditions))


def moved(g: "Builder", expr: Expr, positions: Mapping[int, Expr]) -> Expr:
    """The value that `expr` has where its coordinates are `positions`."""

    def move(leaf: Expr) -> Expr:
        if type(leaf) is Read:
            shape = g[leaf.node].shape
            axes = zip(leaf.axes(len(shape), len(positions)), shape, strict=True)
            return at(leaf.node, (positions[axis] if size != 1 else 0 for axis, size in axes))
        return positions[leaf.axis] if isinstance(leaf, Coordinate) else leaf

    return expr.map_leaves(move)


def _by_segments(
    g: "Builder",
    combine: Combine,
    term: Expr,
    space: Shape,
    indices: Sequence[Expr],
    shape: Shape,
    dtype: DType,
) -> Expr:
    """Sorts the updates by cell. An axis that passes through, such as an embedding's width, is not keyed."""
    uses = [_axes_used(g, index, len(space)) for index in indices]

    def carried(index: Expr, size: int) -> int | None:
        is_own = isinstance(index, Coordinate) and sum(index.axis in used for used in uses) == 1
        return index.axis if isinstance(index, Coordinate) and is_own and space[index.axis] == size else None

    axes = tuple(map(carried, indices, shape))
    cell = [to_integer(index) for index, axis in zip(indices, axes, strict=True) if axis is None]
    cells = [size for size, axis in zip(shape, axes, strict=True) if axis is None]
    key = select(all_of(map(is_within, cell, cells)), row_major(cell, cells), math.prod(cells))
    keyed = [1 if axis in axes else size for axis, size in enumerate(space)]
    keys = g.compute(_flattened(g, key, keyed), [math.prod(keyed)], DType.i32)
    inputs = (*g.inputs_of(term), keys, g.add(Segments, keys, math.prod(cells)))
    return Read(g.add(SegmentReduce, inputs, term, space, axes, shape, combine, dtype))


def _flattened(g: "Builder", expr: Expr, shape: Sequence[int]) -> Expr:
    """`expr` along one axis that runs through `shape` in row-major order."""
    return moved(g, expr, dict(enumerate(unravelled(Coordinate(0), shape))))


def _axes_used(g: "Builder", expr: Expr, rank: int) -> set[int]:
    explicit = moved(g, expr, {axis: Coordinate(axis) for axis in range(rank)})
    return {leaf.axis for leaf in explicit.leaves() if isinstance(leaf, Coordinate)}
