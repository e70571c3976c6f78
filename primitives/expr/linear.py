"""Recognises affine index expressions, which kernels turn into plain addresses instead of gathers."""

from collections import Counter
from typing import NamedTuple

from cldnn.primitives.expr.expression import Call, Expr, Number, SizeValue


class Linear(NamedTuple):
    """An affine form: integer coefficients by variable, plus a constant."""

    terms: dict[Expr, int]
    constant: int

    def times(self, factor: int) -> "Linear":
        terms = {variable: coefficient * factor for variable, coefficient in self.terms.items() if factor}
        return Linear(terms, self.constant * factor)

    def plus(self, other: "Linear") -> "Linear":
        terms = Counter(self.terms)
        terms.update(other.terms)
        return Linear({variable: c for variable, c in terms.items() if c}, self.constant + other.constant)


def linear_form(expr: Expr, variable: type[Expr] | tuple[type[Expr], ...]) -> Linear | None:
    """`expr` as an affine form in its leaves of the class `variable`, or None if it is not one."""
    if isinstance(expr, variable):
        return Linear({expr: 1}, 0)
    if isinstance(expr, Number) and expr.is_integer:
        return Linear({}, int(expr.value))
    if isinstance(expr, SizeValue):
        return Linear({}, expr.value)
    if isinstance(expr, Call):
        match expr.function, *(linear_form(argument, variable) for argument in expr.arguments):
            case "negative", Linear() as x:
                return x.times(-1)
            case "add", Linear() as x, Linear() as y:
                return x.plus(y)
            case "sub", Linear() as x, Linear() as y:
                return x.plus(y.times(-1))
            case "mul", Linear() as x, Linear() as y if not (x.terms and y.terms):
                return x.times(y.constant) if x.terms else y.times(x.constant)
    return None
