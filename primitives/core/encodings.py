"""How a matrix of weights is stored when it stays packed. `cl_kernels/include/encodings.h` decodes it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.layout import Shape

ROW_MULTIPLE = 32
"""Rows are padded to so many values, which fill a word even at one bit each."""
_PLANE_ALIGNMENT = 128


class Fields(NamedTuple):
    """Some rows of a matrix, as one array for each part of its encoding."""

    codes: Array
    """Unsigned bytes, or the floats themselves."""
    scales: Array | None = None
    offsets: Array | None = None
    subscales: Array | None = None
    suboffsets: Array | None = None


class Plane(NamedTuple):
    """One field of all rows, which lies as `[row // panel][entry][row % panel]`."""

    start: int
    """In bytes."""
    entries: int
    dtype: DType


@dataclass(frozen=True)
class Encoding:
    """`value = scale * subscale * (code - zero_point) + offset * suboffset`; or, with no `bits`, floats."""

    dtype: DType = DType.f16
    """Of the scales and offsets, or of the floats."""
    bits: int = 0
    zero_point: int = 0
    span: int = ROW_MULTIPLE
    """So many neighbours in a row share a scale and an offset."""
    subspan: int = 0
    """So many share a subscale and a suboffset, which are signed bytes, if there are any."""
    has_offsets: bool = False
    rounds_inputs: bool = False
    """Whether a product may round its other factor to 8 bits, with a scale for each block."""
    panel: int = 1
    """So many rows are interleaved, one for each lane of a CPU's vectors. The compiler sets it."""

    @property
    def block(self) -> int:
        """How many values a kernel can multiply before it needs another scale."""
        return self.subspan or min(self.span, ROW_MULTIPLE)

    @property
    def is_row_major(self) -> bool:
        """Whether it is an ordinary tensor of floats."""
        return not self.bits and self.panel == 1

    @property
    def low_bits(self) -> int:
        """Those of a code that lie in the plane `codes`. The others lie in `high_bits`."""
        return 8 if self.bits == 8 else min(self.bits, 4)

    def pitch(self, columns: int) -> int:
        return _rounded_up(columns, max(self.span, ROW_MULTIPLE))

    def planes(self, shape: Shape) -> dict[str, Plane]:
        """They follow each other in one buffer. The last is named "end", and is empty."""
        rows, pitch = _rounded_up(shape[0], self.panel), self.pitch(shape[1])
        scales, subscales = (pitch // span if span and self.bits else 0 for span in (self.span, self.subspan))
        sizes = {
            "codes": (pitch * self.low_bits // 32, DType.i32) if self.bits else (pitch, self.dtype),
            "high_bits": (pitch * (self.bits - self.low_bits) // 32, DType.i32),
            "scales": (scales, self.dtype),
            "offsets": (scales * self.has_offsets, self.dtype),
            "subscales": (subscales, DType.i8),
            "suboffsets": (subscales * self.has_offsets, DType.i8),
            "end": (0, DType.u8),
        }
        planes, start = {}, 0
        for name, (entries, dtype) in sizes.items():
            planes[name] = Plane(start, entries, dtype)
            start += _rounded_up(rows * entries * dtype.itemsize, _PLANE_ALIGNMENT)
        return planes

    def nbytes(self, shape: Shape) -> int:
        return self.planes(shape)["end"].start

    def pack(self, pieces: Iterable[Fields], shape: Shape, into: Array) -> None:
        """Writes a matrix, which comes some rows at a time, to an array of bytes."""
        into.fill(0)
        planes, panels, first = self.planes(shape), -(-shape[0] // self.panel), 0
        for piece in pieces:
            rows = np.arange(first, first := first + len(piece.codes))
            for name, entries in self._stored(piece):
                start, count, _ = planes[name]
                plane = np.ndarray((panels, count, self.panel), entries.dtype, into.data, start)
                plane[rows // self.panel, : entries.shape[1], rows % self.panel] = entries

    def decoded(self, piece: Fields) -> Array:
        """In f32, which holds each product of a scale, a subscale and a code exactly."""
        if not self.bits:
            return _as_f32(piece.codes, self.dtype)

        def spread(field: Array | None, span: int, absent: float) -> Array | float:
            if field is None:
                return absent
            return np.repeat(field.astype(np.float32), span, 1)[:, : piece.codes.shape[1]]

        scales = spread(piece.scales, self.span, 1) * spread(piece.subscales, self.subspan, 1)
        offsets = spread(piece.offsets, self.span, 0) * spread(piece.suboffsets, self.subspan, 1)
        return (piece.codes.astype(np.float32) - self.zero_point) * scales + offsets

    def _stored(self, piece: Fields) -> Iterator[tuple[str, Array]]:
        fields = {name: field for name, field in piece._asdict().items() if field is not None}
        if self.bits:
            codes = np.pad(piece.codes, ((0, 0), (0, -piece.codes.shape[1] % ROW_MULTIPLE)))
            fields["codes"] = _words(codes, 0, self.low_bits)
            if high_bits := self.bits - self.low_bits:
                fields["high_bits"] = _words(codes, self.low_bits, high_bits)
        return iter(fields.items())


def _words(codes: Array, lowest_bit: int, bits: int) -> Array:
    """Those bits of each code. A shift and a mask of a word then give four neighbours, one in each byte."""
    quads = np.ascontiguousarray(codes).view(np.uint32) >> lowest_bit & 0x01010101 * (2**bits - 1)
    words: Array = quads[:, :: 8 // bits].copy()
    for place in range(1, 8 // bits):
        words |= quads[:, place :: 8 // bits] << place * bits
    return words


def _as_f32(floats: Array, dtype: DType) -> Array:
    """They may be given as their bits."""
    if dtype == DType.bf16:
        return (floats.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return floats.view(dtype.numpy).astype(np.float32)


def _rounded_up(count: int, multiple: int) -> int:
    return count + -count % multiple
