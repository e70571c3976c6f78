"""Copies each output that is also an input or a variable, so that setting one never changes a result."""

from dataclasses import replace

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives import Reorder


def copy_source_outputs(graph: Graph) -> Graph:
    copies = {
        name: Node.of(Reorder(graph.fresh_id(f"{id}:output"), id), graph[id].layout)
        for name, id in graph.outputs.items()
        if (graph[id].is_source and not graph[id].is_constant and id not in graph.updated)
        or graph[id].primitive.overwritten
    }
    outputs = {**graph.outputs, **{name: copy.id for name, copy in copies.items()}}
    return replace(graph.with_nodes([*graph, *copies.values()]), outputs=outputs)
