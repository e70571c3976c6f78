"""Fourier transforms of signals, and the mel scale."""

import math

import numpy as np

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.arithmetic import converted
from cldnn.onnx.rules.fourier import transformed
from cldnn.onnx.tensors import DTYPES, ElementType
from cldnn.onnx.value import Value, empty
from cldnn.primitives.composites.axes import along, axis_of, with_item
from cldnn.primitives.composites.reducing import total_dtype
from cldnn.primitives.core.dtypes import ALL_FLOATS
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import same
from cldnn.primitives.expr.expression import Coordinate, call, coordinates, select, to_integer


@rule("DFT")
def dft(
    g: Context, x: Value, length: int | None = None, axis: int = -2, *, inverse: int, onesided: int
) -> Value:
    axis, last = axis_of(axis, x.shape), x.rank - 1
    if axis == last:
        raise Error("the last axis holds the real and imaginary parts; transform another")
    is_halved, given = inverse and onesided, x.shape[axis]
    length = _checked(x, int(2 * (given - 1) if is_halved else given) if length is None else length)
    value = x.at(coordinates(x.rank))
    if is_halved:  # The missing half of a real signal's spectrum is the conjugate of the other.
        mirrored = x.at(along(x.rank, axis, length - Coordinate(axis))) * (1 - 2 * Coordinate(last))
        value = select(call("le", Coordinate(axis), length // 2), value, mirrored)
    signal = g.compute(value, with_item(x.shape, axis, length), total_dtype(x.dtype))
    order = [*with_item(range(last), axis), axis, last]
    bins = length // 2 + 1 if onesided and not inverse else length
    y = _spectrum(g, g.add(p.Permute, signal, order), 1 if inverse else -1, bins)
    shape = (*with_item(x.shape[:-1], axis, bins), 1 if is_halved else 2)
    value = y.at(map(Coordinate, order))
    return g.compute(value / length if inverse else value, shape, x.dtype)


@rule("STFT")
def stft(
    g: Context, x: Value, step: int, window: Value | None = None, length: int | None = None, *, onesided: int
) -> Value:
    x = g.reshape(x, (*x.shape, 1)) if x.rank == 2 else x  # PyTorch's exporter leaves the last axis out.
    batch, samples, parts = x.shape
    length = _checked(x, int(window.size if window else samples) if length is None else length)
    if step < 1 or length > samples or (window and not same(window.size, length)):
        raise Error(
            f"frames of {length} samples, {step} apart, do not fit the signal {x.shape} or the window; "
            "give a longer signal, and a window of the frames' length"
        )
    bins, frames = length // 2 + 1 if onesided else length, (samples - length) // step + 1
    row, frame, sample, part = coordinates(4)
    value = x.at((row, frame * step + sample, part))
    if window:
        value *= g.reshape(window, (length,)).at([sample])
    framed = g.compute(value, (batch, frames, length, parts), total_dtype(x.dtype))
    return converted(g, _spectrum(g, framed, -1, bins), x.dtype)


@rule("MelWeightMatrix")
def mel_weights(
    g: Context,
    bands: int,
    length: int,
    rate: int,
    lowest: float,
    highest: float,
    *,
    output_datatype: ElementType,
) -> Value:
    """Triangles whose corners are whole bins. As ONNX has it, the last one ends a step short of `highest`."""
    mels = np.linspace(math.log1p(lowest / 700), math.log1p(highest / 700), bands + 2, endpoint=False)
    corners, bins = (length + 1) * 700 * np.expm1(mels) // rate, length // 2 + 1
    if not 0 <= corners[0] <= corners[-1] <= bins:
        raise Error(
            f"the band from {lowest} to {highest} Hz does not lie below half the rate, {rate}; narrow it"
        )
    table, bin = g.constant(corners), Coordinate(0)
    left, peak, right = (table.at([Coordinate(1) + side]) for side in range(3))
    slope = select(call("lt", bin, peak), (bin - left) / (peak - left), (right - bin) / (right - peak))
    weight = select(call("eq", bin, peak), 1.0, call("max", slope, 0.0))
    dtype = DTYPES[output_datatype]
    return g.compute(weight if dtype in ALL_FLOATS else to_integer(weight), (bins, bands), dtype)


def _checked(x: Value, length: int) -> int:
    if x.shape[-1] not in (1, 2) or length < 1:
        raise Error(
            f"it cannot transform {length} values of {x.shape}; give a last axis of 1 or 2, and a length"
        )
    return length


def _spectrum(g: Context, x: Value, sign: int, bins: int) -> Value:
    """Along the last axis but one."""
    *leading, length, parts = x.shape
    if not x.size:
        return empty((*leading, bins, 2), x.dtype)
    y = transformed(g, g.reshape(x, (math.prod(leading), length, parts)), sign, bins)
    return g.reshape(y, (*leading, bins, 2))
