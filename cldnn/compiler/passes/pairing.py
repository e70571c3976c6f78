"""Fuses a depthwise convolution into the pointwise one that is its only consumer, where that is faster."""

from collections.abc import Mapping
from dataclasses import replace

from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.lowering import lower
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.problems import Contraction, Window
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import nodes_read


def pair_layers(graph: Graph, device: DeviceDescription, kernels: Mapping[NodeId, str]) -> Graph:
    """Makes the depthwise node the other's `prologue`. `kernels` are the ones that the user forces."""

    def seconds(node: Node) -> dict[str, float]:
        return selector.rank(lower(node, graph).problems, device).seconds

    nodes = dict(graph.nodes)
    for node in graph:
        if node.inputs and _may_pair(first := nodes[node.inputs[0]], node, graph):
            pair = replace(node, prologue=first, members=first.members + node.members)
            forced = {kernels[id] for id in pair.members if id in kernels}
            together, *apart = (min(seconds(x).values()) for x in (pair, first, node))
            if forced <= seconds(pair).keys() and (forced or together < sum(apart)):
                del nodes[first.id]
                nodes[node.id] = pair
    return graph.with_nodes(nodes.values())


def _may_pair(first: Node, second: Node, graph: Graph) -> bool:
    if not (first.primitive.weight_ids and second.primitive.weight_ids and graph.is_private(first.id)):
        return False
    # The first would run later than it did, and its result would lie nowhere.
    is_read_again = first.id in (*second.primitive.dependencies[1:], *nodes_read(*second.writes.values()))
    if is_read_again or graph.has_doubles(first):
        return False
    if first.updated or second.updated or not graph.updated.isdisjoint(first.inputs):
        return False
    kinds = [type(problem) for node in (first, second) for problem in lower(node, graph).problems]
    return kinds == [Window, Contraction]
