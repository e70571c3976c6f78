"""States a node as kernel problems, through the implementation map."""

from collections.abc import Mapping
from dataclasses import dataclass

from cldnn import impls
from cldnn.compiler.graph import Graph, Node
from cldnn.kernel_selector.indexing import Tensor
from cldnn.kernel_selector.problems import Map, Problem
from cldnn.primitives.errors import node_error
from cldnn.primitives.layout import Layout
from cldnn.primitives.primitive import NodeId


@dataclass(frozen=True)
class Statement:
    problems: tuple[Problem, ...]
    nodes: Mapping[str, NodeId]
    """The node behind each tensor's name."""

    @property
    def copied(self) -> NodeId | None:
        """The input whose bytes the output repeats exactly, if there is one."""
        first = self.problems[0]
        if "out" in self.nodes and len(self.problems) == 1 and isinstance(first, Map) and first.is_identity:
            return self.nodes[first.tensors[-1].name]
        return None


def state(node: Node, graph: Graph, layouts: Mapping[NodeId, Layout] | None = None) -> Statement:
    """`layouts` stand in for those of the inputs, to ask what the node would be like with them."""
    layouts = layouts or {id: graph[id].layout for id in node.inputs}
    inputs = {id: Tensor.of(f"in{n}", layouts[id], graph[id].is_constant) for n, id in enumerate(node.inputs)}
    tensors = inputs if node.updated else inputs | {node.id: Tensor.of("out", node.layout)}
    site = impls.Site(tensors, node.writes)
    problems = tuple(
        impls.look_up(node.primitive, layouts[node.inputs[0]], node.layout)(node.primitive, site)
    )
    if any(problem.overflows for problem in problems):
        raise node_error(node.id, "its indices do not fit in 31 bits; use a smaller batch, stride or padding")
    return Statement(problems, {tensor.name: id for id, tensor in tensors.items()})
