"""Scalar functions on arrays of symbolic sizes, with which a model's shape arithmetic is folded."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.sizes import at_least, is_symbolic, maximum, minimum


class NotASizeError(Exception):
    """The result is not known to be a whole number, so the device has to compute it."""


def _equal(a: int, b: int) -> int:
    return at_least(a, b) + at_least(b, a) - 1


def _truth(x: int) -> int:
    return minimum(abs(x), 1)


def _quotient(a: int, b: int) -> int:
    return a // b if (a >= 0) == (b >= 0) else -(-a // b)


_FUNCTIONS: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("whole", "real", "floor", "ceil", "round"), lambda x: x),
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
    """The result holds objects only if a symbolic size is left in it."""
    numbers = [x for x in arguments if x.dtype != object]
    if function not in _FUNCTIONS or not all((np.isfinite(x) & (x == np.trunc(x))).all() for x in numbers):
        raise NotASizeError
    whole = (x if x.dtype == object else x.astype(np.int64).astype(object) for x in arguments)
    return settled(np.asarray(np.frompyfunc(_FUNCTIONS[function], len(arguments), 1)(*whole), object))


def settled(array: Array) -> Array:
    """An array of objects as i64, unless a symbolic size is among them."""
    return array if array.dtype != object or is_symbolic(*array.flat) else array.astype(np.int64)
