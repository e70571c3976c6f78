"""The NumPy meaning of an expression."""

import math
from collections.abc import Mapping

import numpy as np

from cldnn.primitives.dtypes import Array
from cldnn.primitives.expression import Call, Coordinate, Expr, Noise, Number, Read
from cldnn.primitives.functions import FUNCTIONS
from cldnn.primitives.layout import Shape


def evaluate(expr: Expr, values: Mapping[str, Array], shape: Shape, result: Array | None = None) -> Array:
    """The value of `expr` at each position of `shape`. Functions are computed in float64."""

    def along(array: Array, axes: tuple[int, ...]) -> Array:
        return np.expand_dims(array, tuple(axis for axis in range(len(shape)) if axis not in axes))

    def value_of(expr: Expr) -> Array:
        match expr:
            case Call():
                arguments = (np.asarray(value_of(argument), np.float64) for argument in expr.arguments)
                return FUNCTIONS[expr.function](*arguments)
            case Number():
                return np.asarray(expr.value)
            case Noise():
                return _noise(expr.seed, int(values[expr.node]), shape)
            case Read():
                return along(values[expr.node], expr.axes(values[expr.node].ndim, len(shape)))
            case Coordinate():
                return along(np.arange(shape[expr.axis]), (expr.axis,))
        assert result is not None
        return result

    with np.errstate(all="ignore"):
        return np.broadcast_to(value_of(expr), shape)


def _noise(seed: int, run: int, shape: Shape) -> Array:
    """The same bits as `uniform_noise` in `cl_kernels/functions.h`."""
    key = _scrambled(_scrambled(np.array([run]).astype(np.uint32)) + np.uint32(seed))
    bits = _scrambled(_scrambled(np.arange(math.prod(shape), dtype=np.uint32)) ^ key)
    return ((bits >> 8) / 2**24).reshape(shape)


def _scrambled(bits: Array) -> Array:
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = (bits ^ (bits >> shift)) * np.uint32(multiplier)
    return bits
