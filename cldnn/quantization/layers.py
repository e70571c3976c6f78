"""The layers that quantisation turns into integer products."""

import numpy as np

from cldnn.compiler.graph import Graph
from cldnn.primitives import Convolution
from cldnn.primitives.core.dtypes import FLOATS, Array
from cldnn.primitives.core.kinds import Weighted
from cldnn.primitives.core.primitive import NodeId


def layers_of(graph: Graph) -> dict[NodeId, Weighted]:
    """The layers that multiply a float input by constant float weights."""
    return {
        node.id: layer
        for node in graph
        if isinstance(layer := node.primitive, Weighted)
        and graph[layer.weights].is_constant
        and not graph[layer.input].is_constant
        and all(graph[id].layout.dtype in FLOATS for id in (layer.input, layer.weights))
    }


def beside_weights(per_feature: Array, layer: Weighted, graph: Graph) -> Array:
    """A value for each input feature, broadcast to the weights that multiply that feature."""
    filters, features, *window = graph[layer.weights].layout.shape
    if isinstance(layer, Convolution):
        by_filter = per_feature.reshape(layer.groups, features).repeat(filters // layer.groups, axis=0)
        return by_filter.reshape(filters, features, *[1] * len(window))
    return np.repeat(per_feature, features // len(per_feature))
