"""Scalar expressions: what an elementwise primitive computes, and so the unit of fusion."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

Operand: TypeAlias = "Expr | float"


class Expr:
    """A value at one position of a tensor. Every subclass but `Call` is a leaf."""

    @property
    def size(self) -> int:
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

    def __neg__(self) -> "Expr":
        return call("negative", self)


@dataclass(frozen=True)
class Number(Expr):
    """Held as `float.hex` text, so that 0.0 and -0.0 stay two different numbers."""

    hex: str

    @property
    def value(self) -> float:
        return float.fromhex(self.hex)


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

    seed: int = 0


@dataclass(frozen=True)
class Coordinate(Expr):
    """The position along one axis."""

    axis: int


@dataclass(frozen=True)
class Call(Expr):
    function: str
    arguments: tuple[Expr, ...]

    @cached_property
    def size(self) -> int:
        return 1 + sum(argument.size for argument in self.arguments)

    def leaves(self) -> Iterator[Expr]:
        for argument in self.arguments:
            yield from argument.leaves()

    def map_leaves(self, change: Callable[[Expr], Expr]) -> Expr:
        return Call(self.function, tuple(argument.map_leaves(change) for argument in self.arguments))


RESULT = Result()


def number(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else Number(float(value).hex())


def call(function: str, *arguments: Operand) -> Expr:
    return Call(function, tuple(map(number, arguments)))


def select(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    return call("select", condition, chosen, otherwise)


def nodes_read(*expressions: Expr) -> tuple[str, ...]:
    leaves = (leaf for expression in expressions for leaf in expression.leaves())
    return tuple(dict.fromkeys(leaf.node for leaf in leaves if isinstance(leaf, Read)))


def renaming(expr: Expr, renamed: Mapping[str, str]) -> Expr:
    def rename(leaf: Expr) -> Expr:
        return replace(leaf, node=renamed.get(leaf.node, leaf.node)) if isinstance(leaf, Read) else leaf

    return expr.map_leaves(rename)
