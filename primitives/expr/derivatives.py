"""Differentiates expressions, which gives every elementwise primitive its gradient."""

import math
from collections.abc import Callable
from functools import reduce
from operator import add

from cldnn.primitives.core.errors import Error
from cldnn.primitives.expr.expression import Call, Expr, Number, Read, SizeValue, call, nodes_read, select
from cldnn.primitives.expr.functions import TESTS


def _extreme(beats: str) -> Callable[..., tuple[Expr, Expr | None]]:
    """As in PyTorch, tensors that tie share the gradient, and a value at its bound gets none."""

    def rule(g: Expr, _: Expr, x: Expr, y: Expr) -> tuple[Expr, Expr | None]:
        if isinstance(y, Number):
            return select(call(beats, x, y), g, 0), None
        # Each gradient holds `g` once, or it would double in size with each input of an Eltwise.
        share = g * select(call("eq", x, y), 0.5, 1)
        return select(call(beats, y, x), 0, share), select(call(beats, x, y), 0, share)

    return rule


def chain(grad: Expr, slope: Expr) -> Expr:
    """The chain rule's product, in which zero absorbs infinity and NaN.

    So the pole of a branch that was not taken stays out of the gradient, as does that of a norm's root.
    """
    return call("absorbing_mul", grad, slope)


def root_of_sum(total: Expr, degree: int = 2) -> Expr:
    """The root that ends a norm. As in PyTorch its gradient at zero is zero, even after underflow."""
    return select(total, call("sqrt", total) if degree == 2 else call("pow", total, 1 / degree), 0)


def _product(g: Expr, _: Expr, x: Expr, y: Expr) -> tuple[Expr, Expr | None]:
    # Only a plain product, once it is summed, can run as a matrix product.
    return (chain(g, x * 2), None) if x == y else (g * y, g * x)


def _quotient(g: Expr, out: Expr, x: Expr, y: Expr) -> tuple[Expr, Expr]:
    return g / y if isinstance(y, Number | SizeValue) else chain(g, 1 / y), chain(g, -out / y)


def _power(g: Expr, out: Expr, x: Expr, y: Expr) -> tuple[Expr, Expr]:
    return chain(g, chain(y, call("pow", x, y - 1))), chain(g, select(x, out * call("log", x), 0))


def _remainder(g: Expr, out: Expr, x: Expr, y: Expr) -> tuple[Expr, Expr]:
    return g, chain(g, (out - x) / y)


def _sech_squared(x: Expr) -> Expr:
    """1 - tanh(x)^2 would cancel where that is near 1."""
    tail = call("logistic", call("abs", x) * -2)
    return tail * (1 - tail) * 4


def _bell(x: Expr) -> Expr:
    return call("exp", -(x * x)) * (2 / math.sqrt(math.pi))


def _chained(slope: Callable[[Expr, Expr], Expr]) -> Callable[..., tuple[Expr]]:
    return lambda g, out, x: (chain(g, slope(out, x)),)


# From the result and the argument. They use the result where they can, so that the input need not be kept.
_SLOPES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "abs": lambda out, x: call("gt", x, 0) - call("lt", x, 0),
    "sqrt": lambda out, x: 0.5 / out,
    "rsqrt": lambda out, x: -0.5 * out * out * out,
    "exp": lambda out, x: out,
    "expm1": lambda out, x: out + 1,
    "log": lambda out, x: 1 / x,
    "log1p": lambda out, x: 1 / (x + 1),
    "log2": lambda out, x: 1 / (x * math.log(2)),
    "sin": lambda out, x: call("cos", x),
    "cos": lambda out, x: -call("sin", x),
    "tan": lambda out, x: 1 + out * out,
    "asin": lambda out, x: call("rsqrt", 1 - x * x),
    "acos": lambda out, x: -call("rsqrt", 1 - x * x),
    "atan": lambda out, x: 1 / (1 + x * x),
    "sinh": lambda out, x: call("cosh", x),
    "cosh": lambda out, x: call("sinh", x),
    "tanh": lambda out, x: _sech_squared(x),
    "asinh": lambda out, x: call("rsqrt", x * x + 1),
    "acosh": lambda out, x: call("rsqrt", x * x - 1),
    "atanh": lambda out, x: 1 / (1 - x * x),
    "erf": lambda out, x: _bell(x),
    "erfc": lambda out, x: -_bell(x),
    "logistic": lambda out, x: out * (1 - out),
    "softrelu": lambda out, x: call("logistic", x),
}
# From the result's gradient, the result and the arguments, to the arguments' gradients.
_RULES: dict[str, Callable[..., tuple[Expr | None, ...]]] = {
    "add": lambda g, out, x, y: (g, g),
    "sub": lambda g, out, x, y: (g, -g),
    "mul": _product,
    "div": _quotient,
    "max": _extreme("gt"),
    "min": _extreme("lt"),
    "pow": _power,
    "mod": _remainder,
    "floor_mod": _remainder,
    "real": lambda g, out, x: (g,),
    "select": lambda g, out, condition, x, y: (None, select(condition, g, 0), select(condition, 0, g)),
    "negative": lambda g, out, x: (-g,),
    "relu": lambda g, out, x: (select(call("le", out, 0), 0, g),),
    **{function: _chained(slope) for function, slope in _SLOPES.items()},
}
_CONSTANT = {*TESTS, "sign", "whole"} - {"not"}
"""Masks and indices count as constants."""


def differentiate(
    expr: Expr, grad: Expr, value: Expr | None = None, of: Read | None = None
) -> dict[Read, Expr]:
    """The gradient of each value that `expr` reads, or just `of` one. `value` may name its stored result."""
    found: dict[Read, list[Expr]] = {}

    def descend(expr: Expr, grad: Expr, value: Expr) -> None:
        if of is not None and of not in expr.leaves():
            return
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
