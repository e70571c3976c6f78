"""The basic rewrites that candidates share: packed or padded copies of operands, and split reductions."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

from cldnn.kernel_selector.ir.elements import Element, Tensor, moved
from cldnn.kernel_selector.ir.indexing import Axes, Axis, IndexLike, axes_over, extent, flat_index
from cldnn.kernel_selector.ir.problems import Contraction, Fold, Folded, Map, Problem, Reduction, Store
from cldnn.primitives.core.dtypes import NARROW_FLOATS, DType
from cldnn.primitives.core.sizes import known_factor, typical
from cldnn.primitives.expr.expression import number

P = TypeVar("P", bound=Problem)


def packed(name: str, element: Element, axes: Axes, dtype: DType | None = None) -> tuple[Map, Element]:
    """A dense copy of `element` along `axes`, and the same element in that copy."""
    source = element.tensor
    dense = Tensor.dense(name, dtype or source.dtype, tuple(axis.size for axis in axes), source.constant)
    dense = replace(dense, quantization=source.quantization, checks_overflow=narrows(source, dense.dtype))
    copy = replace(dense[axes], stored=element.stored)
    return Map(axes, (Store(copy, element),)), copy


def narrows(source: Tensor, dtype: DType) -> bool:
    """Whether a copy in `dtype` has to be checked for overflow."""
    return source.checks_overflow and dtype == DType.f16


def plain(tensor: Tensor) -> tuple[list[Map], Tensor]:
    """The tensor in row-major order, with reals in f32; and the copy that makes it, if one is needed."""
    dtype = DType.f32 if tensor.quantization or tensor.dtype in NARROW_FLOATS else tensor.dtype
    dense, axes = Tensor.dense(f"plain_{tensor.name}", dtype, tensor.shape), axes_over(tensor.shape)
    if (dense.dtype, dense.strides) == (tensor.dtype, tensor.strides) and not tensor.needs_decoding:
        return [], tensor
    return [Map(axes, (Store(dense[axes], tensor[axes]),))], dense


def packed_b(problem: Contraction, b: Element, axes: Axes) -> tuple[Map, Element]:
    """Like `packed`, for a contraction's `b`. If `a` is packed for dot products, so is the copy."""
    if problem.byte is None:
        return packed("packed", b, axes)
    packing, _ = packed("packed", b, (*axes, problem.byte), None if problem.folds_integers else DType.bf16)
    dtype = (DType.i32 if problem.byte.size == 4 else DType.i16) if problem.folds_integers else DType.f32
    words = Tensor.dense("words", dtype, tuple(axis.size for axis in axes), b.tensor.constant)
    return packing, replace(words, view_of="packed")[axes]


def bordered(name: str, element: Element) -> tuple[Map, Element]:
    """A 32-bit copy with its padding written out, and the same element in it, which needs no bounds."""
    source, indices = element.tensor, element.indices
    shape = tuple(index.highest - index.lowest + 1 for index in indices)
    order = [(typical(stride), -axis) for axis, stride in enumerate(source.strides)]
    strides = tuple(
        math.prod(size for other, size in zip(order, shape, strict=True) if other < own) for own in order
    )
    dtype = DType.i32 if element.is_integer else DType.f32
    copy, axes = Tensor(name, dtype, shape, strides, source.constant), axes_over(shape)
    original = replace(
        element, indices=tuple(x + index.lowest for x, index in zip(axes, indices, strict=True))
    )
    return Map(axes, (Store(copy[axes], original),)), copy[(index - index.lowest for index in indices)]


def padding_of(element: Element, size: int) -> Map:
    """A constant of `size` fill values, which a kernel reads in place of out-of-bounds elements."""
    return filled("padding", element.tensor.dtype, element.fill, size)


def filled(name: str, dtype: DType, value: float, size: int = 1) -> Map:
    """A constant that holds one value `size` times."""
    axis, tensor = Axis("i", size), Tensor.dense(name, dtype, (size,), constant=True)
    return Map((axis,), (Store(tensor[axis,], number(value)),))


def as_columns(target: Tensor, matrices: Axes, depth: Axes, column: Axis) -> Element:
    """The place of a weight in a matrix that has a column for each filter and a row for each step."""
    return target[*matrices, flat_index(depth, tuple(axis.size for axis in depth)), column]


def split_counts(folded: Axes, least_steps: int) -> Iterator[int]:
    """Divisors of the steps to try as numbers of splits, from 1 up and roughly geometrically spaced."""
    last, steps, known = 1, extent(folded), math.prod(known_factor(axis.size) for axis in folded)
    yield last
    for splits in range(2, min(typical(steps) // least_steps, 4096) + 1):
        if known % splits == 0 and splits >= 1.3 * last:
            last = splits
            yield splits


def split(problem: P, splits: int, order: Axes) -> tuple[P, Reduction]:
    """Splits a reduction in two: one problem computes `splits` partial results, and one combines them.

    Each partial result is laid out in `order`. The order of the sums is fixed, so every run gives the same
    bits.
    """
    shifted: dict[Axis, IndexLike] = {}
    outer_axes, inner_axes, remaining = [], [], splits
    for axis in problem.leading.address.slowest_first(problem.folded):
        count = math.gcd(known_factor(axis.size), remaining)
        remaining //= count
        outer, inner = Axis(f"{axis.name}_part", count), Axis(axis.name, axis.size // count)
        shifted[axis] = outer * inner.size + inner
        outer_axes.append(outer)
        inner_axes.append(inner)

    axes = (*outer_axes, *order)
    first, total = _through_partials(problem, tuple(outer_axes), order)
    first = replace(first, kept=axes, folded=tuple(inner_axes))
    return first.with_terms(lambda leaf: moved(leaf, shifted)), total


def into_partial_sums(problem: P, splits: int, order: Axes) -> tuple[P, Axis, Reduction]:
    """Like `split`, for a kernel that divides the steps itself. The returned axis numbers the splits."""
    part = Axis("part", splits)
    first, total = _through_partials(problem, (part,), order)
    return first, part, total


def _through_partials(problem: P, splits: Axes, order: Axes) -> tuple[P, Reduction]:
    axes, dtype = (*splits, *order), problem.integer_dtype if problem.folds_integers else DType.f32
    names = (f"partials{position or ''}" for position in range(len(problem.folds)))
    partials = [Tensor.dense(name, dtype, tuple(axis.size for axis in axes))[axes] for name in names]
    folds = tuple(Fold(fold.combine, partial) for fold, partial in zip(problem.folds, partials, strict=True))
    stores = tuple(Store(partial, Folded(position)) for position, partial in enumerate(partials))
    return replace(problem, stores=stores), Reduction(problem.kept, problem.stores, splits, folds)
