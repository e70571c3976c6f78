"""A kernel's tensor arguments, and the expression leaves that read them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from cldnn.kernel_selector.ir.indexing import Axes, Axis, Index, IndexLike, index_of, weighted_sum
from cldnn.primitives.core.dtypes import WIDE_INTEGERS, DType
from cldnn.primitives.core.encodings import Encoding
from cldnn.primitives.core.layout import Layout, Shape
from cldnn.primitives.core.quantization import UNIT, Quantization
from cldnn.primitives.core.sizes import always_at_most, known_factor, typical
from cldnn.primitives.expr.expression import Expr


@dataclass(frozen=True)
class Bound:
    """A bounds check: `0 <= index < limit`."""

    index: Index
    limit: int

    def is_same_in_lanes(self, axes: Axes, width: int) -> bool:
        """Whether each vector along `axes` lies wholly inside, or wholly outside."""
        if (stride := self.index.lane_stride(axes, width)) != 1:
            return stride == 0
        return known_factor(self.limit) % width == 0 and self.index.is_aligned(axes, width)


def bounds_of(indices: Iterable[Index], shape: Shape) -> tuple[Bound, ...]:
    """The checks that keep `indices` inside `shape`, without those that always hold."""
    pairs = zip(indices, shape, strict=True)
    return tuple(Bound(index, limit) for index, limit in pairs if not index.stays_below(limit))


@dataclass(frozen=True)
class Tensor:
    """A kernel argument: a strided view of a buffer. Its name is the C identifier, never a user's id."""

    name: str
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    constant: bool = False
    quantization: Quantization | None = None
    """Kernels dequantise as they read, and quantise as they write."""
    view_of: str | None = None
    """The tensor whose bytes this one reads as another type."""
    checks_overflow: bool = field(default=False, repr=False)
    """Whether a value that overflows as it is narrowed, in this tensor or a copy, raises a flag."""
    by_value: bool = field(default=False, repr=False)
    """Whether it is one number, which the kernel takes in place of a pointer."""

    @classmethod
    def of(cls, name: str, layout: Layout, constant: bool = False) -> "Tensor":
        return cls(name, layout.dtype, layout.shape, layout.strides, constant, layout.quantization)

    @classmethod
    def dense(cls, name: str, dtype: DType, shape: Shape, constant: bool = False) -> "Tensor":
        strides = tuple(math.prod(shape[axis + 1 :]) if size != 1 else 0 for axis, size in enumerate(shape))
        return cls(name, dtype, shape, strides, constant)

    @property
    def needs_decoding(self) -> bool:
        """Whether its strides are only nominal, so that no pointer leads to a value."""
        return False

    @cached_property
    def nbytes(self) -> int:
        spans = (size * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return max(math.prod(self.shape), *spans, 1, key=typical) * self.dtype.itemsize

    def with_gaps(self, outer_axes: int, gap: int) -> "Tensor":
        """This dense tensor with `gap` unused values after each position of its first `outer_axes` axes."""
        inner = math.prod(self.shape[outer_axes:])
        outer = (stride // inner * (inner + gap) for stride in self.strides[:outer_axes])
        return replace(self, strides=(*outer, *self.strides[outer_axes:]))

    def __getitem__(self, indices: Iterable[IndexLike]) -> "Element":
        return Element(self, tuple(map(index_of, indices)))

    def broadcast(self, indices: Iterable[IndexLike]) -> "Element":
        """The element at the leading `indices`, with index 0 on each axis of size 1."""
        return self[(index if size != 1 else 0 for size, index in zip(self.shape, indices, strict=False))]


@dataclass(frozen=True, kw_only=True)
class EncodedTensor(Tensor):
    """A matrix of weights that stays packed. It is not `constant`, since no kernel may keep another copy."""

    encoding: Encoding

    @classmethod
    def in_encoding(cls, name: str, layout: Layout, encoding: Encoding) -> "EncodedTensor":
        strides = encoding.pitch(layout.shape[1]), 1
        dtype = layout.dtype if encoding.bits else encoding.dtype
        return cls(name, dtype, layout.shape, strides, encoding=encoding)

    @property
    def needs_decoding(self) -> bool:
        return not self.encoding.is_row_major

    @cached_property
    def nbytes(self) -> int:
        return self.encoding.nbytes(self.shape)


@dataclass(frozen=True)
class DynamicOffset(Axis):
    """A term of a store's index that no loop counts through: the one integer that `source` holds."""

    source: Tensor


OVERFLOW_FLAGS = Tensor.dense("overflow_flags", DType.i32, ())
OVERFLOW_SLOT = replace(Tensor.dense("overflow_slot", DType.i32, ()), by_value=True)
"""The node's place among the flags. As an argument, it lets equal layers share their kernel."""


@dataclass(frozen=True)
class Element(Expr):
    """A tensor access at affine indices. Out of bounds it reads as `fill`, which implements padding."""

    tensor: Tensor
    indices: tuple[Index, ...]
    fill: float = 0.0
    stored: bool = False
    """Whether it reads the raw stored integer, without dequantising it."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Hashes only numbers, so that the cached value stays valid when pickled to another process."""
        return hash(
            (self.tensor.shape, *((index.constant, *(c for _, c in index.terms)) for index in self.indices))
        )

    @property
    def is_integer(self) -> bool:
        return self.stored or (self.tensor.dtype in WIDE_INTEGERS and self.tensor.quantization is None)

    def as_stored(self) -> "Element":
        """The same access to the raw quantised integer. Padding reads as the zero point."""
        return replace(self, stored=True, fill=(self.tensor.quantization or UNIT).scalars[1])

    @cached_property
    def address(self) -> Index:
        return weighted_sum(zip(self.indices, self.tensor.strides, strict=True))

    @cached_property
    def bounds(self) -> tuple[Bound, ...]:
        return bounds_of(self.indices, self.tensor.shape)

    @cached_property
    def axes(self) -> frozenset[Axis]:
        return frozenset(axis for index in self.indices for axis, _ in index.terms)

    @property
    def bounded_axes(self) -> set[Axis]:
        """The loop axes along which the access can go out of bounds."""
        return {axis for bound in self.bounds for axis, _ in bound.index.terms}

    def place_of(self, axis: Axis) -> int:
        """The first tensor dimension whose index depends on `axis`."""
        return next(place for place, index in enumerate(self.indices) if index.coefficient(axis))

    def steps_by_one(self, axis: Axis) -> bool:
        """Whether `axis` indexes exactly one tensor dimension, with a coefficient of 1."""
        return [step for index in self.indices if (step := index.coefficient(axis))] == [1]

    def at(self, values: Mapping[Axis, IndexLike]) -> "Element":
        """The same access, with `values` substituted for those axes."""
        return replace(self, indices=tuple(index.at(values) for index in self.indices))

    def is_contiguous(self, axes: Axes, width: int) -> bool:
        """Whether each vector along `axes` has consecutive addresses. Some lanes may be out of bounds."""
        are_linear = all(bound.index.lane_stride(axes, width) is not None for bound in self.bounds)
        return are_linear and self.address.lane_stride(axes, width) == 1

    def ends_with(self, axis: Axis) -> bool:
        """Whether every step past the end of `axis` is out of bounds, so that the axis may be padded."""
        pairs = zip(self.indices, self.tensor.shape, strict=True)
        return any(
            always_at_most(size, index.lowest + index.coefficient(axis) * axis.size)
            for index, size in pairs
            if typical(index.coefficient(axis)) > 0
        )

    def lane_stride(self, axes: Axes, width: int) -> int | None:
        """0 if a vector along `axes` repeats one value, 1 if it is one load; otherwise it is gathered."""
        if not all(bound.is_same_in_lanes(axes, width) for bound in self.bounds):
            return None
        return self.address.lane_stride(axes, width)

    def is_aligned_vector(self, axes: Axes, width: int) -> bool:
        """Whether a vector along `axes` is one access, at a multiple of its size."""
        return self.lane_stride(axes, width) == 1 and self.address.is_aligned(axes, width)


@dataclass(frozen=True)
class Lookup(Expr):
    """A gather: an access with some indices computed from data. `element` has 0 in their places."""

    element: Element
    computed: tuple[tuple[int, Expr], ...]
    """Pairs of the tensor's axis and its index."""

    @cached_property
    def size(self) -> int:
        return 8 + sum(4 + index.size for _, index in self.computed)

    def leaves(self) -> Iterator[Expr]:
        yield self.element
        for _, index in self.computed:
            yield from index.leaves()

    def map_leaves(self, change: Callable[[Expr], Expr]) -> Expr:
        element = change(self.element)
        assert isinstance(element, Element)
        return Lookup(element, tuple((axis, index.map_leaves(change)) for axis, index in self.computed))


@dataclass(frozen=True)
class Position(Expr):
    """The value of an affine index, as an integer."""

    index: Index

    def at(self, values: Mapping[Axis, IndexLike]) -> "Position":
        return Position(self.index.at(values))


@dataclass(frozen=True)
class Uniform(Expr):
    """A random number in [0, 1): a hash of the seed, an index, and the counter in `run`."""

    index: Index
    seed: "int | Expr"
    run: Element

    def leaves(self) -> Iterator[Expr]:
        yield from (self, self.run)
        yield from self.seed.leaves() if isinstance(self.seed, Expr) else ()

    def at(self, values: Mapping[Axis, IndexLike]) -> "Uniform":
        return replace(self, index=self.index.at(values))


def moved(expr: Expr, values: Mapping[Axis, IndexLike]) -> Expr:
    """`expr` with other indices in place of some axes."""
    return expr.map_leaves(
        lambda leaf: leaf.at(values) if isinstance(leaf, Element | Position | Uniform) else leaf
    )
