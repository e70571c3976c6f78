"""Turns a gather whose indices turn out to be affine, as those from `arange` are, into a plain access."""

from dataclasses import replace

from cldnn.kernel_selector.ir.elements import Lookup, Position
from cldnn.kernel_selector.ir.indexing import Index
from cldnn.primitives.core.sizes import always_at_most
from cldnn.primitives.expr.expression import Call, Expr, Number, SizeValue

_LARGEST_NUMBER = 2**20
"""Larger ones might take an index beyond 32 bits, where the gather computed it in 64."""


def with_affine_lookups(expr: Expr) -> Expr:
    if isinstance(expr, Call):
        return Call(expr.function, tuple(map(with_affine_lookups, expr.arguments)))
    if not isinstance(expr, Lookup):
        return expr
    indices, computed = list(expr.element.indices), []
    for axis, index in expr.computed:
        if (affine := _affine(index := with_affine_lookups(index))) is None:
            computed.append((axis, index))
        else:
            indices[axis] = affine
    element = replace(expr.element, indices=tuple(indices))
    return Lookup(element, tuple(computed)) if computed else element


def _affine(expr: Expr) -> Index | None:
    match expr:
        case Position(index):
            return index
        case SizeValue(size):
            return Index(constant=size)
        case Number() if expr.is_integer and abs(expr.value) <= _LARGEST_NUMBER:
            return Index(constant=int(expr.value))
        case Call("whole" | "long", (x,)):
            return _affine(x)
        case Call("select", (Call("lt", (x, Number("0"))), _, otherwise)):
            index = _affine(x)
            return _affine(otherwise) if index and always_at_most(0, index.lowest) else None
        case Call("add" | "sub" | "mul" as function, (x, y)) if (a := _affine(x)) and (b := _affine(y)):
            if function != "mul":
                return a + b if function == "add" else a - b
            return a * b.constant if b in (Index(), Index(constant=1)) else None
    return None
