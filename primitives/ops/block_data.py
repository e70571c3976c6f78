"""A constant matrix in one of GGUF's block-quantised types."""

from dataclasses import dataclass

import numpy as np

from cldnn.primitives.core.arguments import flag
from cldnn.primitives.core.block_types import BLOCK_TYPES
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.encoded_matrix import EncodedMatrix, digest_of, row_ranges
from cldnn.primitives.core.errors import no_such
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.sources import Encoded, Stored


@dataclass(frozen=True)
class BlockQuantizedData(Stored):
    """An f32 matrix that stays packed on the device. `array` holds the bytes of each row, as in GGUF.

    With `rounds_inputs`, a CPU may round what it multiplies to 8 bits, with a scale for each block.
    """

    type: str
    rounds_inputs: bool = False

    def normalise(self) -> None:
        super().normalise()
        self._coerce("rounds_inputs", flag)
        if not isinstance(self.type, str) or self.type not in BLOCK_TYPES:
            raise no_such("block type", str(self.type), BLOCK_TYPES)
        array, nbytes = self.values, BLOCK_TYPES[self.type].nbytes
        self.require(
            array.dtype == np.uint8 and array.ndim == 2 and array.size > 0 and array.shape[1] % nbytes == 0,
            f"the array is {array.dtype} of shape {array.shape}; "
            f"give a matrix of uint8 whose rows are whole {self.type} blocks of {nbytes} bytes",
        )

    def infer(self) -> Layout:
        (rows, nbytes), block = self.values.shape, BLOCK_TYPES[self.type]
        return Layout(DType.f32, Format.bfyx, (rows, nbytes // block.nbytes * block.values))

    def expand(self, g: Builder) -> Encoded:
        array, shape = self.values, self.infer().shape
        matrix = EncodedMatrix.of_blocks(
            self.type, shape, digest_of(array), lambda: (array[rows] for rows in row_ranges(array))
        )
        return Encoded(self.id, matrix.with_encoding(rounds_inputs=self.rounds_inputs))
