"""Dead-code elimination: drops the nodes that no output and no update depends on."""

from cldnn.compiler.graph import Graph


def remove_dead_nodes(graph: Graph) -> Graph:
    # A variable stays even if nothing reads it: the user can.
    live = {*graph.output_nodes, *(node.id for node in graph if node.has_effect or node.is_variable)}
    for node in reversed(list(graph)):
        if node.id in live:
            live.update(node.inputs)
    return graph if live >= graph.nodes.keys() else graph.with_nodes(x for x in graph if x.id in live)
