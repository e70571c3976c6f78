"""The reference implementation of each scalar function, and which of them compute on integers.

`cl_kernels/include/functions.h` defines the real ones as `op_<name>`, and `integers.h` the integer ones as
`integer_<name>`. "real" and "whole" only convert, to a real and to an integer. "long" is "whole" in a kernel
that has to compute in 64 bits, though none of its tensors may show that.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cldnn.primitives.core.dtypes import Array


def truncated(x: Array) -> Array:
    """As i64: cut towards zero and saturated, with 0 for NaN."""
    if x.dtype.kind != "f":
        return x.astype(np.int64)
    with np.errstate(invalid="ignore"):
        cut = np.nan_to_num(x).clip(-(2.0**63), None).astype(np.int64)
    return np.where(x >= 2.0**63, np.iinfo(np.int64).max, cut)


def _int_pow(base: Array, exponent: Array) -> Array:
    """A negative exponent gives a fraction, which is cut to 0, unless the base is 1 or -1."""
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, np.power(base, np.abs(exponent)))


def _round_to_tf32(x: Array) -> Array:
    """To 10 bits of fraction, with ties away from zero. It is for constants: no kernel has it."""
    bits = (x.astype(np.float32).view(np.uint32) + 0x1000) & 0xFFFFE000
    return np.where(np.isnan(x), x, bits.view(np.float32))


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "real": lambda x: x,
    "whole": lambda x: x,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "absorbing_mul": lambda x, y: np.where((x == 0) | (y == 0), 0, x * y),
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "pow": np.power,
    "mod": np.fmod,
    "floor_div": np.floor_divide,
    "floor_mod": np.mod,
    "quotient": lambda x, y: (x - np.fmod(x, y)) // y,
    "int_pow": _int_pow,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "select": np.where,
    "negative": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "round_into": lambda x, low, high: np.rint(np.clip(np.where(np.isnan(x), 0, x), low, high)),
    "round_to_tf32": _round_to_tf32,
    "sign": np.sign,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "relu": lambda x: np.maximum(x, 0),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "softrelu": lambda x: np.logaddexp(x, 0),
}

CONVERSIONS = frozenset({"real", "whole", "long"})
TESTS = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not"})
"""They give a real 1 or 0, whatever they compare."""
_ALWAYS_INTEGER = {
    "whole",
    "long",
    "quotient",
    "int_pow",
    "bit_and",
    "bit_or",
    "bit_xor",
    "shift_left",
    "shift_right",
}
_EITHER = {"add", "sub", "mul", "max", "min", "mod", "floor_div", "floor_mod"}
_EITHER |= {"select", "negative", "abs", "sign", "relu", *TESTS}


def computes_integers(function: str, arguments_are_integers: Sequence[bool]) -> bool:
    """Whether the arguments are converted to integers, rather than reals. A condition does not count."""
    deciding = arguments_are_integers[1:] if function == "select" else arguments_are_integers
    return function in _ALWAYS_INTEGER or (function in _EITHER and all(deciding))
