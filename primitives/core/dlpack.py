"""DLPack for arrays on the host. NumPy knows no bf16, so that passes through it as u16."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from cldnn.primitives.core.dtypes import Array, DType

CPU = 1, 0
"""A device's type and number."""
_UINT, _BFLOAT = 1, 4


class _Tensor(ctypes.Structure):
    """The start of `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _Exported(NamedTuple):
    capsule: object

    def __dlpack__(self, **unused: object) -> object:
        return self.capsule


_pointer_in = ctypes.PYFUNCTYPE(ctypes.POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def exported(array: Array) -> object:
    """A capsule in the unversioned form, which every consumer takes."""
    if array.dtype != DType.bf16.numpy:
        return array.__dlpack__()
    capsule = array.view(np.uint16).__dlpack__()
    _pointer_in(capsule, b"dltensor").contents.code = _BFLOAT
    return capsule


def imported(source: Any) -> Array:
    """It shares the source's memory."""
    capsule = source.__dlpack__()
    tensor = _pointer_in(capsule, b"dltensor").contents
    if is_bf16 := tensor.code == _BFLOAT:
        tensor.code = _UINT
    array = np.from_dlpack(_Exported(capsule))  # type: ignore[arg-type]
    return array.view(DType.bf16.numpy) if is_bf16 else array
