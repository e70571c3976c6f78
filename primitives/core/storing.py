"""Converts between the arrays that tensors store and the values that expressions compute with."""

import numpy as np

from cldnn.primitives.core.dtypes import SMALL_INTEGERS, WIDE_INTEGERS, Array, DType
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.quantization import UNIT
from cldnn.primitives.expr.evaluation import widened
from cldnn.primitives.expr.functions import truncated
from cldnn.primitives.expr.size_arithmetic import NotASizeError, on_sizes, settled


def decoded(stored: Array, layout: Layout) -> Array:
    """The values that a stored array represents: dequantised, and widened to 64 bits."""
    return widened(stored) if layout.quantization is None else layout.quantization.dequantize(stored)


def signed_limits(dtype: DType) -> tuple[int, int]:
    """What a real saturates to, on its way through i64."""
    low, high = dtype.limits
    return low, min(high, DType.i64.limits[1])


def stored_as(value: Array, layout: Layout) -> Array:
    """Converts to the layout's dtype. Into an integer type, reals round and saturate, and integers wrap."""
    if (value := settled(value)).dtype == object:
        if layout.quantization or layout.dtype not in (DType.i32, DType.i64, DType.f32, DType.bool):
            raise NotASizeError
        if layout.dtype in WIDE_INTEGERS:
            return on_sizes("round", [value])
        return on_sizes("ne", [value, np.zeros(())]) if layout.dtype == DType.bool else value
    is_real = value.dtype.kind == "f"
    if layout.quantization is not None or (is_real and layout.dtype in SMALL_INTEGERS):
        return (layout.quantization or UNIT).quantize(value, layout.dtype)
    if is_real and layout.dtype in WIDE_INTEGERS:
        value = np.clip(truncated(np.asarray(np.rint(value))), *signed_limits(layout.dtype))
    return np.asarray(value).astype(layout.dtype.numpy, order="C")
