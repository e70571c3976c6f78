"""Checks ids and cycles, infers every layout, and gives the first graph."""

from collections.abc import Iterator, Mapping, Sequence

import networkx as nx

from cldnn import impls
from cldnn.compiler.graph import Graph, Node, no_such
from cldnn.primitives.errors import Error, node_error
from cldnn.primitives.layout import Layout
from cldnn.primitives.primitive import NodeId, Primitive
from cldnn.primitives.sources import InputLayout, MutableData


def build_graph(primitives: Sequence[Primitive], outputs: Sequence[str] | None) -> Graph:
    nodes, errors = _infer(primitives)
    raise_all(errors)
    if outputs is None:
        read = {input for node in nodes.values() for input in node.inputs}
        outputs = [primitive.id for primitive in primitives if primitive.id not in read]
    raise_all([no_such("node to output named", id, nodes) for id in outputs if id not in nodes])

    def layouts_of(kind: type[Primitive]) -> dict[NodeId, Layout]:
        return {id: node.layout for id, node in nodes.items() if isinstance(node.primitive, kind)}

    return Graph(
        nodes, {id: id for id in outputs}, layouts_of(InputLayout), layouts_of(MutableData), set(nodes)
    )


def find_errors(primitives: Sequence[Primitive]) -> list[Error]:
    nodes, errors = _infer(primitives)
    return errors + list(missing_implementations(nodes))


def missing_implementations(nodes: Mapping[NodeId, Node]) -> Iterator[Error]:
    for node in nodes.values():
        if not node.is_source:
            try:
                impls.look_up(node.primitive, nodes[node.inputs[0]].layout)
            except Error as error:
                yield error


def raise_all(errors: Sequence[Error]) -> None:
    if errors:
        raise Error("\n".join(map(str, errors)))


def _infer(primitives: Sequence[Primitive]) -> tuple[dict[NodeId, Node], list[Error]]:
    """The sound nodes, in order, and the errors. What follows a faulty node is not blamed as well."""
    by_id = {primitive.id: primitive for primitive in primitives}
    errors = [] if by_id else [Error("the topology is empty; add primitives to it")]
    dag: nx.DiGraph[NodeId] = nx.DiGraph()
    dag.add_nodes_from(by_id)
    for primitive in primitives:
        for input in primitive.dependencies:
            if input in by_id:
                dag.add_edge(input, primitive.id)
            else:
                errors.append(node_error(primitive.id, f"unknown input: {no_such('node', input, by_id)}"))
    errors += _remove_cycles(dag)

    nodes: dict[NodeId, Node] = {}
    position = {id: number for number, id in enumerate(by_id)}
    for id in nx.lexicographical_topological_sort(dag, key=position.__getitem__):
        primitive = by_id[id]
        if all(input in nodes for input in primitive.dependencies):
            try:
                inputs = (None if input is None else nodes[input].layout for input in primitive.input_ids)
                nodes[id] = Node.of(primitive, primitive.infer(*inputs))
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
