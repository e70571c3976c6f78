"""The adjoint of reading at indices. Each cell gathers what was read from it, so no two writes collide."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from cldnn.primitives.expression import (
    At,
    Coordinate,
    Expr,
    Read,
    all_of,
    at,
    call,
    is_within,
    number,
    select,
)
from cldnn.primitives.layout import Layout, Shape
from cldnn.primitives.linear import linear_form


class Layouts(Protocol):
    def __getitem__(self, id: str, /) -> Layout: ...


class Gathering(NamedTuple):
    """`term` is to be summed over the axes of `space` that follow those of the node that was read."""

    term: Expr
    space: Shape


def scattered(read: At, term: Expr, space: Shape, layouts: Layouts) -> Gathering:
    """Sends `term`, at each position of `space`, to the cell that `read` names there.

    A linear index is solved for its longest axis. The axes that remain are searched.
    """
    new_space = list(layouts[read.node].shape)
    positions: dict[int, Expr] = {}
    conditions, searched = [], []

    def position(axis: int) -> Expr:
        if axis not in positions:
            positions[axis] = Coordinate(len(new_space))
            new_space.append(space[axis])
        return positions[axis]

    for target, index in enumerate(read.indices):
        line = linear_form(index, Coordinate)
        steps = {v.axis: step for v, step in line.terms.items() if isinstance(v, Coordinate)} if line else {}
        solved = max(steps.keys() - positions.keys(), key=space.__getitem__, default=None)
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
    conditions += (call("eq", _moved(index, everywhere, layouts), Coordinate(to)) for to, index in searched)
    return Gathering(select(all_of(conditions), _moved(term, everywhere, layouts), 0), tuple(new_space))


def _moved(expr: Expr, positions: Mapping[int, Expr], layouts: Layouts) -> Expr:
    """The value that `expr` has where its coordinates are `positions`."""

    def move(leaf: Expr) -> Expr:
        if type(leaf) is Read:
            shape = layouts[leaf.node].shape
            axes = zip(leaf.axes(len(shape), len(positions)), shape, strict=True)
            return at(leaf.node, (positions[axis] if size > 1 else 0 for axis, size in axes))
        return positions[leaf.axis] if isinstance(leaf, Coordinate) else leaf

    return expr.map_leaves(move)
