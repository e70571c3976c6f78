"""Scalar expressions, which describe what an elementwise primitive computes, and are what gets fused.

A value is real (f32 in a kernel) or integer (exact, and wrapping). Python ints, coordinates, and unquantised
i32 and i64 tensors are integers. `functions.py` says which functions keep them so.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from numbers import Integral
from typing import TypeAlias

from cldnn.primitives.core.sizes import Size, is_symbolic

Operand: TypeAlias = "Expr | float"


class Expr:
    """A value at one position of a tensor. Every subclass but `Call` is a leaf."""

    @property
    def size(self) -> int:
        return 1

    @property
    def depth(self) -> int:
        return 1

    def leaves(self) -> Iterator["Expr"]:
        yield self

    def map_leaves(self, change: Callable[["Expr"], "Expr"]) -> "Expr":
        return change(self)

    def substitute(self, leaf: "Expr", value: "Expr") -> "Expr":
        return self.map_leaves(lambda found: value if found == leaf else found)

    def __add__(self, other: Operand) -> "Expr":
        return call("add", self, other)

    def __radd__(self, other: float) -> "Expr":
        return call("add", other, self)

    def __sub__(self, other: Operand) -> "Expr":
        return call("sub", self, other)

    def __rsub__(self, other: float) -> "Expr":
        return call("sub", other, self)

    def __mul__(self, other: Operand) -> "Expr":
        return call("mul", self, other)

    def __rmul__(self, other: float) -> "Expr":
        return call("mul", other, self)

    def __truediv__(self, other: Operand) -> "Expr":
        return call("div", self, other)

    def __rtruediv__(self, other: float) -> "Expr":
        return call("div", other, self)

    def __floordiv__(self, other: Operand) -> "Expr":
        return call("floor_div", self, other)

    def __mod__(self, other: Operand) -> "Expr":
        return call("floor_mod", self, other)

    def __neg__(self) -> "Expr":
        return call("negative", self)


@dataclass(frozen=True)
class Number(Expr):
    """A constant. It is held as text, so that 0, 0.0 and -0.0 compare as different."""

    text: str

    @property
    def is_integer(self) -> bool:
        return self.text.lstrip("-").isdigit()

    @property
    def value(self) -> float:
        return int(self.text) if self.is_integer else float.fromhex(self.text)


@dataclass(frozen=True)
class SizeValue(Expr):
    """The value of a symbolic size: an integer that is the same at every position."""

    value: int


@dataclass(frozen=True)
class Result(Expr):
    """What the primitive itself computed at this position, such as a convolution's sum."""


@dataclass(frozen=True)
class Read(Expr):
    """Another node's value. It is broadcast as in NumPy, unless a flag lines it up otherwise."""

    node: str
    per_feature: bool = False
    """If it is a vector, it runs along axis 1."""
    per_sample: bool = False
    """It has every axis but 1, as labels do."""

    def axes(self, rank: int, output_rank: int) -> tuple[int, ...]:
        """The output axis that each of the node's axes lines up with."""
        if self.per_feature and rank < output_rank:
            return (1,)
        return (
            (0, *range(2, output_rank)) if self.per_sample else tuple(range(output_rank - rank, output_rank))
        )


@dataclass(frozen=True)
class Noise(Read):
    """Uniform in [0, 1): a hash of the seed, the position and the integer that `node` holds."""

    seed: "int | Expr" = 0
    """Or a scalar of i32 that holds it, so that nodes with different seeds share a kernel."""

    def leaves(self) -> Iterator[Expr]:
        yield self
        yield from self.seed.leaves() if isinstance(self.seed, Expr) else ()

    def map_leaves(self, change: Callable[[Expr], Expr]) -> Expr:
        return change(
            replace(self, seed=self.seed.map_leaves(change)) if isinstance(self.seed, Expr) else self
        )


