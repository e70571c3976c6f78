"""Checks ids and cycles, infers every layout, and gives the first graph."""

from collections.abc import Iterator, Mapping, Sequence

import networkx as nx

from cldnn import impls
from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.passes.loops import open_loops
from cldnn.compiler.passes.updates import order_updates, update_errors
from cldnn.compiler.passes.variables import lay_out_variables
from cldnn.kernel_selector.device import EngineType
from cldnn.primitives.composites.loops import LoopResult
from cldnn.primitives.core.arrays import Interval, check_indices
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.errors import CombinedError, Error, blaming, no_such, node_error, raise_all
from cldnn.primitives.core.limits import require_few_nodes
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sizes import maximum, minimum
from cldnn.primitives.core.sources import COUNTERS, SETTINGS, InputLayout

_COUNTERS = {id: SETTINGS[id].infer() for id in COUNTERS}
"""Any topology may read them."""


def build_graph(
    primitives: Sequence[Primitive], outputs: Sequence[str] | None, unrolls: bool = True
) -> Graph:
    return graph_of(
        expanded(primitives, unrolls), default_outputs(primitives) if outputs is None else outputs
    )


def default_outputs(primitives: Sequence[Primitive]) -> list[NodeId]:
    """The nodes that nothing reads. An unused input is one only where there is no other."""
    read = {id for primitive in primitives for id in primitive.dependencies}
    unread = [primitive for primitive in primitives if primitive.id not in read]
    computed = [primitive for primitive in unread if not isinstance(primitive, InputLayout)]
    return [primitive.id for primitive in computed or unread if not primitive.updates()]


def inferred(primitives: Sequence[Primitive]) -> dict[NodeId, Node]:
    """The primitives in order, with their layouts."""
    nodes, errors = _infer(primitives)
    raise_all(errors)
    return nodes


def expanded(primitives: Sequence[Primitive], unrolls: bool = True) -> Builder:
    """The primitives in order, each replaced by what it stands for. Gradients need loops unrolled."""
    nodes = inferred(primitives)
    builder = Builder(reserved=nodes, unrolls=unrolls)
    for id, node in nodes.items():
        builder.scope = id
        with blaming(id):
            builder.insert(node.primitive)
    return builder


def graph_of(builder: Builder, outputs: Sequence[str]) -> Graph:
    nodes = {id: Node.of(primitive, builder[id]) for id, primitive in builder.primitives.items()}
    raise_all([no_such("node to output named", id, nodes) for id in outputs if id not in nodes])
    raise_all(list(update_errors(nodes, outputs)))
    inputs = {id: node.layout for id, node in nodes.items() if isinstance(node.primitive, InputLayout)}
    graph = Graph(nodes, {id: id for id in outputs}, inputs, _index_ranges(nodes, builder), set(nodes))
    return order_updates(lay_out_variables(graph))


def find_errors(primitives: Sequence[Primitive]) -> list[Error]:
    nodes, errors = _infer(primitives)
    if not errors:
        try:
            nodes = dict(open_loops(build_graph(primitives, None, unrolls=False)).nodes)
        except CombinedError as found:
            errors = found.errors
        except Error as error:
            errors = [error]
    return errors + list(missing_implementations(nodes, EngineType.ocl))


def missing_implementations(nodes: Mapping[NodeId, Node], engine: EngineType) -> Iterator[Error]:
    layouts = _COUNTERS | {id: node.layout for id, node in nodes.items()}
    for node in nodes.values():
        if not (node.is_source or node.primitive.is_composite or isinstance(node.primitive, LoopResult)):
            try:
                impls.look_up(node.primitive, node.first_input(layouts), engine)
            except Error as error:
                yield error


def _index_ranges(nodes: Mapping[NodeId, Node], builder: Builder) -> dict[NodeId, Interval]:
    """What the primitives allow, traced back to the sources through the nodes that only move values."""
    ranges: dict[NodeId, Interval] = {}

    def narrow(id: NodeId, allowed: range | Interval) -> None:
        so_far = ranges.get(id, allowed)
        ranges[id] = Interval(maximum(allowed.start, so_far.start), minimum(allowed.stop, so_far.stop))

    for id, allowed in builder.index_ranges:
        narrow(id, allowed)
    for node in reversed(list(nodes.values())):
        if node.id in ranges and node.primitive.only_moves:
            for id in node.inputs:
                narrow(id, ranges[node.id])
        elif node.id in ranges and (node.is_constant or node.is_variable):
            with blaming(node.id):
                check_indices(node.values, ranges[node.id])
    return ranges


def _infer(primitives: Sequence[Primitive]) -> tuple[dict[NodeId, Node], list[Error]]:
    """The sound nodes, in order, and the errors. What follows a faulty node is not blamed as well."""
    try:
        require_few_nodes(len(primitives))
    except Error as cause:
        return {}, [Error(f"the topology is too large: {cause}")]
    by_id = {primitive.id: primitive for primitive in primitives}
    errors = [] if by_id else [Error("the topology is empty; add primitives to it")]
    dag: nx.DiGraph[NodeId] = nx.DiGraph()
    dag.add_nodes_from(by_id)
    for primitive in primitives:
        for input in primitive.dependencies:
            if input in by_id:
                dag.add_edge(input, primitive.id)
            elif input not in _COUNTERS:
                errors.append(node_error(primitive.id, f"unknown input: {no_such('node', input, by_id)}"))
    errors += _remove_cycles(dag)

    nodes: dict[NodeId, Node] = {}
    layouts = dict(_COUNTERS)
    position = {id: number for number, id in enumerate(by_id)}
    for id in nx.lexicographical_topological_sort(dag, key=position.__getitem__):
        primitive = by_id[id]
        if all(input in layouts for input in primitive.dependencies):
            try:
                inputs = (None if input is None else layouts[input] for input in primitive.input_ids)
                layouts[id] = primitive.output_layout(*inputs)
                nodes[id] = Node.of(primitive, layouts[id])
            except Error as cause:
                errors.append(node_error(id, str(cause)))
    return nodes, errors


def _remove_cycles(dag: "nx.DiGraph[NodeId]") -> Iterator[Error]:
    for component in list(nx.strongly_connected_components(dag)):
        first = min(component)
        if len(component) > 1 or dag.has_edge(first, first):
            cycle = [edge[0] for edge in nx.find_cycle(dag.subgraph(component), first)]
            path = " -> ".join(map(repr, [*cycle, cycle[0]]))
            yield node_error(
                cycle[0], f"it depends on itself, in the cycle {path}; remove one of those links"
            )
            dag.remove_nodes_from(component)
