"""Rounds each trained weight to 16 bits once in a step, for all the products that read it.

Otherwise each tensor-core kernel makes a copy of its own. These copies wait for nothing, so many can share a
launch. A product that is much faster with the weight in another format gets a second copy.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.lowering import lower
from cldnn.compiler.passes.ranges import factors_of
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.primitives import Reorder
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import RESULT, Read, nodes_read

_SAVED_OF_A_LAUNCH = 0.5
"""By a copy that shares its launch with others."""
_SHORT_EPILOGUE = 16


def copy_weights(graph: Graph, device: DeviceDescription, kernels: Mapping[NodeId, str]) -> Graph:
    if (dtype := graph.precision.narrow_type) is None:
        return graph
    nodes, copies = dict(graph.nodes), list[Node]()
    for weight in (node for node in graph if node.is_variable and node.layout.dtype == DType.f32):
        readers = [graph[id] for id in graph.dag.succ[weight.id] if _rounds(graph[id], weight.id, graph)]
        readers = [reader for reader in readers if kernels.keys().isdisjoint(reader.members)]
        made: dict[Layout, NodeId] = {}
        for id, layout in _best_layouts(weight, readers, dtype, graph, device).items():
            if layout not in made:
                made[layout] = graph.fresh_id(f"{weight.id}:{dtype}")
                copies.append(_copy(made[layout], weight, layout))
            nodes[id] = nodes[id].reading({weight.id: made[layout]})
    others = [node for node in nodes.values() if not node.is_source]
    return graph.with_nodes([*(node for node in graph if node.is_source), *copies, *others])


def _rounds(node: Node, weight: NodeId, graph: Graph) -> bool:
    is_factor = weight in factors_of(node, graph) and weight not in nodes_read(*node.writes.values())
    return is_factor and node.precision == graph.precision and not node.updated


def _without_arithmetic(product: Node) -> Node:
    """The weight's format decides how wide its epilogue's accesses are, and not how much that computes."""
    if product.writes[product.id].size <= _SHORT_EPILOGUE:
        return product  # It has been ranked already.
    leaves = dict.fromkeys(x for x in product.writes[product.id].leaves() if isinstance(x, Read))
    return replace(product, writes={product.id: sum(leaves, RESULT)})


def _copy(id: NodeId, weight: Node, layout: Layout) -> Node:
    return replace(
        Node.of(Reorder(id, weight.id, layout.format, layout.dtype), layout), format=weight.layout.format
    )


def _best_layouts(
    weight: Node, readers: list[Node], dtype: DType, graph: Graph, device: DeviceDescription
) -> dict[NodeId, Layout]:
    """Of the copy that each reader is to take. One that is better off with the weight itself is left out."""
    if not readers:
        return {}

    def seconds(node: Node, layout: Layout) -> float:
        layouts = {id: graph[id].layout for id in node.inputs} | {weight.id: layout}
        return selector.rank(lower(node, graph, layouts).problems, device).least_seconds

    formats = (weight.layout.format, *Format)[::-1]
    narrow = {x.strides: x for x in (replace(weight.layout, dtype=dtype, format=f) for f in formats)}.values()
    saved = _SAVED_OF_A_LAUNCH * device.launch_seconds
    copying = {
        layout: seconds(_copy(f"{weight.id}:copy", weight, layout), weight.layout) - saved
        for layout in narrow
    }
    reading = {
        x.id: {layout: seconds(_without_arithmetic(x), layout) for layout in (weight.layout, *narrow)}
        for x in readers
    }

    def total(made: tuple[Layout, ...]) -> float:
        own = (min(times[layout] for layout in (weight.layout, *made)) for times in reading.values())
        return sum(own) + sum(copying[layout] for layout in made)

    best = min((made for count in range(3) for made in combinations(narrow, count)), key=total)
    chosen = {id: min((weight.layout, *best), key=times.__getitem__) for id, times in reading.items()}
    return {id: layout for id, layout in chosen.items() if layout != weight.layout}
