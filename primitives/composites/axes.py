"""Helpers for axis arguments and index expressions."""

from collections.abc import Sequence
from typing import TypeVar

from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.expr.expression import Expr, Operand, call, coordinates, select

T = TypeVar("T")


def axis_of(axis: int, shape: Sequence[int]) -> int:
    """`axis` as a non-negative number, checked against `shape`."""
    if not -len(shape) <= axis < len(shape):
        raise Error(f"axis {axis} is outside the shape {tuple(shape)}; name an axis that the input has")
    return axis % len(shape)


def axes_of(axes: Sequence[int] | None, shape: Sequence[int]) -> Shape:
    """Checks `axes` and makes them non-negative. None means all axes."""
    found = tuple(range(len(shape))) if axes is None else tuple(axis_of(axis, shape) for axis in axes)
    if len(set(found)) < len(found):
        raise Error(f"the axes {found} repeat; name each once")
    return found


def with_item(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """`items` with the one at `axis` replaced by any number of others."""
    return (*items[:axis], *new, *items[axis + 1 :])


def along(rank: int, axis: int, index: Expr) -> tuple[Expr, ...]:
    """The current coordinates, with `index` in place of the one on `axis`."""
    return with_item(coordinates(rank), axis, index)


def from_front(index: Expr, size: Operand) -> Expr:
    """Adds `size` to a negative index, so that it counts from the end."""
    return select(call("lt", index, 0), index + size, index)
