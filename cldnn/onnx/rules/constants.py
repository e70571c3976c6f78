"""Tensors that come from attributes and shapes."""

import math

import numpy as np

from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.tensors import DTYPES, ElementType, FloatType
from cldnn.onnx.value import SizeInput, Value
from cldnn.primitives.core.dtypes import Array, DType, exact_dtype_of
from cldnn.primitives.core.sizes import Size, maximum
from cldnn.primitives.expr.expression import (
    Coordinate,
    Operand,
    call,
)
from cldnn.primitives.expr.size_arithmetic import on_scalars, varies


@rule("Constant")
def constant(
    g: Context,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    sparse_value: Array | None = None,
) -> Value:
    value = sparse_value if value is None else value
    [given] = (each for each in (value, value_float, value_floats, value_int, value_ints) if each is not None)
    return g.constant(given, None if value_ints is None else DType.i64) if value is None else g.tensor(value)


@rule("ConstantOfShape")
def constant_of_shape(g: Context, shape: list[SizeInput], *, value: Array | None = None) -> Value:
    fill = np.zeros(1, np.float32) if value is None else value
    return g.compute(fill.item(), shape, exact_dtype_of(fill))


@rule("Range")
def arange(g: Context, start: Value, limit: Value, delta: Value, *, stash_type: FloatType = 1) -> Value:
    given = [array.item() for array in map(g.followed, (start, limit, delta)) if array is not None]
    if len(given) < 3:
        low, high, stride = (g.reshape(x, ()).read for x in (start, limit, delta))
        steps = call("ceil", (high - low) / stride) if start.is_float else -((low - high) // stride)
        count = g.evaluate_sizes(g.compute(call("max", steps, 0), (), DType.i64)).item()
        return g.compute(Coordinate(0) * stride + low, [count], start.dtype)
    first, end, step = given
    if start.is_float and any(map(varies, given)):
        count = _steps_within(on_scalars("sub", end, first), step)
    else:
        count = math.ceil((end - first) / step) if start.is_float else -((first - end) // step)
    count = maximum(count, 0)
    return g.compute(Coordinate(0) * step + first, [count], start.dtype)


def _steps_within(span: Operand, step: Operand) -> int:
    """Exactly, where it can be: 7 holds a little over 10 steps of f32's 0.7, though f32's quotient is 10."""
    if isinstance(span, int | Size) and isinstance(step, float):
        numerator, denominator = step.as_integer_ratio()
        return -(-span * denominator // numerator)
    return on_scalars("ceil", on_scalars("div", span, step))  # type: ignore[no-any-return]


@rule("EyeLike")
def eye_like(g: Context, x: Value, *, k: int, dtype: ElementType | None = None) -> Value:
    return g.compute(
        call("eq", Coordinate(0) + k, Coordinate(1)), x.shape, DTYPES[dtype] if dtype else x.dtype
    )


@rule("Shape")
def shape(g: Context, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return g.constant(np.array(x.shape[start:end], object), DType.i64)


@rule("Size")
def size(g: Context, x: Value) -> Value:
    return g.constant(x.size, DType.i64)
