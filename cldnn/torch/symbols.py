"""PyTorch's symbolic sizes: where a call gives their values, and how other sizes follow from them."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from cldnn.primitives.core.sizes import maximum, minimum
from cldnn.runtime.memory import DeviceTensor

SympyExpr: TypeAlias = Any
Values: TypeAlias = Mapping[SympyExpr, int]
"""Of a graph's symbols: numbers, or named sizes."""


def _power(base: int, exponent: int) -> int:
    return math.prod([base] * exponent)


SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_ON_SIZES: dict[str, Callable[..., int]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Max": maximum,
    "Min": minimum,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("Pow", "PowByNatural"), _power),
}


class Symbols:
    def __init__(self, examples: Sequence[object]) -> None:
        """`examples` are the graph's arguments as they were traced."""
        self._places: dict[SympyExpr, tuple[int, int | None]] = {}
        found = [(x, place) for x, place in _sizes_in(examples) if isinstance(x, torch.SymInt)]
        for size, place in sorted(found, key=lambda pair: not pair[0].node.expr.is_Symbol):
            if not self.knows(size):
                self._places[size.node.expr] = place
        self.names = {expr: str(expr) for expr in self._places}

    def knows(self, example: object) -> bool:
        """Whether the arguments alone decide it or, for a tensor, its shape."""
        if isinstance(example, torch.Tensor):
            return all(map(self.knows, example.shape))
        return not isinstance(example, SYMBOLIC) or self._follows(example.node.expr)

    def values(self, arguments: Sequence[Any]) -> dict[SympyExpr, int]:
        def size(position: int, axis: int | None) -> int:
            given = arguments[position]
            return int(
                given
                if axis is None
                else (given.layout if type(given) is DeviceTensor else given).shape[axis]
            )

        return {expr: size(*place) for expr, place in self._places.items()}

    def _follows(self, expr: SympyExpr) -> bool:
        return expr in self._places or (not expr.is_Symbol and all(map(self._follows, expr.args)))


def evaluated(example: Any, values: Values) -> Any:
    """A size stays symbolic where it can. Anything else has the graph specialised for its values."""
    if not isinstance(example, SYMBOLIC):
        return example
    if isinstance(example, torch.SymInt):
        return _size(example.node.expr, values)
    return (float if isinstance(example, torch.SymFloat) else bool)(_exactly(example.node.expr, values))


def _size(expr: SympyExpr, values: Values) -> int:
    if expr in values:
        return values[expr]
    function = _ON_SIZES.get(type(expr).__name__)
    if function and all(argument.is_integer for argument in expr.args):
        return function(*(_size(argument, values) for argument in expr.args))
    return int(_exactly(expr, values))


def _exactly(expr: SympyExpr, values: Values) -> SympyExpr:
    return expr.subs({part: int(value) for part, value in values.items() if expr.has(part)})


def _sizes_in(examples: Sequence[Any]) -> Iterator[tuple[Any, tuple[int, int | None]]]:
    for position, example in enumerate(examples):
        if isinstance(example, torch.Tensor):
            yield from ((size, (position, axis)) for axis, size in enumerate(example.shape))
        else:
            yield example, (position, None)
