"""Products and look-ups with weights of a few bits."""

from typing import Literal

import numpy as np

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rules.indexing import gather
from cldnn.onnx.rules.matrices import matmul
from cldnn.onnx.rules.microsoft.common import microsoft, summed
from cldnn.onnx.rules.packed import has_usual_blocks, weights_of
from cldnn.onnx.rules.quantization import dequantize
from cldnn.onnx.tensors import unpacked
from cldnn.onnx.value import Value
from cldnn.primitives.composites.axes import axis_of
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.encoded_matrix import EncodedMatrix
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sources import Encoded
from cldnn.primitives.expr.expression import call, coordinates, select

Bits = Literal[2, 4, 8]
_INT8_ACCURACY = 4
_FP4 = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
_NF4 = [
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
]
"""The code books of bitsandbytes."""


@microsoft("MatMulNBits")
def matmul_n_bits(
    g: Context,
    x: Value,
    w: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Bits = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    if groups and (weights_of(g, groups)[:K] != np.arange(K) // block_size).any():
        raise Error("its g_idx reorders the blocks, which is not supported; quantise without act-order")
    matrix = _matrix(g, w, scales, zero_points, (N, K), bits, block_size)
    rows = g.add(Encoded, matrix.with_encoding(rounds_inputs=accuracy_level == _INT8_ACCURACY), x.dtype)
    return summed(g, matmul(g, x, g.add(p.Permute, rows, (1, 0))), bias)


@microsoft("GatherBlockQuantized")
def gather_block_quantized(
    g: Context,
    x: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: Bits = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    if x.dtype != DType.u8:
        table = dequantize(g, x, scales, zero_points, axis=quantize_axis, block_size=block_size)
        return gather(g, table, indices, axis=gather_axis)
    if axis_of(quantize_axis, x.shape) != x.rank - 1:
        raise Error("bytes are packed along the last axis; quantise along that")
    rows, columns = x.size // x.shape[-1], x.shape[-1] * 8 // bits
    table = g.add(
        Encoded, _matrix(g, x, scales, zero_points, (rows, columns), bits, block_size), scales.dtype
    )
    return gather(g, g.reshape(table, (*x.shape[:-1], columns)), indices, axis=gather_axis)


def _matrix(
    g: Context,
    w: Value,
    scales: Value,
    zero_points: Value | None,
    shape: tuple[int, int],
    bits: int,
    block_size: int,
) -> EncodedMatrix:
    (rows, columns), blocks = shape, -(-shape[1] // block_size)
    if not has_usual_blocks(block_size) or scales.size != rows * blocks or w.size * 8 < rows * columns * bits:
        raise Error(
            f"the weights {w.shape} and scales {scales.shape} are not {shape} in blocks of {block_size}"
        )
    points = (
        np.array([[2 ** (bits - 1)]]) if zero_points is None else weights_of(g, zero_points).reshape(rows, -1)
    )
    points = unpacked(points, bits)[:, :blocks] if points.dtype == np.uint8 else points
    return EncodedMatrix.of_codes(
        weights_of(g, w).reshape(rows, -1),
        lambda packed: unpacked(packed, bits)[:, :columns],
        columns,
        bits,
        block_size,
        weights_of(g, scales).reshape(rows, blocks),
        points,
    )


@microsoft("MatMulBnb4")
def matmul_bnb4(
    g: Context,
    x: Value,
    w: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: Literal[0, 1],
    transB: Literal[1] = 1,
    training_mode: int = 0,
) -> Value:
    """Kernels decode no code book, so these weights are expanded."""
    depth, column = coordinates(2)
    place, book = (
        column * K + depth,
        g.constant(_NF4 if quant_type else [*_FP4, *np.negative(_FP4)]),
    )
    byte = w.at([place // 2])
    code = select(place % 2, call("bit_and", byte, 15), call("shift_right", byte, 4))
    return matmul(g, x, g.compute(book.at([code]) * scales.at([place // block_size]), (K, N), x.dtype))
