"""Packs the operands of a contraction for dot-product instructions, such as `dp4a`, VNNI and `vdpbf16ps`.

Each step then multiplies several values. A 32-bit word of `a` holds four bytes, or two 16-bit values. The
words are typed as the sums are: as integers, or as f32.
"""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cldnn.kernel_selector.ir.elements import Element, Tensor
from cldnn.kernel_selector.ir.indexing import Axis, Index, axes_over, ceil_div
from cldnn.kernel_selector.ir.problems import Contraction, Map, Store
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import typical

BYTE, PAIR = Axis("byte", 4), Axis("byte", 2)


class PackedDotProducts(NamedTuple):
    """A contraction over 32-bit words, and the copy that packs its `a`."""

    copy: Map | None
    """None if `a` is packed already."""
    problem: Contraction


def packable_axes(problem: Contraction) -> list[Axis]:
    """The folded axes that can be taken a word at a time."""

    def fills_words(axis: Axis) -> bool:
        if problem.folds_integers:
            return axis.size % BYTE.size == 0 or problem.b.ends_with(axis)
        return axis.size % PAIR.size == 0  # Zeros in `b` would not hide a neighbour's infinity.

    return [
        axis
        for axis in problem.folded
        if axis not in problem.a.bounded_axes and problem.a.steps_by_one(axis) and fills_words(axis)
    ]


@lru_cache(maxsize=16)
def pack_for_dot_products(problem: Contraction, byte: Axis) -> PackedDotProducts:
    """Packs one reduction axis into words. `byte` is `BYTE` or `PAIR`: the values in each word."""
    a, copy = problem.a, None
    dtype = (a.tensor.dtype if byte == BYTE else DType.i16) if problem.folds_integers else DType.bf16
    axis = max(packable_axes(problem), key=lambda axis: (_is_packed(a, axis, byte), typical(axis.size)))
    word = Axis(axis.name, ceil_div(axis.size, byte.size))
    if a.tensor.dtype != dtype or not _is_packed(a, axis, byte):
        copy, a = _with_axis_last(a, axis, word.size * byte.size, dtype)
    rewritten = replace(problem, folded=tuple(word if x == axis else x for x in problem.folded), byte=byte)
    b = problem.b.at({axis: word * byte.size + byte})
    return PackedDotProducts(copy, rewritten.with_factors(_viewed(a, axis, word, byte.size), b))


def _is_packed(a: Element, axis: Axis, byte: Axis) -> bool:
    place, strides = a.place_of(axis), list(a.tensor.strides)
    others, own_stride = a.indices[place] - axis, strides.pop(place)
    counts = (axis.size, a.tensor.shape[place], others.constant, *(c for _, c in others.terms), *strides)
    return own_stride == 1 and all(count % byte.size == 0 for count in counts)


def _with_axis_last(a: Element, axis: Axis, size: int, dtype: DType) -> tuple[Map, Element]:
    """A copy with `axis` innermost, and padded to `size`. The padding is multiplied by zeros in `b`."""
    place = a.place_of(axis)
    groups = tuple(other for other, _ in (a.indices[place] - axis).terms)
    longer, spread = Axis("longer", size), axes_over(a.tensor.shape, "copied")
    others = [other for other in range(len(spread)) if other != place]
    axes = (*(spread[other] for other in others), *groups, longer)
    tensor = Tensor.dense("bytes", dtype, tuple(axis.size for axis in axes))
    source = a.tensor[*spread[:place], a.indices[place].at({axis: longer}), *spread[place + 1 :]]
    store = Store(replace(tensor[axes], stored=a.is_integer), replace(source, stored=a.is_integer))
    element = tensor[*(a.indices[other] for other in others), *groups, axis]
    return Map(axes, (store,)), replace(element, stored=a.is_integer, fill=a.fill)


def _viewed(a: Element, axis: Axis, word: Axis, per_word: int) -> Element:
    """`a`, read through a view of its tensor as 32-bit words."""
    place, source = a.place_of(axis), a.tensor
    shape, indices = list(source.shape), list(a.indices)
    others = indices[place] - axis
    shape[place] //= per_word
    indices[place] = (
        Index(tuple((x, c // per_word) for x, c in others.terms), others.constant // per_word) + word
    )
    strides = tuple(
        1 if other == place else stride // per_word for other, stride in enumerate(source.strides)
    )
    dtype = DType.i32 if a.is_integer else DType.f32
    words = Tensor(f"{source.name}_words", dtype, tuple(shape), strides, view_of=source.name)
    fill = np.full(per_word, a.fill, source.dtype.numpy).view(dtype.numpy).item()
    return replace(words[indices], fill=fill)
