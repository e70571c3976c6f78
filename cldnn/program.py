"""A topology, compiled for one engine."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from cldnn.compiler.report import CompiledNode, NodesById, explain
from cldnn.engine import Engine
from cldnn.frontend.template import still_dynamic
from cldnn.jit.compiled import Compiled
from cldnn.jit.shape_cache import Loaded
from cldnn.jit.specialiser import Case, Specialiser
from cldnn.kernel_selector.device import EngineType
from cldnn.options import BuildOptions
from cldnn.primitives.core.errors import Error
from cldnn.runtime.executable import BufferSpec
from cldnn.topology import Topology, checked_topology

if TYPE_CHECKING:
    from cldnn.compiler.graph import Graph


class Program:
    """Holds no state of a run, so any number of networks can share it.

    Where the topology's shapes are dynamic, it compiles nothing: each network does, for its inputs.
    """

    def __init__(self, engine: Engine, topology: Topology, options: BuildOptions | None = None) -> None:
        if not isinstance(engine, Engine) or not isinstance(options, BuildOptions | None):
            raise Error("a Program takes an Engine, a Topology and optionally BuildOptions, in that order")
        options, template = options or BuildOptions(), checked_topology(topology)._template()
        self._specialiser = Specialiser(engine._backend, template, options)
        self._fixed: tuple[Case, Compiled[Any]] | None = None
        if (shapes := template.fixed_shapes) is not None and not topology._is_known_dynamic:
            case = Case(tuple(shapes.items()))
            compiled = self._specialiser.compiled(case, topology._settled)
            self._fixed = (case, compiled) if compiled.is_static else None
        if self._fixed is None and options.tuning is not None:
            from cldnn.storage.tuning_file import TuningFile

            TuningFile(options.tuning).read()  # A damaged file is reported now.

    @cached_property
    def nodes(self) -> Mapping[str, CompiledNode]:
        """What runs, in order. A fused node has the id of its last primitive, and answers to them all."""
        return NodesById((node.id, node) for node in self._settled[1].nodes)

    @property
    def activation_bytes(self) -> int:
        """The device memory that a network needs beside its weights: inputs, outputs and all between."""
        return sum(x.nbytes for x in self._buffers if x.contents is None and x.variable is None)

    @property
    def device_bytes(self) -> int:
        """All the device memory that a run uses: activations, weights and variables."""
        return sum(spec.nbytes for spec in self._buffers)

    def explain(self) -> str:
        """Each node's format, kernel and fusions, and why each other kernel lost or refused."""
        name = self._specialiser.backend.name
        heading = f"{name}: {len(self.nodes)} nodes, {self.activation_bytes:,} bytes of activations"
        return "\n".join([heading, *map(explain, self.nodes.values())])

    @property
    def _settled(self) -> tuple[Case, Compiled[Any]]:
        if self._fixed is None:
            raise still_dynamic(self._specialiser.template)
        return self._fixed

    @property
    def _buffers(self) -> tuple[BufferSpec, ...]:
        executable = self._settled[1].executable
        return executable.buffers if executable and self._has_kernels else ()

    @property
    def _has_kernels(self) -> bool:
        return self._specialiser.backend.description.engine != EngineType.reference

    def _at(self, loaded: Loaded) -> "Program":
        """The program of one of its topology's shapes."""
        is_same = self._fixed and self._fixed[1] is loaded.compiled
        return self if is_same else Program._of(self._specialiser, loaded)

    @staticmethod
    def _of(specialiser: Specialiser, loaded: Loaded) -> "Program":
        if loaded not in _programs:
            program = _programs[loaded] = Program.__new__(Program)
            program._specialiser, program._fixed = specialiser, (loaded.case, loaded.compiled)
        return _programs[loaded]

    def _stated_graph(self) -> "Graph":
        return self._specialiser.graph(self._settled[0])


_programs = WeakKeyDictionary[Loaded, Program]()
"""So that a network or a trainer gives the same program for as long as it keeps a shape."""
