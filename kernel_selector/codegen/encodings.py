"""Describes a packed matrix to `include/encodings.h` and `glsl/encodings.glsl`."""

from cldnn.kernel_selector.ir.elements import EncodedTensor
from cldnn.primitives.core.dtypes import DType

_TYPES = {DType.f32: "OF_FLOAT", DType.f16: "OF_HALF", DType.bf16: "OF_BFLOAT"}


class EncodingFields(tuple[int | str, ...]):
    """Those of the struct `Encoding`."""


def encoding_of(tensor: EncodedTensor) -> EncodingFields:
    e = tensor.encoding
    _, *starts, _ = (plane.start for plane in e.planes(tensor.shape).values())
    sizes = e.bits, e.low_bits, e.zero_point, e.span, e.subspan, int(e.has_offsets)
    return EncodingFields((e.pitch(tensor.shape[1]), e.panel, _TYPES[e.dtype], *sizes, *starts))
