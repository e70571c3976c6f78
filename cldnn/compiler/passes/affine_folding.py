"""Folds batch norms and scales with constant parameters into the weights before them.

Where there are no such weights, the parameters are still reduced to one multiply and one add.
"""

from dataclasses import replace

import numpy as np

from cldnn.compiler.graph import Constant, Graph, Node
from cldnn.primitives.core.dtypes import FLOATS, LARGEST_F16, Array, DType
from cldnn.primitives.core.kinds import Weighted
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.ops.scaling import FeatureAffine, Scale

_LARGEST_OFFSET = 100
"""A larger one would cancel against the product, and cost the result more than 1e-5."""


def fold_affines(graph: Graph) -> Graph:
    nodes: dict[NodeId, Node] = {}

    def constant(id: str, dtype: DType, array: Array, row_factors: Array | None = None) -> NodeId:
        made = Constant(graph.fresh_id(id), array, row_factors)
        nodes[made.id] = Node.of(made, Layout(dtype, Format.bfyx, array.shape))
        return made.id

    def are_constant(ids: tuple[NodeId, ...]) -> bool:
        return all(nodes[id].is_constant for id in ids)

    def into_weights(id: NodeId, layer: Weighted, factor: Array, offset: Array) -> Primitive:
        weights = nodes[layer.weights]
        if layer.bias is not None:
            offset = offset + factor * nodes[layer.bias].real_values
        scaled = constant(f"{id}:weights", weights.layout.dtype, weights.values, factor)
        return replace(layer, weights=scaled, bias=constant(f"{id}:bias", DType.f32, offset))

    for node in graph:
        affine = node.primitive
        if not (isinstance(affine, FeatureAffine) and are_constant(affine.dependencies[1:])):
            nodes[node.id] = node
            continue
        factor, offset = affine.coefficients({id: nodes[id].real_values for id in affine.dependencies[1:]})
        producer = nodes[affine.input]
        layer, members = producer.primitive, node.members
        folded: Primitive
        if not (np.isfinite(factor).all() and np.abs(offset).max() <= _LARGEST_OFFSET):
            folded = affine
        elif (
            isinstance(layer, Weighted)
            and are_constant(layer.dependencies[1:])
            and all(nodes[id].layout.dtype in FLOATS for id in (producer.id, layer.weights))
            and graph.is_private(producer.id)
            and _stay_in_f16(nodes[layer.weights].values, factor)
        ):
            folded, members = into_weights(node.id, layer, factor, offset), producer.members + members
        else:
            vectors = (
                constant(f"{node.id}:scale", DType.f32, factor),
                constant(f"{node.id}:bias", DType.f32, offset),
            )
            folded = Scale(node.id, affine.input, *vectors)
        nodes[node.id] = replace(
            node, primitive=folded, writes={node.id: folded.expression()}, members=members
        )
    return graph.with_nodes(nodes.values())


def _stay_in_f16(weights: Array, factor: Array) -> bool:
    return bool(np.abs(factor).max() * float(max(weights.max(), -weights.min())) <= LARGEST_F16)
