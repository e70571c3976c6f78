"""Lets a concatenation extend an earlier one that has the same leading inputs, as in a DenseNet block.

Each input needs its own kernel and launch, so their number would otherwise grow with the square of the depth.
"""

from dataclasses import replace

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives import Concatenation
from cldnn.primitives.core.primitive import NodeId


def reuse_concatenations(graph: Graph) -> Graph:
    earlier: dict[tuple[object, ...], NodeId] = {}

    def extended(node: Node) -> Node:
        concatenation = node.primitive
        if not isinstance(concatenation, Concatenation) or graph.updated.intersection(concatenation.inputs):
            return node
        # Concatenations that are stored alike round their inputs alike.
        kind = concatenation.axis % node.layout.rank, node.layout.dtype, node.layout.quantization
        start = earlier.get((*kind, *concatenation.inputs[:-1]))
        if len(concatenation.inputs) > 1:
            earlier[*kind, *concatenation.inputs] = node.id
        return (
            node
            if start is None
            else replace(node, primitive=replace(concatenation, inputs=(start, concatenation.inputs[-1])))
        )

    return graph.with_nodes(map(extended, graph))
