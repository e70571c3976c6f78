"""The one fusion rule: an elementwise node becomes the epilogue of a producer that only it reads."""

from dataclasses import replace

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives.expression import Read, nodes_read
from cldnn.primitives.primitive import NodeId

_LARGEST_EPILOGUE = 256
_MOST_INPUTS = 32


def fuse_epilogues(graph: Graph) -> Graph:
    nodes: dict[NodeId, Node] = {}
    position = {id: number for number, id in enumerate(graph.nodes)}
    for node in graph:
        # The latest producer first: the fused node runs in the reader's place, so it moves least.
        for id in sorted(node.inputs, key=position.__getitem__, reverse=True):
            if (
                graph.is_private(id)
                and _may_join(nodes[id], node, graph)
                and (fused := _fused(nodes[id], node))
            ):
                del nodes[id]
                node = fused
        nodes[node.id] = node
    return graph.with_nodes(nodes.values())


def _may_join(producer: Node, reader: Node, graph: Graph) -> bool:
    if any(graph[id].layout.shape != producer.layout.shape for id in reader.writes):
        return False
    # Inside an update, a producer that reads a changing variable could see its new value.
    read = (
        set(producer.inputs)
        .difference(producer.primitive.shape_ids)
        .union(nodes_read(*producer.writes.values()))
    )
    return not reader.updated or graph.updated.isdisjoint(read)


def _fused(producer: Node, reader: Node) -> Node | None:
    if not (reader.is_elementwise and producer.primitive.takes_epilogue):
        return None
    value = producer.writes[producer.id]
    writes = {id: expr.substitute(Read(producer.id), value) for id, expr in reader.writes.items()}
    fused = replace(
        reader, primitive=producer.primitive, writes=writes, members=producer.members + reader.members
    )
    small = (
        sum(expr.size for expr in writes.values()) <= _LARGEST_EPILOGUE and len(fused.inputs) <= _MOST_INPUTS
    )
    # It is still read where the reader lines it up with other axes, as with labels.
    return fused if small and producer.id not in fused.inputs else None
