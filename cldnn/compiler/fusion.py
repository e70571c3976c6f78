"""The one fusion rule: an elementwise node becomes the epilogue of a producer that only it reads."""

from dataclasses import replace

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives.expression import Read
from cldnn.primitives.primitive import NodeId

_LARGEST_EPILOGUE = 256
_MOST_INPUTS = 32


def fuse_epilogues(graph: Graph) -> Graph:
    nodes: dict[NodeId, Node] = {}
    position = {id: number for number, id in enumerate(graph.nodes)}
    for node in graph:
        # The latest producer first: the fused node runs in the reader's place, so it moves least.
        for id in sorted(node.inputs, key=position.__getitem__, reverse=True):
            if graph.is_private(id) and (fused := _fused(nodes[id], node)):
                del nodes[id]
                node = fused
        nodes[node.id] = node
    return graph.with_nodes(nodes.values())


def _fused(producer: Node, reader: Node) -> Node | None:
    if not (reader.is_elementwise and producer.primitive.takes_epilogue):
        return None
    if producer.layout.shape != reader.layout.shape:
        return None
    fused = replace(
        reader,
        primitive=producer.primitive,
        epilogue=reader.epilogue.substitute(Read(producer.id), producer.epilogue),
        members=producer.members + reader.members,
    )
    return fused if fused.epilogue.size <= _LARGEST_EPILOGUE and len(fused.inputs) <= _MOST_INPUTS else None