@dataclass(frozen=True)
class At(Read):
    """Another node's value at one integer index for each of its axes. Outside the node it is `fill`.

    Indices that are linear in the coordinates cost no more than a `Read`.
    """

    indices: tuple[Expr, ...] = ()
    fill: float = 0

    @cached_property
    def size(self) -> int:
        return 1 + sum(index.size for index in self.indices)

    def leaves(self) -> Iterator[Expr]:
        yield self
        for index in self.indices:
            yield from index.leaves()

    def map_leaves(self, change: Callable[[Expr], Expr]) -> Expr:
        return change(replace(self, indices=tuple(index.map_leaves(change) for index in self.indices)))


@dataclass(frozen=True)
class Coordinate(Expr):
    """The position along one axis."""

    axis: int


@dataclass(frozen=True)
class Call(Expr):
    """A function of `functions.py`, applied to arguments."""

    function: str
    arguments: tuple[Expr, ...]

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.function, self.arguments))

    @cached_property
    def size(self) -> int:
        return 1 + sum(argument.size for argument in self.arguments)

    @cached_property
    def depth(self) -> int:
        return 1 + max(argument.depth for argument in self.arguments)

    def leaves(self) -> Iterator[Expr]:
        for argument in self.arguments:
            yield from argument.leaves()

    def map_leaves(self, change: Callable[[Expr], Expr]) -> Expr:
        return Call(self.function, tuple(argument.map_leaves(change) for argument in self.arguments))


RESULT = Result()


def number(value: Operand) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, Size):
        return SizeValue(value)
    return Number(str(int(value)) if isinstance(value, Integral) else float(value).hex())


def ratio(dividend: float, divisor: int) -> Operand:
    """A number, unless a size is symbolic. Then the kernel divides."""
    return call("div", dividend, divisor) if is_symbolic(dividend, divisor) else dividend / divisor


def call(function: str, *arguments: Operand) -> Expr:
    return Call(function, tuple(map(number, arguments)))


def select(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    return call("select", condition, chosen, otherwise)


def clamp(x: Operand, low: Operand, high: Operand) -> Expr:
    return call("min", call("max", x, low), high)


def to_integer(x: Operand) -> Expr:
    """Truncates towards zero. NaN gives 0. The function's name in expressions is "whole"."""
    return call("whole", x)


def real(x: Operand) -> Expr:
    return call("real", x)


def all_of(conditions: Iterable[Expr]) -> Expr:
    first, *others = list(conditions) or [number(1)]
    return reduce(lambda so_far, condition: call("and", so_far, condition), others, first)


def is_within(index: Expr, size: Operand) -> Expr:
    return call("and", call("ge", index, 0), call("lt", index, size))


def at(node: str, indices: Iterable[Operand], fill: float = 0) -> At:
    return At(node, indices=tuple(map(number, indices)), fill=fill)


def coordinates(rank: int) -> list[Expr]:
    return [Coordinate(axis) for axis in range(rank)]


def row_major(indices: Iterable[Expr], shape: Sequence[int]) -> Expr:
    """The flat position of `indices` in `shape`."""
    return sum((index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(indices)), number(0))


def unravelled(flat: Expr, shape: Sequence[int]) -> list[Expr]:
    """The indices in `shape` of a flat position that lies inside it."""
    indices = []
    for axis, size in enumerate(shape):
        above, below = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        index = flat // below if below != 1 else flat
        indices.append(number(0) if size == 1 else index % size if above != 1 else index)
    return indices


def nodes_read(*expressions: Expr) -> tuple[str, ...]:
    leaves = (leaf for expression in expressions for leaf in expression.leaves())
    return tuple(dict.fromkeys(leaf.node for leaf in leaves if isinstance(leaf, Read)))


def renaming(expr: Expr, renamed: Mapping[str, str]) -> Expr:
    def rename(leaf: Expr) -> Expr:
        return replace(leaf, node=renamed.get(leaf.node, leaf.node)) if isinstance(leaf, Read) else leaf

    return expr.map_leaves(rename)
