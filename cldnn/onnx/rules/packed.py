"""Block-quantised weights that stay packed."""

from typing import Literal

import numpy as np

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.arithmetic import converted
from cldnn.onnx.tensors import DTYPES, FloatType
from cldnn.onnx.value import Value
from cldnn.primitives.core.dtypes import FLOATS, Array, DType
from cldnn.primitives.core.encoded_matrix import EncodedMatrix
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sources import Encoded

_GgufFormat = Literal[
    "gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0", "gguf:q4_k", "gguf:q5_k", "gguf:q6_k"
]
_LEAST_BLOCK = 16


@rule("DequantizePacked")
def dequantize_packed(
    g: Context, x: Value, *, format: _GgufFormat, shape: list[int], output_dtype: FloatType
) -> Value:
    rows = weights_of(g, x).reshape(np.prod(shape[:-1], dtype=int), -1)
    matrix = g.add(p.BlockQuantizedData, rows, format.removeprefix("gguf:").upper())
    return converted(g, g.reshape(matrix, shape), DTYPES[output_dtype])


def weights_of(g: Context, x: Value) -> Array:
    if (array := g.folded(x)) is None:
        raise Error("its packed weights vary from run to run; store them in the model")
    return array


def packed_matrix(
    g: Context, x: Value, scale: Value, zero_point: Value | None, axis: int, block_size: int, dtype: DType
) -> Value | None:
    """A matrix that is quantised in blocks along `axis`, if it is constant and kernels can decode it."""
    is_decodable = x.dtype in (DType.i4, DType.u4, DType.i8, DType.u8) and dtype in FLOATS
    if not (is_decodable and x.rank == 2 and has_usual_blocks(block_size)):
        return None
    integers, scales = g.known(x), g.known(scale)
    points = g.known(zero_point) if zero_point else np.zeros(scale.shape)
    if integers is None or scales is None or points is None:
        return None
    integers, scales, points = (array.swapaxes(1, axis) for array in (integers, scales, points))
    bits, bias = x.dtype.bits, -x.dtype.limits[0]
    matrix = EncodedMatrix.of_codes(
        integers,
        lambda rows: rows.view(np.uint8) & 2**bits - 1 ^ bias,
        integers.shape[1],
        bits,
        block_size,
        scales,
        points.astype(np.float32) + bias,
    )
    rows = g.add(Encoded, matrix, dtype)
    return rows if axis else g.add(p.Permute, rows, (1, 0))


def has_usual_blocks(size: int) -> bool:
    return size >= _LEAST_BLOCK and size.bit_count() == 1
