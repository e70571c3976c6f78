"""Validates the nodes that change variables, and orders each after every reader of the old value."""

from collections.abc import Iterator, Mapping, Sequence

import networkx as nx

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives.core.errors import Error, node_error
from cldnn.primitives.core.primitive import NodeId


def update_errors(nodes: Mapping[NodeId, Node], outputs: Sequence[str]) -> Iterator[Error]:
    writers: dict[NodeId, NodeId] = {}
    for node in nodes.values():
        for id in node.updated:
            if not nodes[id].is_variable:
                yield node_error(
                    node.id, f"it updates {id!r}, a {nodes[id].primitive.kind}; make that a MutableData"
                )
            elif writers.setdefault(id, node.id) != node.id:
                yield node_error(
                    node.id,
                    f"{id!r} is updated twice, here and by {writers[id]!r}; "
                    "sum the gradients and update it once, or give each update its own buffer",
                )
        for id in node.inputs:
            if nodes[id].updated:
                yield node_error(
                    node.id, f"it reads {id!r}, an update, which has no value; read the MutableData"
                )
        if cache := node.primitive.overwritten:
            yield from _cache_errors(node, nodes[cache], nodes, outputs)
        if node.updated and node.id in outputs:
            yield node_error(
                node.id, "an update is no output, and always runs; use network.read on the MutableData"
            )


def _cache_errors(
    update: Node, cache: Node, nodes: Mapping[NodeId, Node], outputs: Sequence[str]
) -> Iterator[Error]:
    readers = [node.id for node in nodes.values() for id in node.primitive.dependencies if id == cache.id]
    if not cache.is_variable:
        yield node_error(
            update.id, f"its cache {cache.id!r} is a {cache.primitive.kind}; make that a MutableData"
        )
    elif len(readers) > 1 or cache.id in outputs:
        other = next((f"{id!r} reads" for id in readers if id != update.id), "the outputs or its input have")
        yield node_error(
            update.id, f"it overwrites {cache.id!r}, which {other} too; use {update.id!r} there instead"
        )


def order_updates(graph: Graph) -> Graph:
    """Schedules each update, and each scalar, as early as possible, which frees gradients sooner."""
    if not graph.updated:
        return graph
    dag = graph.dag.copy()
    for node in graph:
        dag.add_edges_from(
            (reader, node.id) for id in node.updated for reader in graph.dag.succ[id] if reader != node.id
        )
    position = {
        node.id: -1 if node.updated or node.is_source or node.layout.size == 1 else number
        for number, node in enumerate(graph)
    }
    try:
        return graph.with_nodes(
            graph[id] for id in nx.lexicographical_topological_sort(dag, position.__getitem__)
        )
    except nx.NetworkXUnfeasible:
        first, *others = (edge[0] for edge in nx.find_cycle(dag))
        raise node_error(
            first,
            f"it and {others} each read a variable that the other updates; read those through a Reorder",
        ) from None
