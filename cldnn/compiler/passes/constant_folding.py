"""Constant folding: evaluates at compile time the nodes that depend only on constants."""

from collections.abc import Mapping
from dataclasses import replace

from cldnn.compiler.graph import Constant, Graph, Node
from cldnn.primitives import Permute, Reshape
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.loop_parts import LoopPart
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.shape_env import names_within

_FREE_GROWTH = 2**20
"""A broadcast is cheaper to repeat than to store, once it adds this many values."""
_FREE_VALUES = 2**25
_FOLDS_OF_EACH_STORED_VALUE = 8


class ConstantFolder:
    """Evaluates primitives on the host, for this pass and for the ONNX importer.

    A tiny model can describe huge constants, so folding has a budget. The device computes whatever exceeds
    it.
    """

    def __init__(self) -> None:
        self._budget = _FREE_VALUES

    def note_stored(self, layout: Layout) -> None:
        """Raises the budget in proportion to a constant that the model stores."""
        self._budget += _FOLDS_OF_EACH_STORED_VALUE * layout.size

    def fold(
        self, primitive: Primitive, values: Mapping[NodeId, Array], layouts: Mapping[NodeId, Layout]
    ) -> Array | None:
        """The primitive's value, or None if the budget does not allow it."""
        if isinstance(primitive, Permute | Reshape) and not layouts[primitive.input].is_quantized_per_feature:
            input = values[primitive.input]
            if isinstance(primitive, Permute) or input.flags.c_contiguous:
                return primitive.compute(input)  # A view, so that mapped weights are not copied.
        return (
            primitive.reference(values, layouts)[primitive.id]
            if self.spend(_work(primitive, layouts))
            else None
        )

    def spend(self, values: int) -> bool:
        """Takes `values` from the budget if that many are left, and returns whether it did."""
        is_granted = values <= self._budget
        self._budget -= values * is_granted
        return is_granted


def fold_constants(graph: Graph) -> Graph:
    nodes, folder = dict(graph.nodes), ConstantFolder()
    for node in graph:
        inputs = [nodes[id] for id in node.inputs]
        if node.is_constant:
            folder.note_stored(node.layout)
        if node.is_source or not (all(input.is_constant for input in inputs) and node.has_own_expression):
            continue
        if isinstance(node.primitive, LoopPart) or names_within(node.primitive):
            continue
        growth = _work(node.primitive, graph.layouts) - sum(input.layout.size for input in inputs)
        if growth > _FREE_GROWTH and not node.primitive.is_costly:
            continue
        values = folder.fold(node.primitive, {input.id: input.values for input in inputs}, graph.layouts)
        if values is not None:
            nodes[node.id] = replace(Node.of(Constant(node.id, values), node.layout), members=node.members)
    return graph.with_nodes(nodes.values())


def _work(primitive: Primitive, layouts: Mapping[NodeId, Layout]) -> int:
    return max(layouts[primitive.id].size, primitive.terms(layouts))
