"""A model's own functions, and the nodes that a call of a function stands for."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

import onnx

from cldnn.onnx.graphs import all_nodes, opsets_of, subgraphs
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.limits import MAX_NODES, require_few_nodes

_MAX_DEPTH = 100
"""Of calls and subgraphs together. Importing takes a few Python frames for each level."""

_Name: TypeAlias = tuple[str, str, str]


class Functions:
    def __init__(self, model: onnx.ModelProto) -> None:
        """Refuses a model whose calls never end, or come to too many nodes."""
        self._by_name = {(f.domain, f.name, f.overload): f for f in model.functions}
        calls = {name: [*map(_callee, all_nodes(function))] for name, function in self._by_name.items()}
        sizes: dict[_Name, int] = {}
        try:
            for name in TopologicalSorter(calls).static_order():
                # A call of an empty function counts too, since it takes time to import.
                sizes[name] = min(1 + sum(sizes[callee] for callee in calls.get(name, ())), MAX_NODES + 1)
        except CycleError as cause:
            cycle = [name for _, name, _ in cause.args[1]]
            raise Error(f"the functions {cycle} call each other in a cycle; export it again") from None
        require_few_nodes(sum(sizes.get(_callee(node), 1) for node in all_nodes(model.graph)))

    def called_by(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._by_name.get(_callee(node))

    def operators(
        self, node: onnx.NodeProto, opsets: Mapping[str, int], depth: int = 0
    ) -> Iterator[tuple[onnx.NodeProto, Mapping[str, int]]]:
        """`node` and those in its subgraphs, each with its opsets. A call is replaced by its body."""
        if depth > _MAX_DEPTH:
            raise Error(f"functions are nested over {_MAX_DEPTH} deep; export it without functions")
        if function := self.called_by(node):
            inner, opsets = body_of(function, node), {**opsets, **opsets_of(function)}
        else:
            yield node, opsets
            inner = [each for graph in subgraphs(node) for each in graph.node]
        for each in inner:
            yield from self.operators(each, opsets, depth + 1)


def body_of(function: onnx.FunctionProto, call: onnx.NodeProto) -> list[onnx.NodeProto]:
    """With the call's attributes, or else the function's defaults, in place of the references to them."""
    attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    return [_bound(node, attributes) for node in function.node]


def _callee(node: onnx.NodeProto) -> _Name:
    return node.domain, node.op_type, node.overload


def _bound(node: onnx.NodeProto, attributes: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    if not any(attribute.ref_attr_name or attribute.HasField("g") for attribute in node.attribute):
        return node
    bound = deepcopy(node)
    bound.ClearField("attribute")
    for attribute in node.attribute:
        if value := attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            bound.attribute.append(value)
            bound.attribute[-1].name = attribute.name
            for position, inner in enumerate(attribute.g.node):
                bound.attribute[-1].g.node[position].CopyFrom(_bound(inner, attributes))
    return bound
