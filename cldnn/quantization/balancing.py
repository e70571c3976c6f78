"""Cross-layer equalisation: evens out a tensor's channel ranges, so that small channels keep their precision.

One layer's filters are each multiplied by a factor, and the weights that read them are divided by it.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cldnn.compiler.graph import Constant, Graph, Node
from cldnn.primitives import Activation, Pooling
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.kinds import Weighted
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.quantization.layers import beside_weights, layers_of

_LARGEST_RATIO = 64
"""A feature that is smaller still may only have been idle in the calibration batches."""


def balanced(graph: Graph, peaks: Mapping[NodeId, Array]) -> Graph:
    """The equalised graph. `peaks` holds each feature's largest magnitude, for the input of each layer."""
    layers = layers_of(graph)
    gains: dict[NodeId, Array] = {}
    losses: dict[NodeId, Array] = {}
    for id, layer in layers.items():
        readers = _readers(id, graph, layers)
        if readers and (layer.bias is None or graph[layer.bias].is_constant):
            peak = np.max([peaks[layers[reader].input] for reader in readers], axis=0)
            if peak.any():
                # The root leaves half of the imbalance here, and moves half into the readers' weights.
                gains[id] = np.sqrt(peak.max() / peak.clip(peak.max() / _LARGEST_RATIO))
                losses |= dict.fromkeys(readers, gains[id])

    nodes: list[Node] = []

    def scaled(id: NodeId, factors: Array) -> NodeId:
        made = Constant(graph.fresh_id(f"{id}:balanced"), graph[id].real_values * factors)
        nodes.append(Node.of(made, graph[id].layout))
        return made.id

    for node in graph:
        if node.id in gains or node.id in losses:
            layer = layers[node.id]
            gain = gains.get(node.id, np.ones(1))
            loss = beside_weights(losses[node.id], layer, graph) if node.id in losses else 1
            by_filter = gain.reshape(-1, *[1] * (graph[layer.weights].layout.rank - 1))
            bias = scaled(layer.bias, gain) if layer.bias and node.id in gains else layer.bias
            layer = replace(layer, id=node.id, weights=scaled(layer.weights, by_filter / loss), bias=bias)
            node = Node.of(layer, node.layout)
        nodes.append(node)
    return graph.with_nodes(nodes)


def _readers(id: NodeId, graph: Graph, layers: Mapping[NodeId, Weighted]) -> list[NodeId]:
    """The layers that would absorb a factor on `id`. It is empty if the factor would change anything else."""
    readers, pending = [], [id]
    while pending:
        tensor = pending.pop()
        if tensor in graph.output_nodes:
            return []
        for reader in graph.dag.succ[tensor]:
            if reader in layers and tensor != layers[reader].bias:
                readers.append(reader)
            elif _keeps_factors(graph[reader].primitive) and tensor == graph[reader].inputs[0]:
                pending.append(reader)
            else:
                return []
    return readers


def _keeps_factors(primitive: Primitive) -> bool:
    if isinstance(primitive, Activation):
        return primitive.function in ("none", "relu", "leaky_relu")
    return type(primitive) is Pooling
