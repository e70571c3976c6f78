"""Reals that follow from symbolic sizes, such as `height * 0.7`, and the sizes that they are rounded to.

Such a real is an expression of `SizeValue` and `Number`, which a kernel can compute as it is.
"""

from typing import NamedTuple

from cldnn.primitives.core.float_bits import SIGN_BIT, bits_of
from cldnn.primitives.core.sizes import applied, is_symbolic
from cldnn.primitives.expr.expression import Call, Expr, Number, SizeValue, call

_FINEST_EXACT = 256
"""Multiples of its reciprocal are exact in f32 up to 65,536."""


class _Ratio(NamedTuple):
    numerator: int
    denominator: int


def rounded(function: str, value: Expr) -> int:
    """By "floor", "ceil", "round" or "whole". A ratio gives a polynomial, which other sizes may equal."""
    if function != "round" and (ratio := _ratio(value)) and ratio.denominator >= 0:
        count, size = ratio
        rounds_up = function == "ceil" or (function == "whole" and count < 0)
        return (count + size - 1) // size if rounds_up else count // size
    bits = _bits(value if function == "whole" else call(function, value))
    return applied("magnitude", bits) * (1 if bits < SIGN_BIT else -1)


def as_size(value: Expr) -> int | None:
    """The size that it always equals, if there is one."""
    ratio = _exact_ratio(value)
    return (
        ratio.numerator // ratio.denominator if ratio and ratio.numerator % ratio.denominator == 0 else None
    )


def _ratio(value: Expr) -> _Ratio | None:
    """A last division may be inexact: its error is too small to pass a whole number."""
    if isinstance(value, Call) and value.function == "div":
        a, b = map(_exact_ratio, value.arguments)
        if a and b and b.numerator:
            return _Ratio(a.numerator * b.denominator, a.denominator * b.numerator)
    return _exact_ratio(value)


def _exact_ratio(value: Expr) -> _Ratio | None:
    """If f32 computes it without rounding."""
    ratio = None
    match value:
        case SizeValue():
            ratio = _Ratio(value.value, 1)
        case Number() if abs(value.value) < SIGN_BIT:
            ratio = _Ratio(*value.value.as_integer_ratio())
        case Call(function, arguments):
            match function, *map(_exact_ratio, arguments):
                case "negative", (a, b):
                    ratio = _Ratio(-a, b)
                case "add" | "sub", (a, b), (c, d):
                    ratio = _Ratio(a * d + (c if function == "add" else -c) * b, b * d)
                case "mul", (a, b), (c, d):
                    ratio = _Ratio(a * c, b * d)
                case "div", (a, b), (c, d) if not is_symbolic(c) and c > 0 and c.bit_count() == 1:
                    ratio = _Ratio(a * d, b * c)
    return ratio if ratio and ratio.denominator <= _FINEST_EXACT else None


def _bits(value: Expr) -> int:
    if isinstance(value, Call):
        return applied(f"f32_{value.function}", *map(_bits, value.arguments))
    assert isinstance(value, Number | SizeValue)
    return bits_of(value.value) if isinstance(value, Number) else applied("f32", value.value)
