"""Lets a concatenation go on from an earlier one of its first inputs, as in a densely connected block.

Each input is a launch and a kernel of its own, so their number would grow with the square of the depth.
"""

from dataclasses import replace

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives import Concatenation
from cldnn.primitives.core.primitive import NodeId


def reuse_concatenations(graph: Graph) -> Graph:
    earlier: dict[tuple[object, ...], NodeId] = {}

    def extended(node: Node) -> Node:
        join = node.primitive
        if not isinstance(join, Concatenation) or graph.updated.intersection(join.inputs):
            return node
        # Joins that are stored alike round their inputs alike.
        kind = join.axis % node.layout.rank, node.layout.dtype, node.layout.quantization
        start = earlier.get((*kind, *join.inputs[:-1]))
        if len(join.inputs) > 1:
            earlier[*kind, *join.inputs] = node.id
        return (
            node if start is None else replace(node, primitive=replace(join, inputs=(start, join.inputs[-1])))
        )

    return graph.with_nodes(map(extended, graph))
