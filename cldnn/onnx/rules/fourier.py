"""The fast Fourier transform, with small transforms as matrix products.

Signals are `(rows, length, parts)`. `parts` is 2 for complex values, and 1 for real ones.
"""

import math

import numpy as np

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.value import Value
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.expr.expression import Expr, Operand, coordinates

_LARGEST_RADIX = 64
"""Up to here, one product is faster than two passes over the data."""
_LARGEST_DIRECT = 512
"""For a length that has no small factor. Bluestein's algorithm takes two transforms of twice the length."""
_TILT = 1 - 1e-16j
"""A turn far below rounding. It gives a real, negative bin the angle +pi, as NumPy and PyTorch do, even
through the `atan2` that PyTorch exports, which gives -pi where the imaginary part is exactly zero."""


def transformed(g: Context, x: Value, sign: int, bins: int) -> Value:
    """The first `bins` sums of `x[n] * exp(sign * 2j * pi * n * k / length)`."""
    rows, length, _ = x.shape
    factors = [radix for radix in range(2, _LARGEST_RADIX + 1) if length % radix == 0]
    if length <= _LARGEST_RADIX or (not factors and length <= _LARGEST_DIRECT):
        return _by_matrix(g, x, sign, bins)
    if not factors:
        return _by_convolution(g, x, sign, bins)
    even = length ** (1 / math.ceil(math.log(length, _LARGEST_RADIX)))
    whole = _by_factors(g, x, sign, min(factors, key=lambda radix: abs(math.log(radix / even))))
    return whole if bins == length else g.compute(whole.at(coordinates(3)), (rows, bins, 2), x.dtype)


def _by_matrix(g: Context, x: Value, sign: int, bins: int) -> Value:
    rows, length, parts = x.shape
    roots = _roots(sign * np.outer(range(length), range(bins)), length) * (_TILT if parts == 1 else 1)
    matrix = _pairs(np.stack([roots, roots * 1j][:parts], 1)).reshape(length * parts, -1)
    product = g.add(p.Gemm, g.reshape(x, (rows, length * parts)), g.constant(matrix, x.dtype))
    return g.reshape(product, (rows, bins, 2))


def _by_factors(g: Context, x: Value, sign: int, radix: int) -> Value:
    """One step of Cooley and Tukey's algorithm: value `(n1, n2)` goes into bin `(k2, k1)`."""
    rows, length, parts = x.shape
    rest = length // radix
    columns = g.add(p.Permute, g.reshape(x, (rows, radix, rest, parts)), (0, 2, 1, 3))
    first = _by_matrix(g, g.reshape(columns, (rows * rest, radix, parts)), sign, radix)
    row, k1, n2, _ = coordinates(4)
    twiddles = _roots(sign * np.outer(range(radix), range(rest)), length)
    turned = _times(g, g.reshape(first, (rows, rest, radix, 2)), [row, n2, k1], twiddles, rows)
    second = transformed(g, g.reshape(turned, (rows * radix, rest, 2)), sign, rest)
    return g.reshape(g.add(p.Permute, g.reshape(second, turned.shape), (0, 2, 1, 3)), (rows, length, 2))


def _by_convolution(g: Context, x: Value, sign: int, bins: int) -> Value:
    """Bluestein's algorithm: since `2nk = n² + k² - (k - n)²`, the sum is a convolution with a chirp."""
    rows, length, _ = x.shape
    size, place = 1 << (2 * length - 2).bit_length(), coordinates(2)
    steps = np.arange(size)
    chirp = _roots(sign * steps**2, 2 * length)
    response = np.fft.fft(chirp[np.minimum(steps, size - steps)].conj()) / size
    spectrum = transformed(g, _times(g, x, place, chirp, rows), -1, size)
    convolved = transformed(g, _times(g, spectrum, place, response, rows), 1, size)
    return _times(g, convolved, place, chirp[:bins], rows)


def _times(g: Context, x: Value, place: list[Expr], factors: Array, rows: int) -> Value:
    """The values of `x` at `place`, or zeros outside it, times complex factors that all rows share."""
    position = coordinates(factors.ndim + 2)[1:]
    term: Operand = 0.0
    for part, unit in enumerate([1, 1j][: x.shape[-1]]):
        term += x.at((*place, part)) * g.constant(_pairs(factors * unit), x.dtype).at(position)
    return g.compute(term, (rows, *factors.shape, 2), x.dtype)


def _roots(steps: Array, count: int) -> Array:
    """Of unity. Those on an axis are exact, so that a real signal's first and middle bins are real."""
    roots = np.exp(2j * np.pi * (steps % count) / count)
    return np.asarray(np.where(4 * steps % count, roots, roots.round()))


def _pairs(values: Array) -> Array:
    return np.stack([values.real, values.imag], -1)
