"""Arithmetic, logic and conversion, element by element."""

import math
from functools import reduce
from typing import Literal

import numpy as np
from onnx import TensorProto

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.doubles import exact
from cldnn.onnx.rule import rule
from cldnn.onnx.tensors import DTYPES, ElementType
from cldnn.onnx.value import Double, Value
from cldnn.primitives.core.dtypes import NARROW_FLOATS, DType
from cldnn.primitives.expr.expression import (
    call,
    select,
    to_integer,
)
from cldnn.primitives.expr.functions import truncated
from cldnn.primitives.ops.eltwise import broadcast

_MODES = {"Add": "sum", "Sum": "sum", "Sub": "sub", "Mul": "prod", "Div": "div", "Max": "max", "Min": "min"}
_ON_INTEGERS = {
    **{operator: operator.lower() for operator in ("Add", "Sub", "Mul", "Max", "Min")},
    **{f"Bitwise{name}": f"bit_{name.lower()}" for name in ("And", "Or", "Xor")},
    "Sum": "add",
    "Div": "quotient",
}
_TESTS = {
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "And": "and",
    "Or": "or",
    "Xor": "ne",
}


@rule(*_ON_INTEGERS)
def combine(g: Context, *inputs: Value) -> Value:
    def pair(a: Value, b: Value) -> Value:
        if a.is_float or a.dtype != b.dtype:
            return g.add(p.Eltwise, [a, b], _MODES[g.operator])
        return g.map(call(_ON_INTEGERS[g.operator], a.read, b.read), a.dtype)

    return reduce(pair, inputs)


@rule("Mean")
def mean(g: Context, *inputs: Value) -> Value:
    total = reduce(lambda a, b: g.add(p.Eltwise, [a, b], "sum"), inputs)
    return g.map(total.read / len(inputs), total.dtype)


@rule("Pow")
def power(g: Context, x: Value, y: Value) -> Value:
    value = call("pow", x.read, y.read)
    if not x.is_float:
        is_integer = call("eq", to_integer(y.read), y.read)
        value = select(is_integer, call("int_pow", x.read, y.read), to_integer(value))
    elif y.size == 1 and (exponent := g.known(y)) is not None:
        # Norms and GELU are exported with these, and pow is slow.
        value = {2: x.read * x.read, 3: x.read * x.read * x.read}.get(exponent.item(), value)
    return g.compute(value, broadcast(x.shape, y.shape), x.dtype)


@rule("Mod")
def mod(g: Context, x: Value, y: Value, *, fmod: Literal[0, 1]) -> Value:
    return g.map(call("mod" if fmod else "floor_mod", x.read, y.read), x.dtype)


@rule("BitShift")
def bit_shift(g: Context, x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return g.map(call(f"shift_{direction.lower()}", x.read, y.read), x.dtype)


@rule("BitwiseNot")
def bitwise_not(g: Context, x: Value) -> Value:
    return g.map(-1 - x.read, x.dtype)


@rule(*_TESTS)
def compare(g: Context, a: Value, b: Value) -> Value:
    return g.add(p.Eltwise, [a, b], _TESTS[g.operator])


@rule("Not")
def logical_not(g: Context, x: Value) -> Value:
    return g.map(call("not", x.read), DType.bool)


@rule("IsNaN")
def is_nan(g: Context, x: Value) -> Value:
    return g.map(call("ne", x.read, x.read), DType.bool)


@rule("IsInf")
def is_inf(g: Context, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    below, above = (call("eq", x.read, side) for side in (-math.inf, math.inf))
    return g.map(call("or", below * detect_negative, above * detect_positive), DType.bool)


@rule("Where")
def where(g: Context, condition: Value, x: Value, y: Value) -> Value:
    return g.add(p.Select, condition, x, y)


# `saturate` and `round_mode` concern 8-bit floats only.
@rule("Cast")
def cast(
    g: Context, x: Value, *, to: Literal[ElementType, 11], saturate: int = 1, round_mode: str = "up"
) -> Value:
    return _as_double(g, x) if to == TensorProto.DOUBLE else converted(g, x, DTYPES[to])


@rule("CastLike")
def cast_like(g: Context, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _as_double(g, x) if isinstance(like, Double) else converted(g, x, like.dtype)


def _as_double(g: Context, x: Value) -> Value:
    return x if isinstance(x, Double) else g.tensor(exact(g, x).astype(np.float64))


def converted(g: Context, x: Value, dtype: DType) -> Value:
    if isinstance(x, Double) and dtype == DType.f32:
        return x.rounded
    if isinstance(x, Double):
        values = exact(g, x)
        with np.errstate(over="ignore"):
            return g.constant((values if dtype in (*NARROW_FLOATS, DType.bool) else truncated(values)), dtype)
    return x if x.dtype == dtype else g.add(p.Cast, x, dtype)
