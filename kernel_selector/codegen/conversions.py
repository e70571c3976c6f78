"""Dequantisation on load, and rounding, saturation and quantisation on store, as expressions."""

from dataclasses import replace

from cldnn.kernel_selector.ir.elements import Element, Lookup
from cldnn.kernel_selector.ir.problems import Store
from cldnn.primitives.core.dtypes import NIBBLES, SMALL_INTEGERS, WIDE_INTEGERS, DType
from cldnn.primitives.core.quantization import UNIT, steps_from_zero
from cldnn.primitives.core.storing import signed_limits
from cldnn.primitives.expr.expression import Expr, call, clamp, to_integer


def dequantized(read: Element | Lookup) -> Expr | None:
    """The same value as arithmetic on a plain tensor, or None if the tensor is plain already."""
    element = read if isinstance(read, Element) else read.element
    if element.stored:
        return None
    if element.tensor.dtype in NIBBLES:
        nibble = (
            element.as_stored() if isinstance(read, Element) else replace(read, element=element.as_stored())
        )
        sign = -element.tensor.dtype.limits[0]
        return call("bit_xor", call("bit_and", nibble, 15), sign) - sign
    if element.tensor.quantization is None:
        return None
    scale, zero_point = element.tensor.quantization.scalars
    plain = replace(
        element, tensor=replace(element.tensor, quantization=None), fill=element.fill / scale + zero_point
    )
    integer = plain if isinstance(read, Element) else replace(read, element=plain)
    return (integer - zero_point if zero_point else integer) * scale


def to_store(store: Store, is_integer: bool) -> Expr:
    """The value that a store writes, converted for its tensor. `is_integer` describes it before that."""
    value = _converted(store, is_integer)
    return call("bit_and", value, 15) if store.target.tensor.dtype in NIBBLES else value


def _converted(store: Store, is_integer: bool) -> Expr:
    value, tensor = store.value, store.target.tensor
    if store.target.stored:
        return value
    if tensor.dtype == DType.bool:
        return call("ne", value, 0)
    if tensor.quantization is None and is_integer:
        return value
    scale, zero_point = (tensor.quantization or UNIT).scalars
    if scale != 1:
        # A plain conversion divides, so that its ties fall as ONNX's do.
        value = value / scale if isinstance(value, Element) else value * (1 / scale)
    if tensor.dtype in SMALL_INTEGERS:
        value = steps_from_zero(value, zero_point, tensor.dtype)
    elif tensor.dtype in WIDE_INTEGERS:
        low, high = signed_limits(tensor.dtype)
        value = clamp(
            to_integer(call("round", value)), max(low, low - zero_point), min(high, high - zero_point)
        )
    return value + zero_point if zero_point else value
