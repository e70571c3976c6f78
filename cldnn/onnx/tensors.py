"""ONNX's element types and tensors, as ours."""

import math
from typing import Literal, TypeAlias

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from cldnn.primitives.core.dtypes import NIBBLES, Array, DType
from cldnn.primitives.core.errors import Error

DTYPES = {int(helper.np_dtype_to_tensor_dtype(dtype.numpy)): dtype for dtype in DType}

ElementType: TypeAlias = Literal[1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16, 21, 22]
"""The keys of `DTYPES`, for attributes that name one."""
FloatType: TypeAlias = Literal[1, 10, 11, 16]


def type_name(element_type: int) -> str:
    known = element_type in TensorProto.DataType.values()
    return TensorProto.DataType.Name(element_type).lower() if known else f"number {element_type}"


def unpacked(packed: Array, bits: int) -> Array:
    """A byte for each value of so many bits, along the last axis. The lowest bits of a byte come first."""
    values = np.stack([packed >> shift & 2**bits - 1 for shift in range(0, 8, bits)], -1)
    return values.reshape(*packed.shape[:-1], -1)


def array_of(tensor: TensorProto, raw: Array | None = None) -> Array:
    """`raw` are its bytes, if it does not hold them itself. The array is then a view of those."""
    if tensor.data_location == TensorProto.EXTERNAL:
        raise Error(
            f"the tensor {tensor.name!r} lies in an external file; give the model's path, not a ModelProto"
        )
    try:
        if raw is None:
            return numpy_helper.to_array(tensor)
        if DTYPES.get(tensor.data_type) in NIBBLES:
            nibbles = unpacked(raw, 4)[: math.prod(tensor.dims)]
            return nibbles.view(DTYPES[tensor.data_type].numpy).reshape(tuple(tensor.dims))
        return raw.view(helper.tensor_dtype_to_np_dtype(tensor.data_type)).reshape(tuple(tensor.dims))
    except (ValueError, TypeError) as cause:
        raise Error(f"the tensor {tensor.name!r} is damaged ({cause}); export the model again") from cause


def densified(sparse: SparseTensorProto) -> Array:
    """Its indices are flat, or have a column for each axis."""
    values, indices = array_of(sparse.values), array_of(sparse.indices)
    try:
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        (dense.reshape(-1) if indices.ndim == 1 else dense)[tuple(np.atleast_2d(indices.T))] = values
    except (ValueError, IndexError, MemoryError) as cause:
        raise Error(
            f"the tensor {sparse.values.name!r} is damaged ({cause}); export the model again"
        ) from cause
    return dense
