"""Scalar expressions: what an elementwise primitive computes, and so the unit of fusion."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from cldnn.primitives.dtypes import Array
from cldnn.primitives.functions import FUNCTIONS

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
    """Another node's value, broadcast as in NumPy or, if `per_feature`, along axis 1."""

    node: str
    per_feature: bool = False

    def first_axis(self, rank: int, output_rank: int) -> int:
        """The output axis that the node's axis 0 lines up with."""
        return 1 if self.per_feature else output_rank - rank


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


def evaluate(expr: Expr, leaf_value: Callable[[Expr], Array]) -> Array:
    """The NumPy meaning of an expression."""
    if isinstance(expr, Call):
        values = (evaluate(argument, leaf_value) for argument in expr.arguments)
        return np.asarray(FUNCTIONS[expr.function](*values), np.float64)
    return np.asarray(expr.value) if isinstance(expr, Number) else leaf_value(expr)
