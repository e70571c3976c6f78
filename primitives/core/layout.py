"""Layouts: a tensor's dtype, shape and order in device memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import auto
from typing import TypeAlias

from cldnn.primitives.core.arguments import sizes as checked_sizes
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.enums import Choice
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.limits import MAX_RANK
from cldnn.primitives.core.quantization import Quantization
from cldnn.primitives.core.sizes import Dim

Shape: TypeAlias = tuple[Dim, ...]


class Format(Choice):
    """The order of a tensor's axes in device memory. Shapes and arrays never change with it."""

    bfyx = auto()
    byxf = auto()
    yxfb = auto()

    def order(self, rank: int) -> tuple[int, ...]:
        """The logical axes, from the slowest in memory to the fastest."""
        moved_last = [axis for axis in _MOVED_LAST[self] if axis < rank]
        return (*(axis for axis in range(rank) if axis not in moved_last), *moved_last)


_MOVED_LAST: dict[Format, tuple[int, ...]] = {Format.bfyx: (), Format.byxf: (1,), Format.yxfb: (1, 0)}


@dataclass(frozen=True, init=False)
class Layout:
    """A tensor's dtype, its format and its shape in logical order. A string in the shape is a named size."""

    dtype: DType
    format: Format
    shape: Shape
    quantization: Quantization | None

    def __init__(
        self,
        dtype: DType | str,
        format: Format | str,
        shape: Sequence[int | str],
        quantization: Quantization | None = None,
    ) -> None:
        sizes = checked_sizes(shape, "a shape")
        if len(sizes) > MAX_RANK:
            raise Error(f"a shape has {len(sizes)} axes; merge axes until at most {MAX_RANK} remain")
        object.__setattr__(self, "dtype", DType(dtype))
        object.__setattr__(self, "format", Format(format))
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "quantization", optional_quantization(quantization, "quantization"))
        if quantization is not None:
            quantization.check(self.dtype)
            quantization.vectors(sizes)

    def resized(self, shape: Shape) -> "Layout":
        """The same layout at the sizes of one run, which may be 0. It checks nothing, so that it is quick."""
        layout = object.__new__(Layout)
        vars(layout).update(vars(self), shape=shape)
        return layout

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """Elements between neighbours along each axis. Equal strides mean equal bytes in any format."""
        strides, step = [0] * self.rank, 1
        for axis in reversed(self.format.order(self.rank)):
            strides[axis] = step if self.shape[axis] != 1 else 0
            step *= self.shape[axis]
        return tuple(strides)

    @property
    def is_quantized_per_feature(self) -> bool:
        return self.quantization is not None and self.quantization.is_per_feature

    def __str__(self) -> str:
        return f"{self.dtype} {self.format} {self.shape} {self.quantization or ''}".rstrip()


def in_memory_order(array: Array, layout: Layout) -> Array:
    """A view whose row-major order is that of the layout's format."""
    return array.transpose(layout.format.order(layout.rank))


def logical_view(stored: Array, layout: Layout) -> Array:
    """A view, in the layout's shape, of flat values that lie in its format."""
    order = layout.format.order(layout.rank)
    shaped = stored.reshape([layout.shape[axis] for axis in order])
    return shaped.transpose([order.index(axis) for axis in range(layout.rank)])


def optional_quantization(value: object, name: str) -> Quantization | None:
    if not isinstance(value, Quantization | None):
        raise Error(f"{name} takes a Quantization(scale, zero_point), not {value!r}")
    return value
