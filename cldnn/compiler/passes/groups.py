"""Joins a convolution's narrow groups, with zeros between their weights, to fill the tensor cores' tiles."""

from dataclasses import replace

import numpy as np

from cldnn.compiler.graph import Constant, Graph, Node
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.primitives import Convolution
from cldnn.primitives.core.dtypes import FLOATS, NARROW_FLOATS, Array
from cldnn.primitives.core.precision import Precision

_NARROW_GROUPS, _LEAST_FEATURES, _MOST_FEATURES = range(2, 17), 32, 64
"""In features that a group reads. A depthwise convolution has faster kernels of its own."""


def join_groups(graph: Graph, device: DeviceDescription) -> Graph:
    nodes: list[Node] = []
    for node in graph:
        layer = node.primitive
        if device.tensor_cores and isinstance(layer, Convolution) and (count := _joinable(layer, graph)) > 1:
            weights = graph[layer.weights]
            wider = Constant(
                graph.fresh_id(f"{node.id}:weights"), _block_diagonal(weights.values, layer.groups, count)
            )
            nodes.append(Node.of(wider, replace(weights.layout, shape=wider.array.shape)))
            node = replace(node, primitive=replace(layer, weights=wider.id, groups=layer.groups // count))
        nodes.append(node)
    return graph.with_nodes(nodes)


def _joinable(layer: Convolution, graph: Graph) -> int:
    """How many groups are to become one."""
    weights, dtype = graph[layer.weights], graph[layer.input].layout.dtype
    is_narrow = dtype in NARROW_FLOATS or (dtype in FLOATS and graph.precision != Precision.f32)
    if not (is_narrow and weights.is_constant and weights.layout.dtype in FLOATS):
        return 1
    if (depth := weights.layout.shape[1]) not in _NARROW_GROUPS:
        return 1
    counts = [count for count in range(1, _MOST_FEATURES // depth + 1) if layer.groups % count == 0]
    return next((count for count in counts if count * depth >= _LEAST_FEATURES), counts[-1])


def _block_diagonal(weights: Array, groups: int, count: int) -> Array:
    filters, depth, *size = weights.shape
    wider = np.zeros((filters, count, depth, *size), weights.dtype)
    wider[np.arange(filters), np.arange(filters) // (filters // groups) % count] = weights
    return wider.reshape(filters, count * depth, *size)
