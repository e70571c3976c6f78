"""Tidies an expression into which others have been inlined.

Exporters build masks and indices from `arange`. Once that is in line, a gather often turns out to be an
affine access, and a comparison to be always true.
"""

from dataclasses import replace

from cldnn.kernel_selector.ir.elements import Lookup, Position
from cldnn.kernel_selector.ir.indexing import Index
from cldnn.primitives.core.sizes import always_at_most
from cldnn.primitives.expr.expression import Call, Expr, Number, SizeValue, number
from cldnn.primitives.expr.functions import CONVERSIONS, TESTS

_LARGEST_NUMBER = 2**20
"""Larger ones might take an index beyond 32 bits, where the gather computed it in 64."""


def simplified(expr: Expr) -> Expr:
    if isinstance(expr, Call):
        return _simplified_call(Call(expr.function, tuple(map(simplified, expr.arguments))))
    if not isinstance(expr, Lookup):
        return expr
    indices, computed = list(expr.element.indices), []
    for axis, index in expr.computed:
        if (line := affine(index := simplified(index))) is None:
            computed.append((axis, index))
        else:
            indices[axis] = line
    element = replace(expr.element, indices=tuple(indices))
    return Lookup(element, tuple(computed)) if computed else element


def _simplified_call(expr: Call) -> Expr:
    match expr:
        case Call("ge" | "lt" | "gt" | "le" as test, (x, y)) if (a := affine(x)) and (b := affine(y)):
            if test in ("ge", "lt") and always_at_most(0, (a - b).lowest):
                return number(float(test == "ge"))
            # One comparison in 32 bits, where the exporter had arithmetic in 64.
            return Call(test, (Position(Index((a - b).terms)), number((b - a).constant)))
        case Call("ne", (x, Number(value=0))) if truth := _as_truth(x):
            return truth
        case Call("and", (Number() as known, x) | (x, Number() as known)) if known.value:
            return _simplified_call(Call("ne", (x, number(0))))
    return expr


def _as_truth(expr: Expr) -> Expr | None:
    """The same as a real 1 or 0, if it can have no other value."""
    match expr:
        case Number(value=0 | 1 as value):
            return number(float(value))
        case Call(function, (x,)) if function in CONVERSIONS:
            return _as_truth(x)
    return expr if isinstance(expr, Call) and expr.function in TESTS else None


def affine(expr: Expr) -> Index | None:
    match expr:
        case Position(index):
            return index
        case SizeValue(size):
            return Index(constant=size)
        case Number() if expr.is_integer and abs(expr.value) <= _LARGEST_NUMBER:
            return Index(constant=int(expr.value))
        case Call("whole" | "long", (x,)):
            return affine(x)
        case Call("select", (Number(value=0), Call("add", (_, Number() | SizeValue())), otherwise)):
            return affine(otherwise)  # An index that would count from the end, if it were negative.
        case Call("add" | "sub" | "mul" as function, (x, y)) if (a := affine(x)) and (b := affine(y)):
            if function != "mul":
                return a + b if function == "add" else a - b
            return a * b.constant if b in (Index(), Index(constant=1)) else None
    return None
