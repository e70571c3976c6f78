"""Computes, once, the nodes that depend on constants alone."""

from dataclasses import replace

from cldnn.compiler.graph import Constant, Graph, Node

_FREE_GROWTH = 2**20
"""A broadcast can turn small constants into a huge one. Past this many values, it is left to the device."""


def fold_constants(graph: Graph) -> Graph:
    nodes = dict(graph.nodes)
    for node in graph:
        inputs = [nodes[id] for id in node.inputs]
        if node.is_source or not (all(input.is_constant for input in inputs) and node.is_as_stated):
            continue
        if max(node.layout.size, node.primitive.terms) <= _FREE_GROWTH + sum(
            input.layout.size for input in inputs
        ):
            known = {input.id: input.values for input in inputs}
            values = node.primitive.reference(known, graph.layouts)[node.id]
            nodes[node.id] = replace(Node.of(Constant(node.id, values), node.layout), members=node.members)
    return graph.with_nodes(nodes.values())
