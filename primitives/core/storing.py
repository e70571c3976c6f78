"""Converts between the arrays that tensors store and the values that expressions compute with."""

import numpy as np

from cldnn.primitives.core.dtypes import NARROW_FLOATS, SMALL_INTEGERS, WIDE_INTEGERS, Array, DType
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.quantization import UNIT
from cldnn.primitives.expr.evaluation import widened
from cldnn.primitives.expr.functions import truncated
from cldnn.primitives.expr.size_arithmetic import NotASizeError, on_sizes, settled


def decoded(stored: Array, layout: Layout) -> Array:
    """The values that a stored array represents: dequantised, and widened to 64 bits."""
    return widened(stored) if layout.quantization is None else layout.quantization.dequantize(stored)


def stored_as(value: Array, layout: Layout) -> Array:
    """Converts to the layout's dtype. Into an integer type, reals round and saturate, and integers wrap."""
    if (value := settled(value)).dtype == object:
        if layout.quantization or layout.dtype in (*SMALL_INTEGERS, *NARROW_FLOATS):
            raise NotASizeError
        if layout.dtype in WIDE_INTEGERS:
            return on_sizes("round", [value])
        return on_sizes("ne", [value, np.zeros(())]) if layout.dtype == DType.bool else value
    is_real = value.dtype.kind == "f"
    if layout.quantization is not None or (is_real and layout.dtype in SMALL_INTEGERS):
        return (layout.quantization or UNIT).quantize(value, layout.dtype)
    if is_real and layout.dtype in WIDE_INTEGERS:
        value = np.clip(truncated(np.asarray(np.rint(value))), *layout.dtype.limits)
    return np.asarray(value).astype(layout.dtype.numpy, order="C")
