"""Passes tensors between PyTorch and the device."""

import ctypes
from collections.abc import Sequence
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import torch

from cldnn.primitives.core.dtypes import Array, DType
from cldnn.runtime.memory import DeviceTensor

Tensor: TypeAlias = Any
"""PyTorch is optional, so the type checker does not see it."""

DTYPES = {
    torch.float32: DType.f32,
    torch.float16: DType.f16,
    torch.bfloat16: DType.bf16,
    torch.float64: DType.f64,
    torch.int64: DType.i64,
    torch.int32: DType.i32,
    torch.int8: DType.i8,
    torch.uint8: DType.u8,
    torch.bool: DType.bool,
}


def bytes_of(tensor: Tensor) -> memoryview:
    """From its first value to its last. Unlike `numpy()`, this leaves its storage resizable."""
    if not tensor.numel():
        return memoryview(bytearray())
    nbytes = tensor.nbytes
    if not tensor.is_contiguous():
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        nbytes = (last + 1) * tensor.element_size()
    return memoryview((ctypes.c_byte * nbytes).from_address(tensor.data_ptr()))


def array_of(tensor: Tensor) -> Array:
    """A view, which is valid while the caller keeps the tensor."""
    strides = None if tensor.is_contiguous() else [x * tensor.element_size() for x in tensor.stride()]
    return np.ndarray(tuple(tensor.shape), DTYPES[tensor.dtype].numpy, bytes_of(tensor), strides=strides)


def on_host(tensor: DeviceTensor, dtype: object, order: Sequence[int]) -> Tensor:
    """`order` lists the axes from the slowest in memory to the fastest."""
    result = torch.empty_permuted(tensor.layout.shape, order, dtype=dtype, device="cpu")
    tensor.numpy(array_of(result))
    return result


class _Carried(np.ndarray[Any, Any]):
    tensor: DeviceTensor


_carried = WeakValueDictionary[int, _Carried]()


def may_carry() -> bool:
    """A hook on saved tensors may look into them or copy them, so it has to be given real ones."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is None


def carrier_of(tensor: DeviceTensor) -> Tensor:
    """One byte that autograd saves in its place. The device's memory is free again once that is dropped."""
    array = _Carried(1, np.uint8)
    array.tensor, _carried[array.ctypes.data] = tensor, array
    return torch.from_numpy(array)


def are_carried() -> bool:
    return bool(_carried)


def carried_by(argument: object) -> object:
    """The argument itself, unless it is a carrier."""
    if isinstance(argument, torch.Tensor) and argument.dtype == torch.uint8 and argument.shape == (1,):
        return getattr(_carried.get(argument.data_ptr()), "tensor", argument)
    return argument
