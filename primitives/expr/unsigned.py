"""Rewrites expressions over u64 for kernels, which hold its bits in a signed integer."""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto

from cldnn.primitives.core.dtypes import WIDE_INTEGERS, DType
from cldnn.primitives.expr.expression import At, Call, Expr, Noise, Number, Read, call, number, real, select
from cldnn.primitives.expr.functions import TESTS, computes_integers

_TOP_BIT = -(2**63)


class _Kind(Enum):
    real = auto()
    signed = auto()
    unsigned = auto()


def in_signed_arithmetic(term: Expr, dtype_of: Callable[[str], DType], result: DType) -> Expr:
    """`term`, which may read u64 tensors, as the value of a tensor of `result`."""
    value, kind = _rewritten(term, dtype_of)
    return _as_real(value) if kind == _Kind.unsigned and result not in WIDE_INTEGERS else value


def flipped(x: Expr) -> Expr:
    """Turns the order of unsigned integers into that of signed ones, and back."""
    return call("bit_xor", x, _TOP_BIT)


def from_real(x: Expr) -> Expr:
    return select(call("lt", x, 2.0**63), call("whole", x), flipped(call("whole", x - 2.0**63)))


def _rewritten(expr: Expr, dtype_of: Callable[[str], DType]) -> tuple[Expr, _Kind]:
    match expr:
        case Call():
            return _applied(expr.function, [_rewritten(x, dtype_of) for x in expr.arguments])
        case Number() if expr.is_integer and expr.value >= 2**63:
            return number(expr.value - 2**64), _Kind.unsigned
        case Number() if not expr.is_integer:
            return expr, _Kind.real
        case Read() if isinstance(expr, Noise) or dtype_of(expr.node) not in WIDE_INTEGERS:
            return expr, _Kind.real
        case Read() if dtype_of(expr.node) == DType.u64:
            wraps = isinstance(expr, At) and 2**63 <= expr.fill < 2**64
            return replace(expr, fill=int(expr.fill) - 2**64) if wraps else expr, _Kind.unsigned  # type: ignore[attr-defined, call-arg]
    return expr, _Kind.signed


def _applied(function: str, arguments: list[tuple[Expr, _Kind]]) -> tuple[Expr, _Kind]:
    values, kinds = zip(*arguments, strict=True)
    if not computes_integers(function, [kind != _Kind.real for kind in kinds]):
        reals = (_as_real(x) if kind == _Kind.unsigned else x for x, kind in arguments)
        return call(function, *reals), _Kind.real
    if _Kind.unsigned not in kinds[function == "select" :]:
        return call(function, *values), _Kind.real if function in TESTS else _Kind.signed
    value = _UNSIGNED[function](*values) if function in _UNSIGNED else call(function, *values)
    return value, _Kind.real if function in TESTS else _Kind.unsigned


def _ordered(function: str) -> Callable[[Expr, Expr], Expr]:
    return lambda x, y: call(function, flipped(x), flipped(y))


def _halved(x: Expr) -> Expr:
    return call("bit_and", call("shift_right", x, 1), 2**63 - 1)


def _shifted_right(x: Expr, count: Expr) -> Expr:
    return select(count, call("shift_right", _halved(x), count - 1), x)


def _quotient(x: Expr, y: Expr) -> Expr:
    """Half of `x` is not negative, and its doubled quotient is at most 1 too small."""
    estimate = select(call("lt", y, 0), 0, call("quotient", _halved(x), y) * 2)
    return select(y, estimate + select(_ordered("ge")(x - estimate * y, y), 1, 0), 0)


def _remainder(x: Expr, y: Expr) -> Expr:
    return select(y, x - _quotient(x, y) * y, 0)


def _as_real(x: Expr) -> Expr:
    """The lowest bit is kept, since it can decide the rounding."""
    return select(call("lt", x, 0), real(call("bit_or", _halved(x), call("bit_and", x, 1))) * 2, real(x))


_UNSIGNED: dict[str, Callable[..., Expr]] = {
    **{function: _ordered(function) for function in ("lt", "le", "gt", "ge")},
    "max": lambda x, y: flipped(_ordered("max")(x, y)),
    "min": lambda x, y: flipped(_ordered("min")(x, y)),
    "abs": lambda x: x,
    "relu": lambda x: x,
    "sign": lambda x: select(x, 1, 0),
    "shift_right": _shifted_right,
    "quotient": _quotient,
    "floor_div": _quotient,
    "mod": _remainder,
    "floor_mod": _remainder,
}
