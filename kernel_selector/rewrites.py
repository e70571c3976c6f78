"""Restates a problem as several simpler ones: copies of its operands, and partial folds."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

from cldnn.kernel_selector.indexing import (
    Axes,
    Axis,
    Element,
    IndexLike,
    Position,
    Tensor,
    Uniform,
    axes_over,
)
from cldnn.kernel_selector.problems import Fold, Folded, Map, Problem, Reduction, Store
from cldnn.primitives.dtypes import DType
from cldnn.primitives.expression import number

P = TypeVar("P", bound=Problem)


def packed(name: str, element: Element, axes: Axes) -> tuple[Map, Element]:
    """A dense copy of `element` along `axes`, and the same element in that copy."""
    source = element.tensor
    copy = Tensor.dense(name, source.dtype, tuple(axis.size for axis in axes), source.constant)[axes]
    return Map(axes, (Store(copy, element),)), copy


def bordered(name: str, element: Element) -> tuple[Map, Element]:
    """An f32 copy with its padding written out, and the same element in it, which needs no bounds."""
    source, indices = element.tensor, element.indices
    shape = tuple(index.highest - index.lowest + 1 for index in indices)
    strides = tuple(
        math.prod(
            size for other, size in enumerate(shape) if (source.strides[other], -other) < (stride, -axis)
        )
        for axis, stride in enumerate(source.strides)
    )
    copy, axes = Tensor(name, DType.f32, shape, strides, source.constant), axes_over(shape)
    original = source[(axis + index.lowest for axis, index in zip(axes, indices, strict=True))]
    return Map(axes, (Store(copy[axes], original),)), copy[(index - index.lowest for index in indices)]


def zeros(name: str, dtype: DType, size: int) -> Map:
    axis = Axis("i", size)
    return Map((axis,), (Store(Tensor.dense(name, dtype, (size,), constant=True)[axis,], number(0)),))


def split_counts(steps: int, least_steps: int) -> Iterator[int]:
    """Numbers of equal parts that `steps` divides into, from 1 up and well spread."""
    last = 1
    yield last
    for parts in range(2, min(steps // least_steps, 4096) + 1):
        if steps % parts == 0 and parts >= 1.3 * last:
            last = parts
            yield parts


def split(problem: P, parts: int, order: Axes) -> tuple[P, Reduction]:
    """A problem that folds each of `parts` stretches apart, and one that combines those and stores.

    Each part's results lie in `order`. The order of the sums is fixed, so every run gives the same bits.
    """
    [fold] = problem.folds
    moved: dict[Axis, IndexLike] = {}
    outer_axes, inner_axes, remaining = [], [], parts
    for axis in problem.term_elements[0].address.slowest_first(problem.folded):
        count = math.gcd(axis.size, remaining)
        remaining //= count
        outer, inner = Axis(f"{axis.name}_part", count), Axis(axis.name, axis.size // count)
        moved[axis] = outer * inner.size + inner
        outer_axes.append(outer)
        inner_axes.append(inner)

    axes = (*outer_axes, *order)
    partial = Tensor.dense("partials", DType.f32, tuple(axis.size for axis in axes))[axes]
    first = replace(problem, kept=axes, folded=tuple(inner_axes), stores=(Store(partial, Folded()),))
    first = first.with_terms(
        lambda leaf: leaf.at(moved) if isinstance(leaf, Element | Position | Uniform) else leaf
    )
    return first, Reduction(problem.kept, problem.stores, tuple(outer_axes), (Fold(fold.combine, partial),))
