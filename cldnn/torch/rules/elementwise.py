"""Arithmetic, logic, activations and conversion, element by element."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cldnn import primitives as p
from cldnn.onnx.rules.arithmetic import converted
from cldnn.onnx.value import Value
from cldnn.primitives.core.dtypes import NARROW_FLOATS, DType
from cldnn.primitives.core.sizes import is_symbolic
from cldnn.primitives.expr.derivatives import differentiate
from cldnn.primitives.expr.expression import Expr, Read, call, clamp, select, to_integer
from cldnn.torch.context import RULES, Argument, AtenContext, require, rule

_ACTIVATIONS = {"silu": "silu", "mish": "mish", "hardswish": "hard_swish"}
_ROUNDING: dict[str, Callable[[Expr], Expr]] = {
    "floor": lambda x: call("floor", x),
    "ceil": lambda x: call("ceil", x),
    "round.default": lambda x: call("round", x),
    "trunc": lambda x: select(call("lt", x, 0), call("ceil", x), call("floor", x)),
}
_SAME_NAMES = "abs acos acosh asin asinh atan atanh cos cosh erf erfc exp expm1 log log1p log2 relu rsqrt sin"


def _function(name: str) -> Callable[..., Expr]:
    return lambda *arguments: call(name, *arguments)


def _has_sign_bit(x: Expr) -> Expr:
    """Minus zero has it. That of NaN is not seen."""
    return call("or", call("lt", x, 0), call("lt", 1 / x, 0))


def _unless_nan(function: str) -> Callable[..., Expr]:
    return lambda x, y: select(call("ne", x, x), y, select(call("ne", y, y), x, call(function, x, y)))


def _atan2(y: Expr, x: Expr) -> Expr:
    slope = select(call("eq", call("abs", x), call("abs", y)), select(y, 1.0, 0.0), call("abs", y / x))
    angle = select(_has_sign_bit(x), math.pi - call("atan", slope), call("atan", slope))
    return select(_has_sign_bit(y), -angle, angle)


_IN_RESULT_TYPE: dict[str, Callable[..., Expr]] = {
    **{name: _function(name) for name in (*_SAME_NAMES.split(), "sinh", "sqrt", "tan", "tanh")},
    "neg": _function("negative"),
    "sigmoid": _function("logistic"),
    "sign": lambda x: to_integer(call("gt", x, 0) - call("lt", x, 0)),
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: call("pow", 2.0, x),
    "log10": lambda x: call("log", x) * (1 / math.log(10)),
    "mul": _function("mul"),
    "add": lambda x, y, alpha: x + _scaled(y, alpha),
    "sub": lambda x, y, alpha: x - _scaled(y, alpha),
    "div.Tensor": _function("div"),
    "div.Scalar": _function("div"),
    # PyTorch writes these two after its decompositions, for arithmetic on Python's floats.
    "true_divide": _function("div"),
    "square": lambda x: x * x,
    "maximum": _function("max"),
    "minimum": _function("min"),
    "fmax": _unless_nan("max"),
    "fmin": _unless_nan("min"),
    "copysign": lambda x, y: call("abs", x) * select(_has_sign_bit(y), -1.0, 1.0),
    "fmod": _function("mod"),
    "remainder": _function("floor_mod"),
    "atan2": _atan2,
    "bitwise_and": _function("bit_and"),
    "bitwise_or": _function("bit_or"),
    "bitwise_xor": _function("bit_xor"),
    "hardtanh": clamp,
    "hardsigmoid": lambda x: clamp(x * (1 / 6) + 0.5, 0, 1),
    "leaky_relu": lambda x, slope: select(call("gt", x, 0), x, x * slope),
    "elu": lambda x, a, scale, inner: select(call("gt", x, 0), x, call("expm1", x * inner) * a) * scale,
    "softplus": lambda x, beta, limit: select(
        call("gt", x * beta, limit), x, call("softrelu", x * beta) / beta
    ),
    "threshold_backward": lambda grad, x, limit: select(call("le", x, limit), 0, grad),
    "sigmoid_backward": lambda grad, y: grad * y * (1 - y),
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
}
_ON_TRUTHS: dict[str, Callable[..., Expr]] = {
    "logical_not": lambda x: call("eq", x, 0),
    "logical_and": lambda x, y: call("and", call("ne", x, 0), call("ne", y, 0)),
    "logical_or": lambda x, y: call("or", call("ne", x, 0), call("ne", y, 0)),
    "logical_xor": lambda x, y: call("ne", call("ne", x, 0), call("ne", y, 0)),
    "signbit": _has_sign_bit,
    "isnan": lambda x: call("ne", x, x),
    "isinf": lambda x: call("eq", call("abs", x), math.inf),
}


def _scaled(x: Expr, factor: Expr) -> Expr:
    return x if getattr(factor, "value", None) == 1 else x * factor


def _in_result_type(formula: Callable[..., Expr]) -> Callable[..., Value]:
    return lambda g, *arguments: g.as_result(formula(*map(g.read, arguments)))


def _on_truths(formula: Callable[..., Expr]) -> Callable[..., Value]:
    return lambda g, *inputs: g.as_result(formula(*(x.read for x in inputs)))


def _rounding(formula: Callable[[Expr], Expr]) -> Callable[..., Value]:
    return lambda g, x: g.as_result(formula(x.read)) if x.is_float else x


def _comparison(test: str) -> Callable[..., Value]:
    def compare(g: AtenContext, x: Value, y: Argument) -> Value:
        if isinstance(y, Value):
            return g.as_result(call(test, x.read, y.read))
        if x.dtype in NARROW_FLOATS and not is_symbolic(y):  # PyTorch rounds the number first.
            y = float(np.array(y, np.float32).astype(x.dtype.numpy))
        return g.as_result(call(test, x.read, g.read(y, DType.f32 if isinstance(y, float) else x.dtype)))

    return compare


RULES.update({name: _in_result_type(formula) for name, formula in _IN_RESULT_TYPE.items()})
RULES.update({name: _on_truths(formula) for name, formula in _ON_TRUTHS.items()})
RULES.update({name: _rounding(formula) for name, formula in _ROUNDING.items()})
RULES.update({test: _comparison(test) for test in ("eq", "ne", "lt", "le", "gt", "ge")})


@rule("gelu", *_ACTIVATIONS)
def activation(g: AtenContext, x: Value, approximate: str = "none") -> Value:
    return g.add(p.Activation, x, _activation_of(g, approximate))


@rule("gelu_backward", "silu_backward", "mish_backward")
def activation_backward(g: AtenContext, grad: Value, x: Value, approximate: str = "none") -> Value:
    formula = p.Activation("y", x.id, _activation_of(g, approximate)).expression()
    return g.as_result(differentiate(formula, grad.read)[Read(x.id)])


def _activation_of(g: AtenContext, approximate: str) -> str:
    name = g.node.target.overloadpacket.__name__.removesuffix("_backward")
    return _ACTIVATIONS.get(name, "gelu_tanh" if approximate == "tanh" else "gelu")


@rule("div.Tensor_mode", "div.Scalar_mode")
def divide(g: AtenContext, x: Argument, y: Argument, rounding: str | None) -> Value:
    a, b = g.read(x), g.read(y)
    if rounding == "floor" and g.result.is_float:
        # As Python does it, which differs from floor(a / b) where the quotient rounds up to a whole number.
        return g.as_result(select(b, call("round", (a - call("floor_mod", a, b)) / b), a / b))
    if rounding == "trunc":
        return g.as_result(_ROUNDING["trunc"](a / b) if g.result.is_float else call("quotient", a, b))
    return g.as_result(a // b if rounding else a / b)


@rule("round.decimals")
def round_to(g: AtenContext, x: Value, decimals: int) -> Value:
    unit = 10.0 ** abs(decimals)
    return g.as_result(
        call("round", x.read / unit) * unit if decimals < 0 else call("round", x.read * unit) / unit
    )


@rule("pow")
def power(g: AtenContext, base: Argument, exponent: Argument) -> Value:
    x = g.read(base)
    if not g.result.is_float:
        return g.as_result(call("int_pow", x, g.read(exponent)))
    # These are common, and pow is slow.
    quick = {1: x, 2: x * x, 3: x * x * x, 0.5: call("sqrt", x), -0.5: call("rsqrt", x), -1: 1 / x}
    return g.as_result(quick.get(exponent, call("pow", x, g.read(exponent))))  # type: ignore[arg-type]


@rule("clamp")
def limit(g: AtenContext, x: Value, low: Argument | None, high: Argument | None) -> Value:
    value = g.read(x) if low is None else call("max", g.read(x), g.read(low))
    return g.as_result(value if high is None else call("min", value, g.read(high)))


@rule("where.self")
def where(g: AtenContext, condition: Value, x: Value, y: Value) -> Value:
    return g.as_result(select(Read(condition.id), g.read(x), g.read(y)))


@rule("bitwise_not")
def bitwise_not(g: AtenContext, x: Value) -> Value:
    return g.as_result(call("not", x.read) if x.dtype == DType.bool else -1 - x.read)


@rule("_to_copy", "prims.convert_element_type")
def convert(g: AtenContext, x: Value, *unused: Any) -> Value:
    return converted(g, x, g.result.dtype)


@rule("copy")
def copy(g: AtenContext, target: Value, source: Value, *unused: Any) -> Value:
    require(isinstance(source, Value), "for a number")
    return g.by_onnx("Expand", converted(g, source, target.dtype), target.shape)
