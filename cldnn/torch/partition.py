"""Splits a graph into segments for the device, and the operators between them that run in PyTorch.

Views and sizes belong to neither: each side computes those that it needs. So a view that a graph returns
shares memory as it does in eager mode.
"""

import operator
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from cldnn.torch.importer import Node, Support, example_of, is_number
from cldnn.torch.symbols import Symbols

_TRACING_CHECKS = "aten._assert_tensor_metadata", "aten.sym_constrain_range"
"""The guards of a compiled function have made them already."""


@dataclass(eq=False)
class Segment:
    nodes: dict[Node, None] = field(default_factory=dict)
    inputs: dict[Node, None] = field(default_factory=dict)
    outputs: dict[Node, None] = field(default_factory=dict)


class Partition:
    def __init__(self, graph: Any, saved: Collection[Node], symbols: Symbols, support: Support) -> None:
        """The outputs in `saved` stay on the device, for the backward pass."""
        self.steps: list[Segment | Node] = []
        self.refusals: dict[str, str] = {}
        """By operator."""
        self._symbols, self._support = symbols, support
        self._owners: dict[Node, Segment] = {}
        for node in graph.nodes:
            if node.op == "output":
                for output in node.all_input_nodes:
                    self._finish(output, output in saved)
            elif node.op == "call_function" and not str(node.target).startswith(_TRACING_CHECKS):
                self._place(node)

    def is_size(self, node: Node) -> bool:
        return is_number(node) and self._symbols.knows(example_of(node)) and not _reads_values(node)

    def is_imported(self, node: Node) -> bool:
        return node in self._owners

    def _place(self, node: Node) -> None:
        if is_view(node) or self.is_size(node):
            return
        if node.target is operator.getitem and (owner := self._owners.get(node.args[0])):
            self._owners[node], owner.nodes[node] = owner, None
        elif node.target is operator.getitem or self._is_refused(node):
            for input in node.all_input_nodes:
                self._export(input)
            self.steps.append(node)
        else:
            self._add(node)

    def _finish(self, output: Node, is_saved: bool) -> None:
        if is_saved and is_view(output) and self._may_import(output) and output not in self._owners:
            self._add(output)
        self._export(output)

    def _add(self, node: Node) -> None:
        if not (self.steps and isinstance(self.steps[-1], Segment)):
            self.steps.append(Segment())
        segment = self.steps[-1]
        sources = [*self._sources(node)]
        # A view that only PyTorch has can be taken only once its base is there.
        if any(x not in segment.nodes and self._owners.get(_base(x)) is segment for x in sources):
            self.steps.append(segment := Segment())
        self._owners[node], segment.nodes[node] = segment, None
        for source in (x for x in sources if x not in segment.nodes):
            segment.inputs[source] = None
            self._export(source)

    def _sources(self, node: Node) -> Iterator[Node]:
        for input in node.all_input_nodes:
            if input not in self._owners and is_view(input) and self._may_import(input):
                yield from self._sources(input)
            elif not self.is_size(input):
                yield input

    def _may_import(self, view: Node) -> bool:
        return not self._is_refused(view.args[0] if view.target is operator.getitem else view)

    def _is_refused(self, node: Node) -> bool:
        if reason := self._support.refusal(node):
            self.refusals.setdefault(str(node.target), reason)
        return bool(reason)

    def _export(self, node: Node) -> None:
        while node not in self._owners and is_view(node):
            node = node.args[0]
        if owner := self._owners.get(node):
            owner.outputs[node] = None


def is_view(node: Node) -> bool:
    if node.op != "call_function":
        return False
    return (
        is_view(node.args[0]) if node.target is operator.getitem else getattr(node.target, "is_view", False)
    )


def _base(node: Node) -> Node:
    return _base(node.args[0]) if is_view(node) else node


def _reads_values(node: Node) -> bool:
    """As `item()` does, and `size()` does not."""
    has_tensors = any(isinstance(example_of(x), torch.Tensor) for x in node.all_input_nodes)
    return has_tensors and not str(node.target).startswith("aten.sym_")
