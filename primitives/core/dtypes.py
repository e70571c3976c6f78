"""Element types, and their NumPy counterparts."""

from enum import auto
from functools import cache
from string import digits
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
    f64 = auto()
    i4 = auto()
    u4 = auto()
    u16 = auto()
    u32 = auto()
    u64 = auto()

    @property
    def numpy(self) -> np.dtype[Any]:
        return numpy_named(_NAMES[self])

    @property
    def bits(self) -> int:
        return _BITS[self]

    @property
    def itemsize(self) -> int:
        """A value of 4 bits has a byte to itself, as in NumPy."""
        return -(-_BITS[self] // 8)

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest value of an integer type."""
        lowest = -(2 ** (self.bits - 1)) if self.startswith("i") else 0
        return lowest, lowest + 2**self.bits - 1


NARROW_FLOATS = (DType.f16, DType.bf16)
FLOATS = (DType.f32, *NARROW_FLOATS)
"""Computed on in f32."""
ALL_FLOATS = (*FLOATS, DType.f64)
SMALL_INTEGERS = (DType.u8, DType.i8, DType.i16)
"""Computed on as reals, then rounded and saturated."""
NIBBLES = (DType.i4, DType.u4)
WIDE_INTEGERS = (DType.i32, DType.i64, DType.u16, DType.u32, DType.u64, *NIBBLES)
"""Computed on exactly."""
LONG_INTEGERS = (DType.i64, DType.u32, DType.u64)
"""Computed on in 64 bits."""
REALS = (*ALL_FLOATS, *SMALL_INTEGERS)
LARGEST_F16 = float(np.finfo(np.float16).max)
SMALLEST_NORMAL_F16 = float(np.finfo(np.float16).smallest_normal)

_BITS = {dtype: 8 if dtype == DType.bool else int(dtype.lstrip("bfiu")) for dtype in DType}
_KINDS = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}
_NAMES: dict[DType, str] = {
    dtype: f"{_KINDS[dtype.rstrip(digits)]}{dtype.bits}" for dtype in DType if dtype != DType.bool
}
_NAMES[DType.bool] = "bool"
_BY_NAME = {name: dtype for dtype, name in _NAMES.items()}
_BEYOND_NUMPY = "bfloat16", "int4", "uint4"


@cache
def numpy_named(name: str) -> np.dtype[Any]:
    """The inverse of `name_of`."""
    if name in _BEYOND_NUMPY:
        import ml_dtypes  # noqa: F401  It teaches NumPy these names, and is slow to import.
    return np.dtype(name)


def holds_floats(array: Array) -> bool:
    """NumPy does not count bfloat16 among its floats."""
    return array.dtype.kind == "f" or name_of(array.dtype) == "bfloat16"


def holds_numbers(array: Array) -> bool:
    return array.dtype.kind in "biuf" or name_of(array.dtype) in _BEYOND_NUMPY


def holds_wide_integers(array: Array) -> bool:
    return _BY_NAME.get(name_of(array.dtype)) in WIDE_INTEGERS


def dtype_of(array: Array) -> DType:
    """The type that stores a user's `array`. NumPy's default, float64, is stored as f32."""
    return DType.f32 if (dtype := exact_dtype_of(array)) == DType.f64 else dtype


def exact_dtype_of(array: Array) -> DType:
    if (name := name_of(array.dtype)) not in _BY_NAME:
        raise Error(f"an array of {array.dtype} cannot be stored; convert it to one of {', '.join(_BY_NAME)}")
    return _BY_NAME[name]


@cache
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works it out anew each time, in Python."""
    return dtype.name
