"""Expands per-channel quantisation into arithmetic, because kernels support only per-tensor scales."""

from dataclasses import replace

import numpy as np

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.formulas import Reinterpret
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import Read, call, select


def lower_feature_scales(graph: Graph) -> Graph:
    """After this pass, only a `Reinterpret` reads or writes a tensor that has a scale for each feature."""
    if not any(node.layout.is_quantized_per_feature for node in graph):
        return graph
    reals: dict[NodeId, Node] = {}

    def lowered(node: Node, g: Builder) -> Node:
        if node.is_source or isinstance(node.primitive, Reinterpret):
            return node
        if scaled := [id for id in node.inputs if g[id].is_quantized_per_feature]:
            node = node.reading({id: _dequantized(id, g) for id in scaled})
        if not node.layout.is_quantized_per_feature:
            return node
        id, layout = (
            graph.fresh_id(f"{node.id}:real"),
            replace(node.layout, dtype=DType.f32, quantization=None),
        )
        reals[id] = Node(id, node.primitive.named(id), layout, {id: node.writes[node.id]}, node.members)
        g.primitives[id], g.layouts[id] = reals[id].primitive, layout
        stored = Reinterpret(node.id, _quantized(id, node.layout, g), node.layout.quantization)
        return replace(Node.of(stored, node.layout), members=())

    rewritten = graph.rewritten(lowered)
    return rewritten.with_nodes(reals.get(node.id, node) for node in rewritten)


def _dequantized(id: NodeId, g: Builder) -> NodeId:
    scale, zero_point = _vectors(g[id], g)
    return g.compute((Read(g.reinterpret(id, None)) - zero_point) * scale, g[id].shape, DType.f32)


def _quantized(id: NodeId, layout: Layout, g: Builder) -> NodeId:
    scale, zero_point = _vectors(layout, g)
    steps = select(call("eq", Read(id), Read(id)), call("round", Read(id) / scale), 0)
    return g.compute(steps + zero_point, layout.shape, layout.dtype)


def _vectors(layout: Layout, g: Builder) -> tuple[Read, Read]:
    assert layout.quantization is not None
    scale, zero_point = layout.quantization.vectors(layout.shape)
    return Read(g.constant(scale)), Read(g.constant(zero_point.astype(np.float32)))
