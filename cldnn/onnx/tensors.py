"""ONNX's element types and tensors, as ours."""

from typing import Literal, TypeAlias

from onnx import TensorProto, helper, numpy_helper

from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.errors import Error

DTYPES = {int(helper.np_dtype_to_tensor_dtype(dtype.numpy)): dtype for dtype in DType}

ElementType: TypeAlias = Literal[1, 2, 3, 5, 6, 7, 9, 10, 16]
"""The keys of `DTYPES`, for attributes that name one."""

CONSTANT_TYPES = {*DTYPES, TensorProto.DOUBLE}


def type_name(element_type: int) -> str:
    known = element_type in TensorProto.DataType.values()
    return TensorProto.DataType.Name(element_type).lower() if known else f"number {element_type}"


def array_of(tensor: TensorProto, raw: Array | None = None) -> Array:
    """`raw` are its bytes, if it does not hold them itself. The array is then a view of those."""
    if tensor.data_location == TensorProto.EXTERNAL:
        raise Error(
            f"the tensor {tensor.name!r} lies in an external file; give the model's path, not a ModelProto"
        )
    try:
        if raw is None:
            return numpy_helper.to_array(tensor)
        return raw.view(helper.tensor_dtype_to_np_dtype(tensor.data_type)).reshape(tuple(tensor.dims))
    except (ValueError, TypeError) as cause:
        raise Error(f"the tensor {tensor.name!r} is damaged ({cause}); export the model again") from cause
