"""Epilogue fusion: an elementwise node is fused into a producer that has no other consumer."""

import math
from dataclasses import replace

from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.passes.loops import nests_of
from cldnn.primitives.core.dtypes import FLOATS, SMALL_INTEGERS, DType
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.quantization import steps_from_zero
from cldnn.primitives.expr.expression import RESULT, Call, Expr, Number, Read, call, nodes_read, real
from cldnn.primitives.ops.integer_products import IntegerProduct
from cldnn.primitives.ops.strided_copy import StridedCopy

_LARGEST_EPILOGUE = 256
_DEEPEST_EPILOGUE = 64
"""Expressions are walked by recursion."""
_MOST_INPUTS = 32


def fuse_epilogues(graph: Graph, pointers: float = math.inf) -> Graph:
    """Fuses while the epilogue stays small, and the node has at most `pointers` tensors."""
    nodes: dict[NodeId, Node] = {}
    position, nests = {id: number for number, id in enumerate(graph.nodes)}, nests_of(graph)
    for node in graph:
        # The latest producer first: the fused node runs in the reader's place, so it moves least.
        for id in sorted(node.inputs, key=position.__getitem__, reverse=True):
            if (
                graph.is_private(id)
                and nests[id] == nests[node.id]
                and _may_join(nodes[id], node, graph)
                and (fused := _fused(nodes[id], node))
                and len(fused.inputs) + len(fused.writes) <= pointers
            ):
                del nodes[id]
                node = fused
        nodes[node.id] = node
    return graph.with_nodes(nodes.values())


def hoist_activations(graph: Graph) -> Graph:
    """Moves an activation from a strided copy into its producer, so that the copy may become a view."""
    nodes, nests = dict(graph.nodes), nests_of(graph)
    for move in (node for node in graph if _is_move_with_activation(node)):
        producer = nodes[move.inputs[0]]
        if (
            graph.is_private(producer.id)
            and nests[producer.id] == nests[move.id]
            and producer.primitive.takes_epilogue
            and not (producer.is_source or producer.has_effect)
            and (producer.layout.size, producer.layout.dtype) == (move.layout.size, move.layout.dtype)
            and producer.is_narrowed == move.is_narrowed
        ):
            value = move.writes[move.id].substitute(RESULT, real(producer.writes[producer.id]))
            if _is_small(value):
                id = graph.fresh_id(f"{move.id}:unmoved")  # It no longer holds the producer's values.
                nodes[producer.id] = replace(producer, id=id, writes={id: value})
                nodes[move.id] = replace(move, writes={move.id: RESULT}).reading({producer.id: id})
    return graph.with_nodes(nodes.values())


def _is_move_with_activation(node: Node) -> bool:
    if not isinstance(node.primitive, StridedCopy) or node.updated or node.has_own_expression:
        return False
    leaves = node.writes[node.id].leaves()
    return node.layout.dtype in FLOATS and all(leaf == RESULT or isinstance(leaf, Number) for leaf in leaves)


def _may_join(producer: Node, reader: Node, graph: Graph) -> bool:
    if any(graph[id].layout.shape != producer.layout.shape for id in reader.writes):
        return False
    if graph.has_doubles(producer) or graph.has_doubles(reader):
        return False
    # Inside an update, a producer that reads a changing variable could see its new value.
    read = (
        set(producer.inputs)
        .difference(producer.primitive.shape_ids)
        .union(nodes_read(*producer.writes.values()))
    )
    return not reader.updated or graph.updated.isdisjoint(read)


def _fused(producer: Node, reader: Node) -> Node | None:
    if not (
        reader.primitive.is_epilogue and producer.primitive.takes_epilogue and (value := _as_read(producer))
    ):
        return None
    writes = {id: expr.substitute(Read(producer.id), value) for id, expr in reader.writes.items()}
    fused = replace(
        reader,
        primitive=producer.primitive,
        precision=producer.precision,
        writes=writes,
        members=producer.members + reader.members,
    )
    small = _is_small(*writes.values()) and len(fused.inputs) <= _MOST_INPUTS
    # It is still read where the reader lines it up with other axes, as with labels.
    return fused if small and producer.id not in fused.inputs else None


def _is_small(*epilogue: Expr) -> bool:
    return (
        sum(expr.size for expr in epilogue) <= _LARGEST_EPILOGUE
        and max(expr.depth for expr in epilogue) <= _DEEPEST_EPILOGUE
    )


def _as_read(producer: Node) -> Expr | None:
    """The value that a reader would find in the producer's tensor: rounded and saturated, if quantised."""
    value, layout = producer.writes[producer.id], producer.layout
    if layout.dtype in FLOATS:
        return real(value)
    if layout.dtype == DType.bool:
        return call("ne", value, 0)
    if isinstance(producer.primitive, IntegerProduct) and layout.dtype == DType.i32:
        return value if value == RESULT or (isinstance(value, Call) and value.function == "whole") else None
    if layout.quantization is None or layout.dtype not in SMALL_INTEGERS:
        return None
    scale, zero_point = layout.quantization.scalars
    return steps_from_zero(value * (1 / scale), zero_point, layout.dtype) * scale
