"""Takes the reshapes from around a group norm, so that it can run in the convolutions' format."""

from dataclasses import replace

import numpy as np

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives import Mvn, Reshape
from cldnn.primitives.core.dtypes import ALL_FLOATS
from cldnn.primitives.core.formulas import Formula
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import is_symbolic
from cldnn.primitives.expr.expression import Call, Read
from cldnn.primitives.ops.mvn import GroupedMvn


def fuse_group_norms(graph: Graph) -> Graph:
    return graph.with_nodes(_fused(node, graph) or node for node in graph)


def _fused(last: Node, graph: Graph) -> Node | None:
    """In the place of `last`, if that ends a reshape to (batch, groups, rest), a norm and a reshape back."""
    if not isinstance(last.primitive, Reshape) or last.layout.rank < 3:
        return None
    between = graph[last.primitive.input]
    norm = graph[_without_identity(between, graph)]
    if (
        type(mvn := norm.primitive) is not Mvn
        or norm.layout.rank != 3
        or [axis % 3 for axis in mvn.axes] != [2]
    ):
        return None
    first = graph[mvn.input]
    if not isinstance(first.primitive, Reshape):
        return None
    input, (batch, groups, _) = graph[first.primitive.input], norm.layout.shape
    chain = {node.id: node for node in (first, norm, between)}
    if (
        input.layout.shape != last.layout.shape
        or input.id in graph.updated
        or any(
            x.layout.dtype != input.layout.dtype or not x.has_own_expression for x in (*chain.values(), last)
        )
        or input.layout.dtype not in ALL_FLOATS
        or not all(map(graph.is_private, chain))
        or batch != input.layout.shape[0]
        or is_symbolic(groups, features := input.layout.shape[1])
        or not groups
        or features % groups
    ):
        return None
    grouped = GroupedMvn(last.id, input.id, range(1, last.layout.rank), mvn.epsilon, mvn.centre, groups)
    members = tuple(member for node in (*chain.values(), last) for member in node.members)
    return replace(last, primitive=grouped, members=members)


def _without_identity(node: Node, graph: Graph) -> NodeId:
    """PyTorch exports a group norm as an instance norm that scales by ones and shifts by zeros."""

    def holds_only(id: NodeId, value: float) -> bool:
        return graph[id].is_constant and bool(np.all(graph[id].real_values == value))

    match node.primitive:
        case Formula(term=Call("add", (Call("mul", (Read(id, False, False), Read(scale))), Read(shift)))):
            if graph[id].layout.shape == node.layout.shape and holds_only(scale, 1) and holds_only(shift, 0):
                return id
    return node.id
