"""Differentiates expressions, which gives every elementwise primitive its gradient."""

import math
from collections.abc import Callable
from functools import reduce
from operator import add

from cldnn.primitives.errors import Error
from cldnn.primitives.expression import Call, Expr, Number, Read, call, nodes_read, select
from cldnn.primitives.functions import TESTS


def _extreme(beats: str) -> Callable[..., tuple[Expr, Expr | None]]:
    """As in PyTorch, tensors that tie share the gradient, and a value at its bound gets none."""

    def rule(g: Expr, _: Expr, x: Expr, y: Expr) -> tuple[Expr, Expr | None]:
        if isinstance(y, Number):
            return select(call(beats, x, y), g, 0), None
        # Each gradient holds `g` once, or it would double in size with each input of an Eltwise.
        share = g * select(call("eq", x, y), 0.5, 1)
        return select(call(beats, y, x), 0, share), select(call(beats, x, y), 0, share)

    return rule


def _power(g: Expr, out: Expr, x: Expr, y: Expr) -> tuple[Expr, Expr]:
    return select(y, g * y * call("pow", x, y - 1), 0), select(x, g * out * call("log", x), 0)


def _bell(x: Expr) -> Expr:
    return call("exp", -(x * x)) * (2 / math.sqrt(math.pi))


# From the result's gradient, the result and the arguments, to the arguments' gradients.
# Rules use the result where they can, so that the input need not be kept.
_RULES: dict[str, Callable[..., tuple[Expr | None, ...]]] = {
    "add": lambda g, out, x, y: (g, g),
    "sub": lambda g, out, x, y: (g, -g),
    "mul": lambda g, out, x, y: (g * y, g * x),
    "div": lambda g, out, x, y: (g / y, -g * out / y),
    "max": _extreme("gt"),
    "min": _extreme("lt"),
    "pow": _power,
    "mod": lambda g, out, x, y: (g, g * (out - x) / y),
    "floor_mod": lambda g, out, x, y: (g, g * (out - x) / y),
    "real": lambda g, out, x: (g,),
    "select": lambda g, out, condition, x, y: (None, select(condition, g, 0), select(condition, 0, g)),
    "negative": lambda g, out, x: (-g,),
    "abs": lambda g, out, x: (g * (call("gt", x, 0) - call("lt", x, 0)),),
    "sqrt": lambda g, out, x: (g * 0.5 / out,),
    "rsqrt": lambda g, out, x: (g * -0.5 * out * out * out,),
    "exp": lambda g, out, x: (g * out,),
    "expm1": lambda g, out, x: (select(g, g * (out + 1), 0),),  # elu's unused branch may overflow.
    "log": lambda g, out, x: (g / x,),
    "log1p": lambda g, out, x: (g / (x + 1),),
    "log2": lambda g, out, x: (g / (x * math.log(2)),),
    "sin": lambda g, out, x: (g * call("cos", x),),
    "cos": lambda g, out, x: (-g * call("sin", x),),
    "tan": lambda g, out, x: (g * (1 + out * out),),
    "asin": lambda g, out, x: (g * call("rsqrt", 1 - x * x),),
    "acos": lambda g, out, x: (-g * call("rsqrt", 1 - x * x),),
    "atan": lambda g, out, x: (g / (1 + x * x),),
    "sinh": lambda g, out, x: (g * call("cosh", x),),
    "cosh": lambda g, out, x: (g * call("sinh", x),),
    "tanh": lambda g, out, x: (g * (1 - out * out),),
    "asinh": lambda g, out, x: (g * call("rsqrt", x * x + 1),),
    "acosh": lambda g, out, x: (g * call("rsqrt", x * x - 1),),
    "atanh": lambda g, out, x: (g / (1 - x * x),),
    "erf": lambda g, out, x: (g * _bell(x),),
    "erfc": lambda g, out, x: (-g * _bell(x),),
    "relu": lambda g, out, x: (select(call("le", out, 0), 0, g),),
    "logistic": lambda g, out, x: (g * out * (1 - out),),
    "softrelu": lambda g, out, x: (g * call("logistic", x),),
}
_CONSTANT = {*TESTS, "sign", "whole"} - {"not"}
"""Masks and indices count as constants."""


def differentiate(expr: Expr, grad: Expr, value: Expr | None = None) -> dict[Read, Expr]:
    """The gradient of each value that `expr` reads. `value` may name where its own result is stored."""
    found: dict[Read, list[Expr]] = {}

    def descend(expr: Expr, grad: Expr, value: Expr) -> None:
        if isinstance(expr, Read):
            found.setdefault(expr, []).append(grad)
        elif isinstance(expr, Call) and expr.function not in _CONSTANT and nodes_read(expr):
            if expr.function not in _RULES:
                raise Error(f"{expr.function} has no gradient; use a differentiable function")
            for argument, inner in zip(
                expr.arguments, _RULES[expr.function](grad, value, *expr.arguments), strict=True
            ):
                if inner is not None:
                    descend(argument, inner, argument)

    descend(expr, grad, value or expr)
    return {read: reduce(add, terms) for read, terms in found.items()}
