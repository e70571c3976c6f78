"""The reference implementation of expressions, in NumPy."""

import math
from collections.abc import Mapping

import numpy as np

from cldnn.primitives.core.dtypes import Array, holds_wide_integers
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.expr.expression import At, Call, Coordinate, Expr, Noise, Number, Read, SizeValue
from cldnn.primitives.expr.functions import FUNCTIONS, computes_integers, truncated
from cldnn.primitives.expr.size_arithmetic import NotASizeError, on_sizes, settled


def evaluate(expr: Expr, values: Mapping[str, Array], shape: Shape, result: Array | None = None) -> Array:
    """The value of `expr` at each position of `shape`. Reals are float64, and integers int64.

    Arrays of objects hold symbolic sizes.
    """

    def along(array: Array, axes: tuple[int, ...]) -> Array:
        return np.expand_dims(array, tuple(axis for axis in range(len(shape)) if axis not in axes))

    def value_of(expr: Expr) -> Array:
        match expr:
            case Call():
                return _applied(expr.function, [value_of(argument) for argument in expr.arguments])
            case Number():
                return np.asarray(expr.value)
            case SizeValue():
                return np.asarray(expr.value, object)
            case Noise():
                seed = value_of(expr.seed).item() % 2**32 if isinstance(expr.seed, Expr) else expr.seed
                return _noise(seed, int(values[expr.node]), shape)
            case At():
                return _looked_up(
                    values[expr.node], [_position(value_of(i)) for i in expr.indices], expr.fill
                )
            case Read():
                return along(widened(values[expr.node]), expr.axes(values[expr.node].ndim, len(shape)))
            case Coordinate():
                return along(np.arange(shape[expr.axis]), (expr.axis,))
        assert result is not None
        return widened(np.asarray(result))

    with np.errstate(all="ignore"):
        return np.broadcast_to(value_of(expr), shape)


def widened(array: Array) -> Array:
    """Wide integers as int64, and the rest as float64: kernels compute those as reals, which hold them."""
    if array.dtype == object:
        return settled(array)
    return np.asarray(array, np.int64 if holds_wide_integers(array) else np.float64)


def _applied(function: str, arguments: list[Array]) -> Array:
    if any(argument.dtype == object for argument in arguments):
        return on_sizes(function, arguments)
    if function == "select":
        arguments[0] = arguments[0] != 0
    is_integer = computes_integers(function, [argument.dtype.kind == "i" for argument in arguments])
    converted = (truncated(x) if is_integer else x.astype(np.float64, copy=False) for x in arguments)
    return widened(np.asarray(FUNCTIONS[function](*converted)))


def _position(index: Array) -> Array:
    if index.dtype == object:
        raise NotASizeError
    return truncated(index)


def _looked_up(array: Array, indices: list[Array], fill: float) -> Array:
    if not array.size:  # Every index is outside.
        shape = np.broadcast_shapes(*(index.shape for index in indices))
        return _looked_up(np.zeros((1,), array.dtype), [np.full(shape, -1)], fill)
    clipped = tuple(index.clip(0, size - 1) for index, size in zip(indices, array.shape, strict=True))
    found = widened(np.asarray(array[clipped], array.dtype))
    if found.dtype.kind == "i":
        fill = int(truncated(np.asarray(fill)))
    for index, inside in zip(indices, clipped, strict=True):
        if (outside := index != inside).any():
            found = np.where(outside, fill, found)
    return found


def _noise(seed: int, run: int, shape: Shape) -> Array:
    """The same bits as `uniform_noise` in `cl_kernels/include/functions.h`."""
    key = _scrambled(_scrambled(np.array([run]).astype(np.uint32)) + np.uint32(seed))
    bits = _scrambled(_scrambled(np.arange(math.prod(shape), dtype=np.uint32)) ^ key)
    return ((bits >> 8) / 2**24).reshape(shape)


def _scrambled(bits: Array) -> Array:
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = (bits ^ (bits >> shift)) * np.uint32(multiplier)
    return bits
