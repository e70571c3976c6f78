"""Scalar functions on arrays of symbolic sizes, with which a model's shape arithmetic is folded.

Such an array holds objects: numbers, sizes, and the expressions of `real_sizes.py`.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from cldnn.primitives.core import float_bits
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.sizes import at_least, is_symbolic, maximum, minimum
from cldnn.primitives.expr.expression import Expr, Operand, call
from cldnn.primitives.expr.functions import FUNCTIONS
from cldnn.primitives.expr.real_sizes import as_size, rounded

_ROUNDINGS = "whole", "floor", "ceil", "round"
_MOST_OPERATIONS = 64
"""In a real that the host follows."""


class NotASizeError(Exception):
    """The host cannot follow the result, so the device has to compute it."""


def _equal(a: int, b: int) -> int:
    return at_least(a, b) + at_least(b, a) - 1


def _truth(x: int) -> int:
    return minimum(abs(x), 1)


def _quotient(a: int, b: int) -> int:
    return a // b if (a >= 0) == (b >= 0) else -(-a // b)


_FUNCTIONS: dict[str, Callable[..., int]] = {
    **dict.fromkeys((*_ROUNDINGS, "real"), lambda x: x),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "negative": operator.neg,
    "floor_div": operator.floordiv,
    "floor_mod": operator.mod,
    "quotient": _quotient,
    "mod": lambda a, b: a - b * _quotient(a, b),
    "abs": abs,
    "min": minimum,
    "max": maximum,
    "relu": lambda x: maximum(x, 0),
    "ge": at_least,
    "gt": lambda a, b: at_least(a, b + 1),
    "le": lambda a, b: at_least(b, a),
    "lt": lambda a, b: at_least(b, a + 1),
    "eq": _equal,
    "ne": lambda a, b: _truth(a - b),
    "not": lambda x: 1 - _truth(x),
    "and": lambda a, b: minimum(_truth(a), _truth(b)),
    "or": lambda a, b: maximum(_truth(a), _truth(b)),
    "select": lambda condition, a, b: b + _truth(condition) * (a - b),
}


def on_sizes(function: str, arguments: Sequence[Array]) -> Array:
    """The result holds objects only if something symbolic is left in it."""
    each = np.frompyfunc(partial(on_scalars, function), len(arguments), 1)
    return settled(np.asarray(each(*(x.astype(object) for x in arguments)), object))


def fold_of_sizes(function: str, terms: Array, axes: Sequence[int]) -> Array:
    pairwise = np.frompyfunc(partial(on_scalars, function), 2, 1)
    for axis in axes:
        terms = pairwise.reduce(terms, axis, keepdims=True)
    return settled(terms)


def on_scalars(function: str, *given: Operand) -> Any:
    """Reals are computed in f32."""
    arguments = [*map(_plain, given)]
    if function in _FUNCTIONS and not any(isinstance(x, float | Expr) for x in arguments):
        return _FUNCTIONS[function](*arguments)
    if function == "real":
        return arguments[0]
    if function == "select" and not varies(arguments[0]):
        return arguments[1 if arguments[0] else 2]
    if function not in (*float_bits.FUNCTIONS, *_ROUNDINGS):
        raise NotASizeError
    if not any(map(varies, arguments)):
        with np.errstate(all="ignore"):
            on_numbers: Callable[..., Any] = np.trunc if function == "whole" else FUNCTIONS[function]
            return _plain(on_numbers(*map(np.float32, arguments)))
    if function in _ROUNDINGS:
        return rounded(function, arguments[0])
    if (value := call(function, *arguments)).size > _MOST_OPERATIONS:
        raise NotASizeError
    return value if (size := as_size(value)) is None else size


def holds_reals(array: Array) -> bool:
    """Whether it is symbolic, and not all of it is whole numbers."""
    return array.dtype == object and any(isinstance(_plain(x), float | Expr) for x in array.flat)


def settled(array: Array) -> Array:
    """An array of objects as numbers, unless something symbolic is among them."""
    if array.dtype != object or any(map(varies, array.flat)):
        return array
    return array.astype(np.float64 if holds_reals(array) else np.int64)


def varies(x: object) -> bool:
    return is_symbolic(x) or isinstance(x, Expr)


def _plain(x: Any) -> Any:
    """A whole number as an int."""
    x = x.item() if isinstance(x, np.generic) else x
    is_whole = isinstance(x, bool) or (isinstance(x, float) and x.is_integer() and abs(x) < 2**63)
    return int(x) if is_whole else x
