"""Chooses each variable's format from the topology alone, so that programs for all input shapes share it."""

from dataclasses import replace

from cldnn.compiler.graph import Graph
from cldnn.primitives.core.layout import Format
from cldnn.primitives.core.sources import Filled


def lay_out_variables(graph: Graph) -> Graph:
    """Stores filters as `[y][x][in][out]`, which forward and backward kernels use without repacking."""
    filters = {id for node in graph for id in node.primitive.filter_ids if graph[id].is_variable}
    for node in graph:
        if filters.intersection(node.updated):
            filters.update(node.updated)  # An optimiser's state is accessed alongside its weights.
    filters.update([x.id for x in graph if isinstance(x.primitive, Filled) and x.primitive.like in filters])
    return graph.with_nodes(
        replace(node, layout=replace(node.layout, format=Format.yxfb)) if node.id in filters else node
        for node in graph
    )
