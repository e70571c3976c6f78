"""GGUF's tensor types: their encodings, and where each field lies in a block of a file."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.encodings import Encoding, Fields


class BlockType(NamedTuple):
    encoding: Encoding
    values: int
    nbytes: int
    split: Callable[[Array], Fields]
    """Takes blocks, one in each row."""

    def fields(self, rows: Array) -> Fields:
        """Of rows of bytes."""
        split = self.split(np.ascontiguousarray(rows).reshape(-1, self.nbytes))
        return Fields(*(x if x is None else x.reshape(len(rows), -1) for x in split))  # type: ignore[arg-type]


def _halves(blocks: Array, start: int) -> Array:
    return blocks[:, start : start + 2].view(np.float16)


def _unpacked(packed: Array, bits: int, run: int) -> Array:
    """In each run of so many bytes, the lowest bits of all the bytes come first, and then the next."""
    runs = np.ascontiguousarray(packed).reshape(-1, run)
    parts = [runs >> shift & 2**bits - 1 for shift in range(0, 8, bits)]
    return np.concatenate(parts, 1).reshape(len(packed), -1)


def _five_bits(blocks: Array) -> Array:
    """They end the block: a word of the highest bits, and then the nibbles."""
    highest = np.unpackbits(blocks[:, -20:-16], 1, bitorder="little")
    return np.asarray(_unpacked(blocks[:, -16:], 4, 16) | highest << 4)


def _with_six_bit_subscales(blocks: Array, codes: Array) -> Fields:
    """Four bytes hold the first four subscales, four the suboffsets, and their spare bits end the others."""
    first, rest = blocks[:, 4:12].reshape(-1, 2, 4), _unpacked(blocks[:, 12:16], 4, 4).reshape(-1, 2, 4)
    both = np.concatenate([first & 63, rest | first >> 6 << 4], 2).view(np.int8)
    return Fields(codes, _halves(blocks, 0), -_halves(blocks, 2), both[:, 0], both[:, 1])


def _q4_k(blocks: Array) -> Fields:
    return _with_six_bit_subscales(blocks, _unpacked(blocks[:, 16:], 4, 32))


def _q5_k(blocks: Array) -> Fields:
    codes = _unpacked(blocks[:, 48:], 4, 32) | _unpacked(blocks[:, 16:48], 1, 32) << 4
    return _with_six_bit_subscales(blocks, codes)


def _q6_k(blocks: Array) -> Fields:
    codes = _unpacked(blocks[:, :128], 4, 64) | _unpacked(blocks[:, 128:192], 2, 32) << 4
    return Fields(codes, _halves(blocks, 208), subscales=blocks[:, 192:208].view(np.int8))


BLOCK_TYPES = {
    "F32": BlockType(Encoding(DType.f32), 1, 4, lambda x: Fields(x.view(np.uint32))),
    "F16": BlockType(Encoding(DType.f16), 1, 2, lambda x: Fields(x.view(np.uint16))),
    "BF16": BlockType(Encoding(DType.bf16), 1, 2, lambda x: Fields(x.view(np.uint16))),
    "Q4_0": BlockType(
        Encoding(bits=4, zero_point=8), 32, 18, lambda x: Fields(_unpacked(x[:, 2:], 4, 16), _halves(x, 0))
    ),
    "Q4_1": BlockType(
        Encoding(bits=4, has_offsets=True),
        32,
        20,
        lambda x: Fields(_unpacked(x[:, 4:], 4, 16), _halves(x, 0), _halves(x, 2)),
    ),
    "Q5_0": BlockType(
        Encoding(bits=5, zero_point=16), 32, 22, lambda x: Fields(_five_bits(x), _halves(x, 0))
    ),
    "Q5_1": BlockType(
        Encoding(bits=5, has_offsets=True),
        32,
        24,
        lambda x: Fields(_five_bits(x), _halves(x, 0), _halves(x, 2)),
    ),
    "Q8_0": BlockType(
        Encoding(bits=8, zero_point=128), 32, 34, lambda x: Fields(x[:, 2:] ^ 128, _halves(x, 0))
    ),
    "Q4_K": BlockType(Encoding(bits=4, span=256, subspan=32, has_offsets=True), 256, 144, _q4_k),
    "Q5_K": BlockType(Encoding(bits=5, span=256, subspan=32, has_offsets=True), 256, 176, _q5_k),
    "Q6_K": BlockType(Encoding(bits=6, zero_point=32, span=256, subspan=16), 256, 210, _q6_k),
}
