"""Gives nodes with the same loops one launch, wherever the cost model expects that to be faster.

Sums over the same tensor then read it once, and many weights are copied or updated together.
`transforms/horizontal.py` joins their problems.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.lowering import lower, lower_if_possible
from cldnn.compiler.passes.loops import nests_of
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.transforms.horizontal import nest_of
from cldnn.primitives.core.loop_parts import LoopPart
from cldnn.primitives.core.primitive import NodeId

_MOST_TENSORS, _MOST_SUMS = 20, 4
"""A work item holds a vector of each in registers."""
_REACH = 8
"""How many nodes apart two may be. Moving a node keeps its inputs or its output in memory for longer."""


@dataclass
class _Group:
    nodes: list[Node]
    place: int
    """The position in the graph at which it runs."""
    seconds: float
    may_wait: bool = True
    """Whether it could still run later: nothing has read its results or changed its inputs."""

    @property
    def host(self) -> Node:
        return replace(self.nodes[-1], companions=tuple(node.id for node in self.nodes[:-1]))

    @property
    def inputs(self) -> set[NodeId]:
        return {id for node in self.nodes for id in node.inputs}

    @property
    def written(self) -> set[NodeId]:
        return {id for node in self.nodes for id in node.writes}


def fuse_horizontally(graph: Graph, device: DeviceDescription, kernels: Mapping[NodeId, str]) -> Graph:
    groups: list[_Group] = []
    owners: dict[NodeId, _Group] = {}
    latest: dict[object, _Group] = {}
    nests = nests_of(graph)
    # Sources come first, so that they hold nothing up.
    for place, node in enumerate(sorted(graph, key=lambda node: not node.is_source)):
        is_free = not nests[node.id] and kernels.keys().isdisjoint(node.members)
        nest = _nest(node, graph) if is_free else None
        group = _Group([node], place, 0 if nest is None else _seconds(node, graph, device))
        earlier = latest.get(nest)
        if earlier and _join(earlier, group, owners, graph, device):
            group = earlier
        else:
            groups.append(group)
        owners[node.id] = group
        if nest is not None:
            latest[nest] = group
        for id in node.inputs:
            owners[id].may_wait &= owners[id] is group
        changed = {*node.updated, node.primitive.overwritten}
        for other in latest.values() if node.has_effect else ():
            other.may_wait &= other is group or changed.isdisjoint(other.inputs)
    ordered = sorted(groups, key=lambda group: group.place)
    return graph.with_nodes(node for group in ordered for node in (*group.nodes[:-1], group.host))


def _nest(node: Node, graph: Graph) -> object:
    """What those that it may share a launch with have in common, or None if it shares none."""
    is_apart = node.is_source or node.primitive.overwritten or isinstance(node.primitive, LoopPart)
    if is_apart or any(graph[id].is_encoded for id in node.inputs):
        return None
    lowered = lower(node, graph)
    problem, *others = lowered.problems
    # Other maps gain more from overwriting their inputs.
    if others or lowered.copied or not (problem.folds or _is_of_weights(node, graph)):
        return None
    nest = nest_of(problem)
    return nest and (nest, bool(node.updated), problem.leading.address)


def _is_of_weights(node: Node, graph: Graph) -> bool:
    return bool(node.updated) or all(graph[id].is_variable for id in node.inputs)


def _join(
    group: _Group, new: _Group, owners: Mapping[NodeId, _Group], graph: Graph, device: DeviceDescription
) -> bool:
    """Adds the new node to the group, if it may. Either the node runs earlier, or else the group later."""
    [node] = new.nodes
    if node.updated:
        # Another update may have to see the old value, at any position.
        may_hurry, clashes = False, group.inputs & {*node.updated} or group.written & {*node.inputs}
    else:
        may_hurry, clashes = all(owners[id].place <= group.place for id in node.inputs), set()
    is_near = new.place - group.place <= _REACH or _is_of_weights(node, graph)
    tensors = group.inputs | group.written | new.inputs | new.written
    fits = len(tensors) <= min(_MOST_TENSORS, device.fused_pointers)
    if clashes or not (is_near and fits and (may_hurry or group.may_wait)):
        return False
    host = replace(node, companions=tuple(x.id for x in group.nodes))
    if not (lowered := lower_if_possible(host, graph)):
        return False
    [problem] = lowered.problems
    if len(problem.folds) > _MOST_SUMS and not problem.stores_every_step:
        return False
    if (seconds := _seconds(host, graph, device)) >= group.seconds + new.seconds:
        return False
    group.nodes.append(node)
    group.place, group.seconds = group.place if may_hurry else new.place, seconds
    return True


def _seconds(node: Node, graph: Graph, device: DeviceDescription) -> float:
    return selector.rank(lower(node, graph).problems, device).least_seconds
