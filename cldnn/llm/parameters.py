"""A model's tensors as primitives. Matrices keep their file's type, or are quantised as they are packed."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from cldnn.llm.tensor_checks import EMBEDDING, HEAD
from cldnn.llm.weights import StoredTensor, Weights
from cldnn.primitives.core.block_types import BLOCK_TYPES
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.encoded_matrix import EncodedMatrix, row_ranges
from cldnn.primitives.core.encodings import Encoding, Fields
from cldnn.primitives.core.sources import Data, Encoded, Source
from cldnn.storage import mappings

QUANTIZED_TYPES = {"q8": "Q8_0", "q4": "Q4_0"}


class Parameters:
    def __init__(self, weights: Weights, quantized: str | None) -> None:
        """`quantized` is a key of `QUANTIZED_TYPES`."""
        self.config, self._weights, self._quantized = weights.config, weights, quantized
        self._matrices = {
            name: self._matrix(name) for name, x in weights.tensors.items() if len(x.shape) == 2
        }

    def __contains__(self, name: str) -> bool:
        return name in self._weights.tensors

    @property
    def key(self) -> object:
        """All that their values depend on."""
        return self._weights.digest, self._quantized

    @property
    def nbytes(self) -> int:
        return sum(matrix.nbytes for matrix in self._matrices.values())

    @property
    def are_quantized(self) -> bool:
        return any(matrix.encoding.bits for matrix in self._matrices.values())

    def source(self, name: str) -> Source:
        if name in self._matrices:
            return Encoded(name, self._matrices[name])
        tensor = self._weights.tensors[name]
        return Data(name, EncodedMatrix.of_blocks(tensor.type, (), "", partial(_rows, tensor)).values[0])

    def _matrix(self, name: str) -> EncodedMatrix:
        tensor, origin = self._weights.tensors[name], f"{self._weights.digest} {name}"
        matrix = EncodedMatrix.of_blocks(tensor.type, tensor.shape, origin, partial(_rows, tensor))
        if self._quantized:
            # The logits suffer most from their own weights' rounding, and llama.cpp spares those too.
            wanted = BLOCK_TYPES["Q8_0" if name in (EMBEDDING, HEAD) else QUANTIZED_TYPES[self._quantized]]
            if not 0 < matrix.encoding.bits <= wanted.encoding.bits:
                matrix = _quantized(matrix, wanted.encoding)
        return matrix.with_encoding(rounds_inputs=True) if matrix.encoding.bits else matrix


def _rows(tensor: StoredTensor) -> Iterator[Array]:
    contents = tensor.read()
    yield from (contents[rows] for rows in row_ranges(contents))
    mappings.release(contents)


def _quantized(matrix: EncodedMatrix, encoding: Encoding) -> EncodedMatrix:
    def pieces() -> Iterator[Fields]:
        return (_rounded(matrix.encoding.decoded(piece), encoding) for piece in matrix.pieces())

    return EncodedMatrix(matrix.shape, encoding, matrix.origin, pieces)


def _rounded(rows: Array, encoding: Encoding) -> Fields:
    """Each block's largest magnitude takes the lowest code. The scale is then fitted by least squares."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % encoding.span)))
    blocks, lowest = padded.reshape(-1, encoding.span), -encoding.zero_point
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1)
    levels = np.rint(blocks / np.where(peaks == 0, 1, peaks) * lowest).clip(lowest, -lowest - 1)
    scales = np.vecdot(levels, blocks) / np.maximum(np.vecdot(levels, levels), 1)
    codes = (levels - lowest).astype(np.uint8).reshape(padded.shape)[:, : rows.shape[1]]
    return Fields(codes, scales.astype(encoding.dtype.numpy).reshape(len(rows), -1))
