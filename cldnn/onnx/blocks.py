"""Which names of a graph are constants, and which have to be handed from one region to the next."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

import onnx

from cldnn.frontend.control import Place
from cldnn.onnx.graphs import all_nodes, names_read, subgraphs

_RANDOM = "Bernoulli", "Dropout", "Multinomial", "Random"


class Block:
    """The model's graph, or a subgraph that the host runs."""

    def __init__(
        self,
        graph: onnx.GraphProto,
        stored: Collection[str],
        inputs: Sequence[str],
        outer: "Block | None" = None,
    ) -> None:
        self.graph, self.stored, self.inputs, self.outer = graph, stored, inputs, outer
        self.outputs = [value.name for value in graph.output]
        self._children: dict[tuple[int, int], Block] = {}

    def at(self, place: Place) -> "Block":
        """The block that a region lies in."""
        return self.child(*place[:2]).at(place[2:]) if len(place) > 1 else self

    def child(self, position: int, number: int) -> "Block":
        if (position, number) not in self._children:
            graph = [*subgraphs(self.graph.node[position])][number]
            stored = [tensor.name for tensor in graph.initializer]
            # Until IR version 4, each initializer was listed as an input too.
            inputs = [value.name for value in graph.input if value.name not in stored]
            self._children[position, number] = Block(graph, stored, inputs, self)
        return self._children[position, number]

    @cached_property
    def makers(self) -> dict[str, int]:
        return {
            name: position for position, node in enumerate(self.graph.node) for name in node.output if name
        }

    @cached_property
    def read_by(self) -> list[set[str]]:
        return [names_read(node) - {""} for node in self.graph.node]

    @cached_property
    def constants(self) -> set[str]:
        """Its own names that depend on no input. Each region that needs one imports it again."""
        constants = set(self.stored)
        for node, read in zip(self.graph.node, self.read_by, strict=True):
            inner = (each for graph in subgraphs(node) for each in all_nodes(graph))
            is_random = any(each.op_type.startswith(_RANDOM) for each in (node, *inner))
            if not is_random and all(
                x in constants if self.defines(x) else self._is_outer_constant(x) for x in read
            ):
                constants.update(filter(None, node.output))
        return constants

    def defines(self, name: str) -> bool:
        return name in self.makers or name in self._given

    def is_constant(self, name: str) -> bool:
        return name in self.constants if self.defines(name) else self._is_outer_constant(name)

    def live_at(self, position: int, outputs: Iterable[str]) -> list[str]:
        """The names from before `position` that the nodes from there on, or `outputs`, need at run time."""
        read = set(outputs).union(*self.read_by[position:])
        return sorted(x for x in read if self.makers.get(x, -1) < position and not self.is_constant(x))

    @cached_property
    def _given(self) -> set[str]:
        return {*self.inputs, *self.stored}

    def _is_outer_constant(self, name: str) -> bool:
        return self.outer is not None and self.outer.is_constant(name)
