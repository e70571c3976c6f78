"""The reference engine: each primitive's NumPy meaning, one node after another."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cldnn.compiler.graph import Graph
from cldnn.compiler.limits import check_sizes
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId


class HostState:
    def __init__(self) -> None:
        self.layouts: dict[NodeId, Layout] = {}
        self._variables: dict[NodeId, Array] = {}

    def declare(self, graph: Graph) -> None:
        for node in graph:
            if node.is_variable and node.id not in self.layouts:
                self.layouts[node.id], self._variables[node.id] = node.layout, node.values

    def read(self, id: NodeId) -> Array:
        return np.array(self._variables[id], order="C")

    def write(self, id: NodeId, array: Array) -> None:
        self._variables[id] = np.array(array)

    def load(self, graph: Graph, schedule: object) -> "Interpreter":
        check_sizes(graph)
        self.declare(graph)
        return Interpreter(graph, self._variables)


@dataclass(frozen=True)
class Arrived:
    array: Array

    def is_ready(self) -> bool:
        return True

    def result(self) -> Array:
        return np.array(self.array, order="C")


class Interpreter:
    def __init__(self, graph: Graph, variables: dict[NodeId, Array]) -> None:
        self._graph = graph
        self._variables = variables
        self._values = ChainMap({node.id: node.values for node in graph if node.is_constant}, variables)

    def set_input(self, id: NodeId, array: Array) -> None:
        self._values[id] = np.array(array)

    def execute(self) -> None:
        for node in self._graph:
            if not node.is_source:
                outcomes = node.primitive.reference(self._values, self._graph.layouts)
                (self._variables if node.updated else self._values).update(outcomes)

    def execute_into(self, targets: Mapping[NodeId, Array]) -> dict[NodeId, Arrived]:
        self.execute()
        for id, target in targets.items():
            np.copyto(target, self._values[id])
        return {id: Arrived(target) for id, target in targets.items()}

    def fetch(self, id: NodeId) -> Arrived:
        return Arrived(self._values[id])

    def read(self, id: NodeId) -> Array:
        return self.fetch(id).result()

    def overflows(self) -> list[NodeId]:
        return []

    def timings(self) -> dict[NodeId, float]:
        raise Error("the reference engine has no timings; profile on an OpenCL device")
