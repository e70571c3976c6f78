"""The reference engine: each primitive's NumPy meaning, one node after another."""

import numpy as np

from cldnn.compiler.graph import Graph
from cldnn.primitives.dtypes import Array
from cldnn.primitives.primitive import NodeId
from cldnn.primitives.sources import Source, Stored


class Interpreter:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._values = {
            node.id: node.primitive.values for node in graph if isinstance(node.primitive, Stored)
        }

    def write(self, id: NodeId, array: Array) -> None:
        self._values[id] = np.array(array)

    def read(self, id: NodeId) -> Array:
        return np.array(self._values[id], order="C")

    def execute(self) -> None:
        for node in self._graph:
            if not isinstance(node.primitive, Source):
                self._values[node.id] = node.primitive.reference(self._values, node.layout)
