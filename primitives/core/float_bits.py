"""Arithmetic in f32 on numbers that are held as their bits, so that a size can depend on its result.

A model that scales a height by 0.7 means the product in f32, where 10 * 0.7 is 7.
"""

import math
import operator
from collections.abc import Callable
from struct import Struct

SIGN_BIT = 2**31
_REAL, _BITS = Struct("f"), Struct("I")
_NAN = 0x7FC00000


def bits_of(value: float) -> int:
    """Of the nearest f32."""
    return _BITS.unpack(_REAL.pack(value))[0]  # type: ignore[no-any-return]


def _value_of(bits: int) -> float:
    return _REAL.unpack(_BITS.pack(bits))[0]  # type: ignore[no-any-return]


def _on_bits(function: Callable[..., float]) -> Callable[..., int]:
    def applied(*arguments: int) -> int:
        try:
            return bits_of(function(*map(_value_of, arguments)))
        except (ArithmeticError, ValueError):
            return _NAN

    return applied


def _magnitude(bits: int) -> int:
    """Without its sign and its fraction. What is not finite gives 0, as a size divided by zero does."""
    return int(abs(value)) if math.isfinite(value := _value_of(bits)) else 0


FUNCTIONS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "negative": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
    "sqrt": math.sqrt,
    "pow": math.pow,
    "floor": math.floor,
    "ceil": math.ceil,
    "round": round,
}
OPERATIONS: dict[str, Callable[..., int]] = {
    "f32": bits_of,
    "magnitude": _magnitude,
    **{f"f32_{name}": _on_bits(function) for name, function in FUNCTIONS.items()},
}
