"""Element types, and their NumPy counterparts."""

from enum import auto
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cldnn.primitives.core.enums import Choice
from cldnn.primitives.core.errors import Error

Array: TypeAlias = NDArray[Any]


class DType(Choice):
    f32 = auto()
    f16 = auto()
    bf16 = auto()
    i8 = auto()
    u8 = auto()
    i16 = auto()
    i32 = auto()
    i64 = auto()
    bool = auto()

    @property
    def numpy(self) -> np.dtype[Any]:
        return _bfloat16() if self is DType.bf16 else _NUMPY[self]

    @property
    def itemsize(self) -> int:
        return 2 if self is DType.bf16 else _NUMPY[self].itemsize

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest value of an integer type."""
        return int(np.iinfo(self.numpy).min), int(np.iinfo(self.numpy).max)


NARROW_FLOATS = (DType.f16, DType.bf16)
FLOATS = (DType.f32, *NARROW_FLOATS)
SMALL_INTEGERS = (DType.u8, DType.i8, DType.i16)
"""Computed on as reals, then rounded and saturated."""
WIDE_INTEGERS = (DType.i32, DType.i64)
"""Computed on exactly."""
REALS = (*FLOATS, *SMALL_INTEGERS)
LARGEST_F16 = float(np.finfo(np.float16).max)
SMALLEST_NORMAL_F16 = float(np.finfo(np.float16).smallest_normal)

_NUMPY: dict[DType, np.dtype[Any]] = {
    DType.f32: np.dtype(np.float32),
    DType.f16: np.dtype(np.float16),
    DType.i8: np.dtype(np.int8),
    DType.u8: np.dtype(np.uint8),
    DType.i16: np.dtype(np.int16),
    DType.i32: np.dtype(np.int32),
    DType.i64: np.dtype(np.int64),
    DType.bool: np.dtype(np.bool_),
}
_BFLOAT16 = "bfloat16"
_BY_NAME = {numpy.name: dtype for dtype, numpy in _NUMPY.items()} | {
    _BFLOAT16: DType.bf16,
    "float64": DType.f32,
}


@cache
def _bfloat16() -> np.dtype[Any]:
    import ml_dtypes  # It is slow to import, and most programs never need it.

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def numpy_named(name: str) -> np.dtype[Any]:
    """The inverse of `name_of`. NumPy itself knows bfloat16 only once `ml_dtypes` is imported."""
    return _bfloat16() if name == _BFLOAT16 else np.dtype(name)


def holds_floats(array: Array) -> bool:
    """NumPy does not count bfloat16 among its floats."""
    return array.dtype.kind == "f" or name_of(array.dtype) == _BFLOAT16


def dtype_of(array: Array) -> DType:
    """The type that stores `array`. NumPy's default, float64, is stored as f32."""
    if (name := name_of(array.dtype)) not in _BY_NAME:
        raise Error(f"an array of {array.dtype} cannot be stored; convert it to one of {', '.join(_BY_NAME)}")
    return _BY_NAME[name]


@cache
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works it out anew each time, in Python."""
    return dtype.name
