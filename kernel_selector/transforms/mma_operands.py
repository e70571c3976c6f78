"""Puts a contraction's operands in MMA layout: aligned 16-byte chunks, for `cp.async` and `ldmatrix`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from cldnn.kernel_selector.device import ACCESS_BYTES
from cldnn.kernel_selector.ir.elements import Element, Tensor
from cldnn.kernel_selector.ir.indexing import Axes, Axis, axes_over, ceil_div, extent
from cldnn.kernel_selector.ir.problems import Contraction, Map, Store
from cldnn.kernel_selector.transforms import rewrites
from cldnn.primitives.core.dtypes import NARROW_FLOATS, DType
from cldnn.primitives.core.sizes import always_at_most, typical
from cldnn.primitives.expr.expression import call

_TRANSPOSING = 1.5
"""A copy that transposes is as bad as one whose padding makes so many times the products."""


class MmaOperands(NamedTuple):
    """A contraction whose operands are in MMA layout, and the copies that put them there."""

    copies: tuple[Map, ...]
    problem: Contraction
    a_along_k: bool
    b_along_k: bool
    """If False, the chunks run along m or n, which only 16-bit floats allow."""


def has_mma_layout(element: Element, axes: Axes, dtype: DType) -> bool:
    """Whether `element` has this dtype, and lies in aligned 16-byte chunks along `axes`."""
    return (
        element.tensor.dtype == dtype
        and not element.tensor.needs_decoding
        and (element.stored or element.tensor.quantization is None)
        and element.is_aligned_vector(axes, _count(dtype))
        and extent(axes) % _count(dtype) == 0
    )


@lru_cache(maxsize=64)
def in_mma_layout(problem: Contraction, a_type: DType, b_type: DType) -> MmaOperands | None:
    """Copies each operand that is not in MMA layout yet. It gives None if no copy of `a` can be."""
    copies: tuple[Map, ...] = ()
    if _direction_of_a(problem, a_type) is None:
        usable = [
            pair for pair in _copies_of_a(problem, a_type) if _direction_of_a(pair[1], a_type) is not None
        ]
        if not usable:
            return None
        source = problem.a.address

        def waste(pair: tuple[Map, Contraction]) -> tuple[bool, float, int]:
            _, rewritten = pair
            fastest = rewritten.a.address.slowest_first(rewritten.a.axes)[-1]
            stride = abs(typical(source.coefficient(fastest)))
            products = typical(extent((*rewritten.kept, *rewritten.folded)))
            return _moves_b_too(problem, rewritten, b_type), products * _TRANSPOSING ** (stride > 1), stride

        copy, problem = min(usable, key=waste)
        copies = (copy,)

    a_along_k, b, column = bool(_direction_of_a(problem, a_type)), problem.b, problem.column
    if not b.tensor.constant:
        if has_mma_layout(b, problem.depth, b_type):
            return MmaOperands(copies, problem, a_along_k, True)
        if b_type in NARROW_FLOATS and has_mma_layout(b, (column,), b_type):
            return MmaOperands(copies, problem, a_along_k, False)
    if b_along_k := extent(problem.depth) % _count(b_type) == 0:
        copy, b = rewrites.packed("packed", b, (*problem.batch, column, *problem.depth), b_type)
    else:
        padded = _longer(column, _count(b_type))
        copy, b = rewrites.packed(
            "packed", b.at({column: padded}), (*problem.batch, *problem.depth, padded), b_type
        )
        b = b.at({padded: column})
    if b_type == DType.f32 and b.tensor.constant:
        [store] = copy.stores
        copy = Map(copy.kept, (Store(store.target, call("round_to_tf32", store.value)),))
    return MmaOperands((*copies, copy), problem.with_factors(problem.a, b), a_along_k, b_along_k)


def _direction_of_a(problem: Contraction, dtype: DType) -> bool | None:
    """True if the chunks of `a` run along k, False if along m, and None if it is not in MMA layout."""
    if has_mma_layout(problem.a, problem.depth, dtype):
        return True
    return False if dtype in NARROW_FLOATS and has_mma_layout(problem.a, problem.rows, dtype) else None


def _moves_b_too(problem: Contraction, rewritten: Contraction, dtype: DType) -> bool:
    """Whether the rewrite spoils the access order of a `b` that could have been read in place."""
    b = problem.b
    if b.tensor.constant or not has_mma_layout(b, (problem.column,), dtype):
        return False
    return [axis.name for axis in rewritten.depth] != [
        axis.name for axis in b.address.slowest_first(problem.folded)
    ]


def _copies_of_a(problem: Contraction, dtype: DType) -> Iterator[tuple[Map, Contraction]]:
    """The possible copies, one for each innermost axis. A short one, like RGB, shares chunks with taps."""
    a, count = problem.a, _count(dtype)
    for axes in (problem.depth, problem.rows):
        steps = [axis for axis in axes if a.steps_by_one(axis)]
        for axis in (axis for axis in steps if axis not in a.bounded_axes):
            options = [{axis: _longer(axis, count)}]
            options += [
                {tap: _longer(tap, count // size), axis: _longer(axis, size)}
                for size in (2, 4, 8)
                for tap in [x for x in steps if a.place_of(x) != a.place_of(axis)][-2:]
                if always_at_most(axis.size, size) and size < count
            ]
            for longer in options:
                if all(new == old or _may_lengthen(problem, old) for old, new in longer.items()):
                    yield _with_fastest(problem.with_axes(longer), [*longer.values()], dtype)


def _with_fastest(problem: Contraction, fastest: list[Axis], dtype: DType) -> tuple[Map, Contraction]:
    """Copies `a` with the `fastest` axes innermost and padded, so that no chunk is partly out of bounds."""
    a = problem.a
    moved = [a.place_of(axis) for axis in fastest]
    order = sorted(range(len(a.indices)), key=lambda place: -typical(a.tensor.strides[place]))
    order = [*(place for place in order if place not in moved), *moved]
    starts = [index.lowest * (place in moved) for place, index in enumerate(a.indices)]
    shape = list(a.tensor.shape)
    for place in moved:
        shape[place] = a.indices[place].highest + 1 - starts[place]
    multiple = _count(dtype) // (fastest[-1].size if len(moved) > 1 else 1)
    shape[moved[0]] = ceil_div(shape[moved[0]], multiple) * multiple

    axes = axes_over(tuple(shape), "copied")
    tensor = Tensor.dense("chunks", dtype, tuple(shape[place] for place in order))
    tensor = replace(tensor, checks_overflow=rewrites.narrows(a.tensor, dtype))
    source = replace(a, indices=tuple(axis + start for axis, start in zip(axes, starts, strict=True)))
    target = replace(tensor[(axes[place] for place in order)], stored=a.stored)
    copied = replace(a, tensor=tensor, indices=tuple(a.indices[place] - starts[place] for place in order))
    return Map(axes, (Store(target, source),)), problem.with_factors(copied, problem.b)


def _may_lengthen(problem: Contraction, axis: Axis) -> bool:
    """Whether `axis` may be padded: extra steps must read zeros in `b`, and extra rows must not be stored."""
    elements = [problem.b] if axis in problem.folded else [store.target for store in problem.stores]
    return all(element.ends_with(axis) for element in elements)


def _longer(axis: Axis, multiple: int) -> Axis:
    return Axis(axis.name, ceil_div(axis.size, multiple) * multiple)


def _count(dtype: DType) -> int:
    """The number of values in a 16-byte chunk."""
    return ACCESS_BYTES // dtype.itemsize
