"""Turns a weighted sum of 8-bit tensors into an exact sum of their stored integers.

    sum(x_scale * (x - x_zero) * w_scale * (w - w_zero))
        = x_scale * w_scale * (sum(x * centred) - x_zero * sum(centred)),  where centred = w - w_zero

All but `sum(x * centred)` belongs to the weights, so it is folded to constants and applied in the epilogue.
Any other product of small integers is dequantised and taken in f32.
"""

from dataclasses import replace

import numpy as np

from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.passes.quantized_reads import unsigned
from cldnn.primitives import Reorder
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import SMALL_INTEGERS, DType
from cldnn.primitives.core.kinds import Weighted
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.quantization import UNIT
from cldnn.primitives.expr.expression import RESULT, Expr, Read, to_integer
from cldnn.primitives.ops.integer_products import IntegerProduct

_BYTES = (DType.u8, DType.i8)


def lower_products(graph: Graph) -> Graph:
    def lowered(node: Node, g: Builder) -> Node:
        if isinstance(layer := node.primitive, IntegerProduct):
            return node
        if isinstance(layer, Weighted) and _fits_in_i32(g[layer.input], g[layer.weights]):
            return _in_integers(node, layer, g)
        operands = dict.fromkeys(layer.dependencies if layer.weight_ids else ())
        integers = [id for id in operands if g[id].quantization or g[id].dtype in SMALL_INTEGERS]
        return (
            node.reading({id: g.add(Reorder, id, dtype=DType.f32) for id in integers}) if integers else node
        )

    return graph.rewritten(lowered)


def _fits_in_i32(input: Layout, weights: Layout) -> bool:
    if input.dtype not in _BYTES or weights.dtype not in _BYTES or input.is_quantized_per_feature:
        return False
    return _reach(input) * _reach(weights) * (weights.size // weights.shape[0]) < 2**31


def _reach(layout: Layout) -> int:
    """The farthest that a stored integer can lie from its zero point."""
    return int(np.abs(np.subtract.outer(layout.dtype.limits, (layout.quantization or UNIT).zero_point)).max())


def _in_integers(node: Node, layer: Weighted, g: Builder) -> Node:
    input, weights = layer.input, g[layer.weights]
    if g[input].dtype == DType.i8:
        input = g.add(Reorder, input, dtype=DType.u8, output_quantization=unsigned(g[input]).quantization)
    scale, zero_point = (g[input].quantization or UNIT).scalars
    centred = _centred(layer.weights, g)
    total: Expr = RESULT
    if zero_point:
        terms = to_integer(Read(centred)) * -zero_point
        offsets = g.fold("add", terms, weights.shape, range(1, weights.rank), dtype=DType.i32)
        total += Read(offsets, per_feature=True)
    scales = np.broadcast_to(np.multiply(scale, (weights.quantization or UNIT).scale), weights.shape[:1])
    value = total * Read(g.constant(scales), per_feature=True)
    writes = {node.id: node.writes[node.id].substitute(RESULT, value)}
    return replace(node, primitive=replace(layer, input=input, weights=centred), writes=writes)


def _centred(weights: NodeId, g: Builder) -> NodeId:
    layout, plain = g[weights], g.reinterpret(weights, None)
    _, zero_points = (layout.quantization or UNIT).vectors(layout.shape)
    if layout.dtype == DType.i8 and not zero_points.any():
        return plain
    dtype = DType.i8 if layout.dtype == DType.u8 and (zero_points == 128).all() else DType.i16
    return g.compute(Read(plain) - Read(g.constant(zero_points.astype(np.float32))), layout.shape, dtype)
