"""Arithmetic, logic and conversion, element by element."""

import math
from functools import reduce
from typing import Literal

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.tensors import DTYPES, ElementType
from cldnn.onnx.value import Value
from cldnn.primitives.core.dtypes import FLOATS, DType
from cldnn.primitives.expr.expression import (
    call,
    select,
    to_integer,
)
from cldnn.primitives.ops.bit_cast import BitCast
from cldnn.primitives.ops.eltwise import broadcast

_MODES = {"Add": "sum", "Sum": "sum", "Sub": "sub", "Mul": "prod", "Div": "div", "Max": "max", "Min": "min"}
_ON_INTEGERS = {
    **{operator: operator.lower() for operator in ("Add", "Sub", "Mul", "Max", "Min")},
    **{f"Bitwise{name}": f"bit_{name.lower()}" for name in ("And", "Or", "Xor")},
    "Sum": "add",
    "Div": "quotient",
}
_PICKING = p.Broadcast, p.Crop, p.Gather, p.GatherElements, p.Select, p.Tile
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
    if x.dtype in FLOATS and y.dtype == DType.f64:
        y = g.simplified(converted(g, y, DType.f32))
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
def cast(g: Context, x: Value, *, to: ElementType, saturate: int = 1, round_mode: str = "up") -> Value:
    return converted(g, x, DTYPES[to])


@rule("CastLike")
def cast_like(g: Context, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return converted(g, x, like.dtype)


@rule("BitCast")
def bit_cast(g: Context, x: Value, *, to: ElementType) -> Value:
    return x if x.dtype == DTYPES[to] else g.add(BitCast, x, DTYPES[to])


def converted(g: Context, x: Value, dtype: DType) -> Value:
    if (x.dtype, dtype) == (DType.f64, DType.f32) and x.node and (narrowed := _narrowed(g, x)):
        return narrowed
    return x if x.dtype == dtype else g.add(p.Cast, x, dtype)


def _narrowed(g: Context, x: Value) -> Value | None:
    """In f32 from the start, if it only picks among constants, as PyTorch's `where(mask, 0.0, -inf)` does."""
    primitive = g.primitive(x)
    if g.is_constant(x.id):
        return g.simplified(g.add(p.Cast, x, DType.f32))
    if not (primitive.only_moves or isinstance(primitive, _PICKING)) or isinstance(primitive, p.Reorder):
        return None
    doubles = (input for input in map(g.value, primitive.dependencies) if input.dtype == DType.f64)
    floats = {input.id: _narrowed(g, input) for input in doubles}
    renamed = {id: value.id for id, value in floats.items() if value}
    return g.add(primitive.reading(renamed).named) if len(renamed) == len(floats) > 0 else None
