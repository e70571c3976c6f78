"""Computes, once, the nodes that depend on constants alone."""

from collections.abc import Mapping
from dataclasses import replace

from cldnn.compiler.graph import Constant, Graph, Node
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId, Primitive

_FREE_GROWTH = 2**20
"""A broadcast is cheaper to repeat than to store, once it adds this many values."""
_FREE_VALUES = 2**25
_FOLDS_OF_EACH_STORED_VALUE = 8


class FoldingBudget:
    """A few bytes can describe huge constants. The host computes only so much, and the device the rest."""

    def __init__(self) -> None:
        self._left = _FREE_VALUES

    def earn(self, stored: Layout) -> None:
        self._left += _FOLDS_OF_EACH_STORED_VALUE * stored.size

    def spend(self, values: int) -> bool:
        is_granted = values <= self._left
        self._left -= values * is_granted
        return is_granted


def work_of(primitive: Primitive, layouts: Mapping[NodeId, Layout]) -> int:
    return max(layouts[primitive.id].size, primitive.terms(layouts))


def fold_constants(graph: Graph) -> Graph:
    nodes, allowance = dict(graph.nodes), FoldingBudget()
    for node in graph:
        inputs = [nodes[id] for id in node.inputs]
        if node.is_constant:
            allowance.earn(node.layout)
        if node.is_source or not (all(input.is_constant for input in inputs) and node.is_as_stated):
            continue
        work = work_of(node.primitive, graph.layouts)
        grows = work > _FREE_GROWTH + sum(input.layout.size for input in inputs)
        if (node.primitive.is_costly or not grows) and allowance.spend(work):
            known = {input.id: input.values for input in inputs}
            values = node.primitive.reference(known, graph.layouts)[node.id]
            nodes[node.id] = replace(Node.of(Constant(node.id, values), node.layout), members=node.members)
    return graph.with_nodes(nodes.values())
