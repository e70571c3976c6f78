"""Walks the nodes of ONNX's graphs."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import networkx as nx
import onnx

from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.limits import require_shallow


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {opset.domain: opset.version for opset in owner.opset_import}


def bodies_of(model: onnx.ModelProto) -> list[onnx.GraphProto | onnx.FunctionProto]:
    return [model.graph, *model.functions]


def unify_domains(model: onnx.ModelProto) -> None:
    """The standard domain has two names, and onnx's checker knows only the empty one."""
    opsets = (opset for function in model.functions for opset in function.opset_import)
    nodes = (node for body in bodies_of(model) for node in all_nodes(body))
    with_domains: list[Any] = [*model.opset_import, *opsets, *nodes, *model.functions]
    for each in with_domains:
        if each.domain == "ai.onnx":
            each.domain = ""


def name_of(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def all_nodes(owner: onnx.GraphProto | onnx.FunctionProto, depth: int = 0) -> Iterator[onnx.NodeProto]:
    require_shallow(depth)
    for node in owner.node:
        yield node
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph, depth + 1)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    nodes = (node for body in bodies_of(model) for node in all_nodes(body))
    defaults = (attribute for function in model.functions for attribute in function.attribute_proto)
    yield from model.graph.initializer
    for attribute in (*defaults, *(attribute for node in nodes for attribute in node.attribute)):
        yield from (attribute.t, *attribute.tensors, *attribute.g.initializer)


def sort_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> None:
    """ONNX demands that nodes come in order, but tools that edit models do not all keep to it."""
    makers = {name: position for position, node in enumerate(graph.node) for name in node.output if name}
    dag: nx.DiGraph[int] = nx.DiGraph()
    for position, node in enumerate(graph.node):
        for subgraph in subgraphs(node):
            sort_nodes(subgraph)
        read = names_read(node).difference(node.output)
        dag.add_node(position)
        dag.add_edges_from((makers[name], position) for name in read if name in makers)
    if not nx.is_directed_acyclic_graph(dag):
        cycle = [name_of(graph.node[edge[0]]) for edge in nx.find_cycle(dag)]
        raise Error(f"the nodes {cycle} form a cycle; export the model again")
    ordered = [deepcopy(graph.node[position]) for position in nx.lexicographical_topological_sort(dag)]
    graph.ClearField("node")
    graph.node.extend(ordered)


def names_read(node: onnx.NodeProto) -> set[str]:
    """Its inputs, and what its subgraphs take from outside. Their own names hide the outer ones."""
    names = set(node.input)
    for graph in subgraphs(node):
        read = {value.name for value in graph.output}.union(*map(names_read, graph.node))
        given = (*(value.name for value in graph.input), *(tensor.name for tensor in graph.initializer))
        names |= read.difference(given, *(inner.output for inner in graph.node))
    return names
