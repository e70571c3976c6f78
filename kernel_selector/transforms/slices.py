"""Joins the maps that each fill a slice of one tensor, as a concatenation's do, into one over all of it.

It then writes whole cache lines, where each slice might hold only a part of every line.
"""

from collections.abc import Sequence
from dataclasses import replace

from cldnn.kernel_selector.ir.elements import Position, moved
from cldnn.kernel_selector.ir.indexing import Axes, Axis, axes_over, index_of
from cldnn.kernel_selector.ir.problems import Map, Problem, Store, is_integer
from cldnn.kernel_selector.memo import memoised
from cldnn.primitives.expr.expression import Expr, call, select

_MOST_SLICES = 8
"""Every position computes the values of them all."""


@memoised
def over_whole_tensor(problems: tuple[Problem, ...]) -> Map | None:
    """None unless they fill the tensor in order, along one axis."""
    if not 1 < len(problems) <= _MOST_SLICES or any(type(x) is not Map or x.stores[1:] for x in problems):
        return None
    stores = [problem.stores[0] for problem in problems]
    if len({(store.target.tensor, store.target.stored, is_integer(store.value)) for store in stores}) > 1:
        return None
    if stores[0].target.tensor.quantization:
        return None  # Only a plain copy rounds its ties as ONNX does.
    axes = axes_over(stores[0].target.tensor.shape)
    for axis in axes:
        if slices := _slices_along(axis, axes, problems):
            value = slices.pop()[1]
            for end, earlier in reversed(slices):
                value = select(call("lt", Position(index_of(axis)), end), earlier, value)
            whole = Map(axes, (Store(replace(stores[0].target, indices=tuple(map(index_of, axes))), value),))
            return None if whole.overflows else whole
    return None


def _slices_along(axis: Axis, axes: Axes, problems: Sequence[Problem]) -> list[tuple[int, Expr]]:
    """Where each ends, and its value at a position of the whole tensor. Empty if they are no such slices."""
    slices, start = [], 0
    for problem in problems:
        own = next((x for x in problem.kept if x.name == axis.name), Axis(axis.name, 1))
        [store], indices = problem.stores, tuple(own + start if x == axis else index_of(x) for x in axes)
        if store.target.indices != indices or not set(problem.kept) <= {own, *axes}:
            return []
        slices.append((start + own.size, moved(store.value, {own: axis - start})))
        start += own.size
    return slices if start == axis.size else []
