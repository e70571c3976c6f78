"""Joins the products that make a query, a key and a value, before their gradients are derived."""

from collections.abc import Collection

from cldnn.compiler import validation
from cldnn.compiler.passes.dead_nodes import remove_dead_nodes
from cldnn.compiler.passes.siblings import join_siblings
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.primitive import NodeId

_TILE = 128 * 128


def join_products(
    g: Builder, needed: Collection[NodeId], parameters: Collection[NodeId], device: DeviceDescription
) -> set[NodeId]:
    """Changes `g`, and returns the parameters that are now parts of larger tensors.

    It costs copies, so it is done only for weights whose own gradient has too few tiles to fill the device.
    """
    small = {id for id in parameters if g[id].size < _TILE * device.compute_units}
    whole = validation.graph_of(g, list(needed))
    live = remove_dead_nodes(whole)
    graph = join_siblings(live, (), small)
    added = [node for node in graph if node.id not in live]
    if added:
        kept = {node.id: node for node in whole if node.is_source} | dict(graph.nodes)
        g.replace_nodes((node.primitive for node in kept.values()), whole.layouts | graph.layouts)
    return small.intersection(id for node in added for id in node.inputs)
