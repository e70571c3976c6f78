"""Interval analysis: bounds on an expression's value, from its functions and its tensors' dtypes."""

import math

from cldnn.kernel_selector.ir.elements import Element, Lookup
from cldnn.primitives.core.dtypes import LARGEST_F16, DType
from cldnn.primitives.expr.expression import Call, Expr, Number

_WITHIN_ONE = {"logistic", "tanh", "erf", "sin", "cos", "sign"}


def interval(expr: Expr) -> tuple[float, float]:
    """The lowest and the highest finite value that `expr` can have."""
    match expr:
        case Number():
            return expr.value, expr.value
        case Lookup():
            return interval(expr.element)
        case Element() if expr.tensor.dtype == DType.f16:
            return min(-LARGEST_F16, expr.fill), max(LARGEST_F16, expr.fill)
        case Call(function, _) if function in _WITHIN_ONE:
            return -1, 1
        case Call("real", (x,)):
            return interval(x)
        case Call("relu", (x,)):
            return 0, max(0, interval(x)[1])
        case Call("max" | "min" as function, (x, y)):
            low, high = map(max if function == "max" else min, interval(x), interval(y))
            return low, high
    return -math.inf, math.inf
