"""Affine quantisation, which also represents the fixed-point types."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cldnn.primitives.core.arguments import integer
from cldnn.primitives.core.arrays import as_array, convert
from cldnn.primitives.core.dtypes import SMALL_INTEGERS, Array, DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.expr.expression import Expr, Operand, call
from cldnn.primitives.expr.functions import FUNCTIONS

_SCALES = 2.0**-126, 2.0**126
"""f32 holds these and their reciprocals."""


@dataclass(frozen=True, init=False, repr=False)
class Quantization:
    """`real = scale * (stored - zero_point)`. Vectors hold one value for each position of axis 0."""

    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...]

    def __init__(self, scale: ArrayLike, zero_point: ArrayLike = 0) -> None:
        scales, points = as_array(scale).astype(np.float64), as_array(zero_point)
        if max(scales.ndim, points.ndim) > 1 or not scales.size * points.size:
            raise Error(
                "scale and zero_point each take a number, or a vector with one for each output feature"
            )
        if len({scales.size, points.size} - {1}) > 1:
            raise Error(f"there are {scales.size} scales but {points.size} zero points; give as many of each")
        if (wrong := ~((scales >= _SCALES[0]) & (scales <= _SCALES[1]))).any():
            raise Error(f"the scale is {scales[wrong][0]}; give a number that is positive and finite in f32")
        if (wrong := ~((np.abs(points) < 2**31) & (points == np.trunc(points)))).any():
            raise Error(f"the zero point is {points[wrong][0]}; give a whole number that the dtype holds")
        pair = np.broadcast_arrays(scales.ravel(), points.astype(np.int64).ravel())
        for name, values in zip(("scale", "zero_point"), pair, strict=True):
            object.__setattr__(self, name, values.item() if values.size == 1 else tuple(values.tolist()))

    @classmethod
    def qasymm8(cls, scale: float, zero_point: int) -> Self:
        """Arm's asymmetric 8-bit type, for u8."""
        made = cls(scale, zero_point)
        made.check(DType.u8)
        return made

    @classmethod
    def qs8(cls, position: int) -> Self:
        """Arm's fixed point with `position` fractional bits, for i8."""
        return cls(_fixed_point_scale(position, 8))

    @classmethod
    def qs16(cls, position: int) -> Self:
        """Arm's fixed point with `position` fractional bits, for i16."""
        return cls(_fixed_point_scale(position, 16))

    @property
    def is_per_feature(self) -> bool:
        return isinstance(self.scale, tuple)

    @property
    def scalars(self) -> tuple[float, int]:
        assert isinstance(self.scale, float)
        assert isinstance(self.zero_point, int)
        return self.scale, self.zero_point

    def vectors(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The scale and the zero point, as they broadcast against `shape`."""
        if isinstance(self.scale, tuple) and shape[:1] != (len(self.scale),):
            raise Error(
                f"there are {len(self.scale)} scales for the shape {shape}; "
                "give one scale, or one for each position of axis 0"
            )
        along = (-1, *[1] * (len(shape) - 1)) if self.is_per_feature else ()
        return np.reshape(self.scale, along), np.reshape(self.zero_point, along)

    def check(self, dtype: DType) -> None:
        if dtype not in (*SMALL_INTEGERS, DType.i32):
            raise Error(f"{dtype} cannot be quantised; store the integers as u8, i8, i16 or, for a bias, i32")
        low, high = dtype.limits
        for point in np.ravel(self.zero_point):
            if not low <= point <= high:
                raise Error(
                    f"the zero point {point} is out of range for {dtype}; use one from {low} to {high}"
                )

    def quantize(self, values: ArrayLike, dtype: DType | str) -> Array:
        """The integers for `values`: rounded half to even, and saturated. NaN becomes real zero."""
        reals, dtype = as_array(values), DType(dtype)
        self.check(dtype)
        (scale, point), (low, high) = self.vectors(reals.shape), dtype.limits
        with np.errstate(over="ignore"):
            steps = FUNCTIONS["round_into"](reals.astype(np.float64) / scale, low - point, high - point)
        return np.asarray(steps + point).astype(dtype.numpy, order="C")

    def dequantize(self, stored: ArrayLike) -> Array:
        """The real values, in float64."""
        integers = convert(as_array(stored), DType.i64)
        scale, point = self.vectors(integers.shape)
        return np.asarray((integers - point) * scale)

    def __repr__(self) -> str:
        if isinstance(self.scale, tuple):
            return f"Quantization({len(self.scale)} scales)"
        return f"Quantization({self.scale:.6g}, {self.zero_point})"


UNIT = Quantization(1)
"""The quantisation that a small integer tensor has if it is given none."""


def steps_from_zero(scaled: Expr, zero_point: Operand, dtype: DType) -> Expr:
    """Rounds and saturates a real that was divided by the scale. The zero point is not added yet."""
    low, high = dtype.limits
    return call("round_into", scaled, low - zero_point, high - zero_point)


def _fixed_point_scale(position: int, bits: int) -> float:
    if not 0 <= integer(position, "position") < bits:
        raise Error(f"the fixed-point position is {position}; use one from 0 to {bits - 1}")
    return 2.0**-position
