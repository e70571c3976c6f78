"""A topology, compiled for one engine."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

from cldnn.compiler import pipeline
from cldnn.compiler.graph import Graph
from cldnn.compiler.report import CompiledNode, explain, summarise
from cldnn.engine import Engine
from cldnn.frontend.template import Instance, Template
from cldnn.jit.building import build
from cldnn.options import BuildOptions
from cldnn.primitives.core.errors import Error
from cldnn.storage.tuning_file import TuningFile
from cldnn.topology import Topology, checked_topology, still_open


class Program:
    """Holds no state of a run, so any number of networks can share it.

    Where the topology's shapes are open, it compiles nothing: each network does, for the inputs that it gets.
    """

    _open: Template | None = None

    def __init__(self, engine: Engine, topology: Topology, options: BuildOptions | None = None) -> None:
        if not isinstance(engine, Engine) or not isinstance(options, BuildOptions | None):
            raise Error("a Program takes an Engine, a Topology and optionally BuildOptions, in that order")
        self._engine, self._options = engine, options or BuildOptions()
        if (instance := checked_topology(topology)._instance()) is None:
            self._open = topology._template()
            if self._options.tuning is not None:
                TuningFile(self._options.tuning).read()  # A damaged file is reported now.
        else:
            self._compile(engine, graph_of(instance, self._options), self._options)

    @classmethod
    def _of_graph(cls, engine: Engine, graph: Graph, options: BuildOptions) -> Self:
        program = cls.__new__(cls)
        program._compile(engine, graph, options)
        return program

    @property
    def nodes(self) -> Mapping[str, CompiledNode]:
        """What runs, in order. A fused node has the id of its last primitive, and answers to them all."""
        return self._settled._nodes

    @property
    def activation_bytes(self) -> int:
        """The device memory that a network needs beside its weights: inputs, outputs and all between."""
        schedule = self._settled._schedule
        return 0 if schedule is None else sum(schedule.buffer_sizes)

    @property
    def device_bytes(self) -> int:
        """All the device memory that a run uses: activations, weights and variables."""
        schedule = self._settled._schedule
        return 0 if schedule is None else schedule.nbytes

    def explain(self) -> str:
        """Each node's format, kernel and fusions, and why each other kernel lost or refused."""
        heading = (
            f"{self._engine.name}: {len(self.nodes)} nodes, {self.activation_bytes:,} bytes of activations"
        )
        return "\n".join([heading, *map(explain, self.nodes.values())])

    @property
    def _settled(self) -> Self:
        if self._open is not None:
            raise still_open(self._open)
        return self

    def _compile(self, engine: Engine, graph: Graph, options: BuildOptions) -> None:
        self._engine = engine
        self._options = options
        self._stated = graph
        self._schedule = None if engine._device is None else build(graph, options, engine._device)
        self._graph = graph if self._schedule is None else self._schedule.graph
        self._nodes = summarise(self._graph, self._schedule)


def graph_of(instance: Instance, options: BuildOptions) -> Graph:
    return pipeline.checked_graph(
        instance.primitives, replace(options, outputs=options.outputs or instance.outputs)
    )
