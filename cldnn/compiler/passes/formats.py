"""Layout assignment: gives each node a memory format, and inserts a reorder wherever two formats differ."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import permutations
from math import inf, isnan

import numpy as np

from cldnn.compiler.graph import Constant, Graph, Node
from cldnn.compiler.lowering import lower
from cldnn.compiler.passes.pbqp import Costs, solve_pbqp
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.memo import memoised
from cldnn.primitives import Permute, Reorder
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.loop_parts import LoopPart
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.ops.strided_copy import StridedCopy

_COPIES_PER_REORDER = 3
"""A transpose wastes cache lines on one side. Erring high also keeps the reorders few."""


def choose_formats(graph: Graph, device: DeviceDescription, kernels: Mapping[NodeId, str]) -> Graph:
    """The formats with the least estimated time for the whole graph: kernels plus reorders."""
    options = {node.id: [node] if node.is_source else _options(node, graph) for node in graph}

    reorder_seconds = partial(_reorder_seconds, device)

    def own_seconds(node: Node) -> float:
        # The host has to put an output that is not row-major in order.
        fetching = reorder_seconds(node.layout, Format.bfyx) if node.id in graph.output_nodes else 0
        return 0 if node.is_source else fetching + _kernel_seconds(node, graph, device, kernels.get(node.id))

    def pairs() -> Iterator[tuple[NodeId, NodeId, Costs]]:
        for node in graph:
            wanted = [_input_formats(option, graph) for option in options[node.id]]
            for id in (id for id in wanted[0] if not graph[id].is_constant):
                table = [[reorder_seconds(input.layout, own[id]) for own in wanted] for input in options[id]]
                if id in graph.inputs and id == node.inputs[0]:
                    forced = kernels.get(node.id)
                    as_given = [_seconds_to_read_as_given(x, graph, device, forced) for x in options[node.id]]
                    table = np.minimum(table, as_given).tolist()
                yield id, node.id, np.array(table, float)

    own = {id: np.array([own_seconds(node) for node in nodes], float) for id, nodes in options.items()}
    labels = solve_pbqp(own, pairs())
    chosen = graph.with_nodes(nodes[labels[id]] for id, nodes in options.items())
    return chosen.with_nodes(_sparing_reorders(chosen, device, kernels))


def impose_format(graph: Graph, format: Format | None) -> Graph:
    """Gives every node `format`. With None, each takes the format of its first input."""
    nodes: dict[NodeId, Node] = {}
    for node in graph:
        first = nodes[node.inputs[0]] if node.inputs else node
        nodes[node.id] = node if node.is_source else _in_format(node, format or first.layout.format)
    return graph.with_nodes(nodes.values())


def insert_reorders(graph: Graph) -> Graph:
    nodes: list[Node] = []
    copies: dict[tuple[NodeId, Format], NodeId] = {}

    def in_format(input: Node, format: Format) -> NodeId:
        layout = replace(input.layout, format=format)
        if layout.strides == input.layout.strides:
            return input.id
        if (input.id, format) not in copies:
            id = copies[input.id, format] = graph.fresh_id(f"{input.id}:{format}")
            copy = Constant(id, input.values) if input.is_constant else Reorder(id, input.id, format)
            nodes.append(replace(Node.of(copy, layout), format=input.layout.format))
        return copies[input.id, format]

    for node in graph:
        renamed = {id: in_format(graph[id], format) for id, format in _input_formats(node, graph).items()}
        nodes.append(node.reading(renamed))
    return graph.with_nodes(nodes)


@memoised
def _reorder_seconds(device: DeviceDescription, have: Layout, wanted: Format) -> float:
    same = have.strides == replace(have, format=wanted).strides
    return 0 if same else cost_model.copy(device, _COPIES_PER_REORDER * have.nbytes).seconds(device)


def _sparing_reorders(
    graph: Graph, device: DeviceDescription, kernels: Mapping[NodeId, str]
) -> Iterator[Node]:
    """Lets a first layer read the network's input as it is given, if that beats its share of a reorder."""
    sharers = Counter(id for node in graph for id in node.inputs)
    for node in graph:
        if node.inputs and (first := node.inputs[0]) in graph.inputs:
            share = _reorder_seconds(device, graph[first].layout, node.format) / sharers[first]
            if share and _seconds_to_read_as_given(node, graph, device, kernels.get(node.id)) < share:
                sharers.subtract(node.inputs)
                node = replace(node, takes_any_format=(first,))
        yield node


def _seconds_to_read_as_given(
    node: Node, graph: Graph, device: DeviceDescription, forced: str | None
) -> float:
    """What it adds to a first layer's kernel to do without a reorder."""
    direct = replace(node, takes_any_format=node.inputs[:1])
    added = _kernel_seconds(direct, graph, device, forced) - _kernel_seconds(node, graph, device, forced)
    return inf if isnan(added) else max(added, 0)


def _options(node: Node, graph: Graph) -> list[Node]:
    """One for each format. A move may also change the format so that every value stays where it is."""
    options = [_in_format(node, format) for format in Format]
    if isinstance(move := node.primitive, Permute | StridedCopy):
        for read, written in permutations(Format, 2):
            source, layout = (
                replace(graph[move.input].layout, format=read),
                replace(node.layout, format=written),
            )
            if _stays_in_place(move, source.strides, layout.strides):
                options.append(replace(node, format=read, layout=layout))
    return options


def _stays_in_place(move: Permute | StridedCopy, read: tuple[int, ...], written: tuple[int, ...]) -> bool:
    """With those strides."""
    if isinstance(move, Permute):
        return written == tuple(read[axis] for axis in move.order)
    for digits, stride in zip(move.digits, written, strict=True):
        for digit in reversed(digits):
            if digit.step * read[digit.axis] != stride:
                return False
            stride *= digit.size
    return True


def _in_format(node: Node, format: Format) -> Node:
    return replace(
        node, format=format, layout=replace(node.layout, format=node.primitive.output_format(format))
    )


def _input_formats(node: Node, graph: Graph) -> dict[NodeId, Format]:
    """For the inputs whose format matters: the first, and those of like rank that are not weights."""
    if not node.inputs or isinstance(node.primitive, LoopPart):
        return {}
    ranks = node.layout.rank, graph[node.inputs[0]].layout.rank
    alongside = [
        id for id in node.inputs[1:] if graph[id].layout.rank in ranks and id not in node.primitive.weight_ids
    ]
    # A move's other inputs are those of its epilogue, which line up with the output.
    others = node.layout.format if isinstance(node.primitive, Permute | StridedCopy) else node.format
    formats = {node.inputs[0]: node.format, **dict.fromkeys(alongside, others)}
    as_they_lie = *node.updated, node.primitive.overwritten, *node.takes_any_format
    return {id: format for id, format in formats.items() if not (id in as_they_lie or graph[id].is_encoded)}


def _kernel_seconds(node: Node, graph: Graph, device: DeviceDescription, forced: str | None) -> float:
    layouts = {id: graph[id].layout for id in node.inputs}
    layouts |= {id: replace(layouts[id], format=x) for id, x in _input_formats(node, graph).items()}
    lowered = lower(node, graph, layouts)
    seconds = {} if lowered.copied else selector.rank(lowered.problems, device).seconds
    return min(seconds.values(), default=0) if forced is None else seconds.get(forced, inf)
