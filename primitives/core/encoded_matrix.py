"""A matrix of weights in an encoding. It is read a piece at a time, and only when it has to be packed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from xxhash import xxh3_128_hexdigest

from cldnn.primitives.core.block_types import BLOCK_TYPES
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.encodings import Encoding, Fields
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.quantization import Quantization

_PIECE_BYTES = 2**18
"""NumPy is fastest on what stays in the cache."""


@dataclass(frozen=True)
class EncodedMatrix:
    shape: Shape
    encoding: Encoding
    origin: str
    """Equal origins mean equal values, so that a matrix that is packed already is not read again."""
    pieces: Callable[[], Iterable[Fields]] = field(repr=False, compare=False)

    @classmethod
    def of_blocks(cls, type: str, shape: Shape, origin: str, rows: Callable[[], Iterable[Array]]) -> Self:
        """`rows` gives them as the bytes of a GGUF type."""
        block_type = BLOCK_TYPES[type]
        return cls(shape, block_type.encoding, origin, lambda: map(block_type.fields, rows()))

    @classmethod
    def of_integers(cls, integers: Array, quantization: Quantization) -> Self:
        """Of 8 bits, with a scale for each row or for all."""
        bias, columns = 128 * (integers.dtype == np.int8), integers.shape[1]
        scales, points = quantization.vectors(integers.shape)
        span = Encoding().pitch(columns)
        return cls.of_codes(
            integers, lambda x: x.view(np.uint8) ^ bias, columns, 8, span, scales, points + bias
        )

    @classmethod
    def of_codes(
        cls,
        stored: Array,
        codes: Callable[[Array], Array],
        columns: int,
        bits: int,
        span: int,
        scales: Array,
        zero_points: Array,
    ) -> Self:
        """`codes` turns rows of `stored` into an unsigned byte for each value. Each `span` shares a scale."""
        blocks = len(stored), -(-columns // span)
        scales, points = (np.broadcast_to(x, blocks).astype(np.float32) for x in (scales, zero_points))
        common = int(points[0, 0].clip(0, 2**bits - 1))
        factors = [scales, (common - points) * scales] if (points != common).any() else [scales]
        with np.errstate(over="ignore"):
            dtype = DType.f16 if all((x.astype(np.float16) == x).all() for x in factors) else DType.f32
        encoding = Encoding(dtype, max(bits, 4), common, span, has_offsets=len(factors) > 1)

        def pieces() -> Iterator[Fields]:
            for own in row_ranges(stored):
                yield Fields(codes(stored[own]), *(x[own].astype(dtype.numpy) for x in factors))

        origin = f"{stored.dtype} {bits} {digest_of(stored.view(np.uint8), *factors)}"
        return cls((len(stored), columns), encoding, origin, pieces)

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """The rows of several that have one encoding."""
        shape = sum(part.shape[0] for part in parts), parts[0].shape[1]
        origin = ", ".join(part.origin for part in parts)
        return cls(shape, parts[0].encoding, origin, lambda: (x for part in parts for x in part.pieces()))

    @property
    def digest(self) -> str:
        """Of all that decides its packed bytes."""
        return xxh3_128_hexdigest(ascii(self).encode())

    @property
    def nbytes(self) -> int:
        return self.encoding.nbytes(self.shape)

    @property
    def values(self) -> Array:
        return np.concatenate([*map(self.encoding.decoded, self.pieces())])

    def with_encoding(self, **changes: int) -> Self:
        """For those of its fields that change no value."""
        return replace(self, encoding=replace(self.encoding, **changes))  # type: ignore[arg-type]


def row_ranges(matrix: Array) -> Iterator[slice]:
    step = max(1, _PIECE_BYTES * len(matrix) // matrix.nbytes)
    return (slice(start, start + step) for start in range(0, len(matrix), step))


def digest_of(*arrays: Array) -> str:
    return " ".join(xxh3_128_hexdigest(np.ascontiguousarray(array).data) for array in arrays)
