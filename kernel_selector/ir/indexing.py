"""Loop axes, and the affine indices made of them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.sizes import Size, always_at_most, known_factor, typical

IndexLike: TypeAlias = "Axis | Index | int"


class _Affine:
    def as_index(self) -> "Index":
        raise NotImplementedError

    def __add__(self, other: IndexLike) -> "Index":
        return weighted_sum(((self.as_index(), 1), (index_of(other), 1)))

    def __mul__(self, factor: int) -> "Index":
        index = self.as_index()
        return Index(tuple((axis, c * factor) for axis, c in index.terms if factor), index.constant * factor)

    def __sub__(self, other: IndexLike) -> "Index":
        return self + index_of(other) * -1


@dataclass(frozen=True)
class Axis(_Affine):
    """A loop variable that runs from 0 to `size - 1`."""

    name: str
    size: int

    def as_index(self) -> "Index":
        return Index(((self, 1),) if self.size != 1 else ())


Axes: TypeAlias = tuple[Axis, ...]


@dataclass(frozen=True)
class Index(_Affine):
    """An affine index: `constant + sum(axis * coefficient)`."""

    terms: tuple[tuple[Axis, int], ...] = ()
    constant: int = 0

    def as_index(self) -> "Index":
        return self

    def coefficient(self, axis: Axis) -> int:
        for found, coefficient in self.terms:
            if found.name == axis.name and found.size == axis.size:
                return coefficient
        return 0

    @property
    def lowest(self) -> int:
        return self.constant + sum(c * (axis.size - 1) for axis, c in self.terms if _is_negative(c))

    @property
    def highest(self) -> int:
        return self.constant + sum(c * (axis.size - 1) for axis, c in self.terms if not _is_negative(c))

    def stays_below(self, limit: int) -> bool:
        """Whether `0 <= index < limit` holds everywhere, for all values of any named sizes."""
        return always_at_most(0, self.lowest) and always_at_most(self.highest + 1, limit)

    def at(self, values: Mapping[Axis, IndexLike]) -> "Index":
        """The same index, with `values` substituted for those axes."""
        return weighted_sum(((index_of(values.get(axis, axis)), c) for axis, c in self.terms), self.constant)

    def slowest_first(self, axes: Iterable[Axis]) -> Axes:
        """`axes` by decreasing stride in this index, which is the loop order with the best locality."""
        return tuple(sorted(axes, key=lambda axis: -abs(typical(self.coefficient(axis))) or -math.inf))

    def runs(self, axes: Axes) -> list[tuple[int, int]]:
        """Merges adjacent `axes` that act as one, and gives each run's (length, stride), fastest first."""
        runs: list[tuple[int, int]] = []
        for axis in reversed(axes):
            stride = self.coefficient(axis)
            if runs and stride == math.prod(runs[-1]):
                runs[-1] = (runs[-1][0] * axis.size, runs[-1][1])
            elif axis.size != 1:
                runs.append((axis.size, stride))
        return runs or [(1, 0)]

    def lane_stride(self, axes: Axes, width: int) -> int | None:
        """The step between the lanes of a vector along `axes`, if all vectors have the same."""
        (length, stride), *others = self.runs(axes)
        return stride if length % width == 0 or not others else None

    def is_aligned(self, axes: Axes, width: int) -> bool:
        """Whether every vector along `axes` starts at a multiple of the width, if its lanes step by one."""
        steps = [self.constant, *(stride for _, stride in self.runs(axes)[1:])]
        steps += (coefficient for axis, coefficient in self.terms if axis not in axes)
        return all(known_factor(step) % width == 0 for step in steps)


def _is_negative(coefficient: int) -> bool:
    """A symbolic one is a stride or its negative, so that its sign is the same in every run."""
    return typical(coefficient) < 0


def weighted_sum(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    terms: dict[Axis, int] = {}
    for index, factor in parts:
        constant += index.constant * factor
        for axis, coefficient in index.terms:
            terms[axis] = terms.get(axis, 0) + coefficient * factor
    return Index(tuple(term for term in terms.items() if term[1]), constant)


def index_of(value: IndexLike) -> Index:
    return Index(constant=value) if isinstance(value, int | Size) else value.as_index()


def extent(axes: Iterable[Axis]) -> int:
    """The number of iterations of a loop nest over `axes`."""
    return math.prod(axis.size for axis in axes)


def flat_index(indices: Iterable[IndexLike], shape: Shape) -> Index:
    """The position in `shape`, flattened in row-major order."""
    terms = (index_of(index) * math.prod(shape[after:]) for after, index in enumerate(indices, start=1))
    return sum(terms, Index())


def axes_over(shape: Shape, prefix: str = "i") -> Axes:
    return tuple(Axis(f"{prefix}{position}", size) for position, size in enumerate(shape))


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
