"""A topology, compiled for one engine."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from cldnn.compiler.report import CompiledNode, NodesById, explain
from cldnn.engine import Engine
from cldnn.frontend.control import Branch, Loop, Resume
from cldnn.frontend.template import still_dynamic
from cldnn.jit.case import Case
from cldnn.jit.compiled import Compiled
from cldnn.jit.shape_cache import Loaded
from cldnn.jit.specialiser import Specialiser
from cldnn.kernel_selector.device import EngineType
from cldnn.options import BuildOptions
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.shape_env import with_sizes
from cldnn.primitives.core.sizes import names_in, substituted
from cldnn.runtime.executable import BufferSpec
from cldnn.topology import Topology, checked_topology

if TYPE_CHECKING:
    from cldnn.compiler.graph import Graph


class _Part(NamedTuple):
    """One compiled region, and the values that its named sizes had."""

    case: Case
    compiled: Compiled[Any]
    sizes: Mapping[str, int]


class Program:
    """Holds no state of a run, so any number of networks can share it.

    Where the topology's shapes are dynamic, it compiles nothing: each network does, for its inputs.
    """

    def __init__(self, engine: Engine, topology: Topology, options: BuildOptions | None = None) -> None:
        if not isinstance(engine, Engine) or not isinstance(options, BuildOptions | None):
            raise Error("a Program takes an Engine, a Topology and optionally BuildOptions, in that order")
        options, template = options or BuildOptions(), checked_topology(topology)._template()
        engine._prepare_for(template, options)
        self._engine = engine
        self._specialiser = Specialiser(engine._backend, template, options)
        self._parts: Sequence[_Part] = ()
        self._fixed: _Part | None = None
        """The only executable that it needs, if there is one."""
        if (shapes := template.fixed_shapes) is not None and not topology._is_known_dynamic:
            case = Case.of(shapes)
            if (compiled := self._specialiser.compiled(case, instance=topology._settled)).is_static:
                self._fixed = _Part(case, compiled, {})
                self._parts = [self._fixed]
        if self._fixed is None and options.tuning is not None:
            from cldnn.storage.tuning_file import TuningFile

            TuningFile(options.tuning).read()  # A damaged file is reported now.

    @cached_property
    def nodes(self) -> Mapping[str, CompiledNode]:
        """What runs, in order. A fused node has the id of its last primitive, and answers to them all."""
        nodes = NodesById()
        for node in (node for part in self._settled for node in _nodes_of(part)):
            nodes.setdefault(node.id, node)  # A later region has the same node as an input.
        return nodes

    @property
    def activation_bytes(self) -> int:
        """The device memory that a network needs beside its weights: inputs, outputs and all between."""
        return sum(nbytes for x, nbytes in self._buffers if x.contents is None and x.variable is None)

    @property
    def device_bytes(self) -> int:
        """All the device memory that a run uses: activations, weights and variables."""
        return sum(nbytes for _, nbytes in self._buffers)

    def explain(self) -> str:
        """Each node's format, kernel and fusions, and why each other kernel lost or refused."""
        name = self._specialiser.backend.name
        lines = [f"{name}: {len(self.nodes)} nodes, {self.activation_bytes:,} bytes of activations"]
        for part in self._settled:
            lines += [*_sizes_explained(part), *map(explain, _nodes_of(part)), *_end_explained(part.compiled)]
        return "\n".join(lines)

    @property
    def _settled(self) -> Sequence[_Part]:
        if not self._parts:
            raise still_dynamic(self._specialiser.template)
        return self._parts

    @property
    def _buffers(self) -> list[tuple[BufferSpec, int]]:
        parts = (part for part in self._settled if self._has_kernels)
        specs = (
            (x, part.sizes)
            for part in parts
            if part.compiled.executable
            for x in part.compiled.executable.buffers
        )
        return [(spec, substituted(spec.nbytes, sizes)) for spec, sizes in specs]

    @property
    def _has_kernels(self) -> bool:
        return self._specialiser.backend.description.engine != EngineType.reference

    def _at(self, regions: Sequence[Loaded]) -> "Program":
        """The program of one run."""
        return self if self._fixed else Program._of(self._engine, self._specialiser, regions)

    @staticmethod
    def _of(engine: Engine, specialiser: Specialiser, regions: Sequence[Loaded]) -> "Program":
        parts, last = [_Part(loaded.case, loaded.compiled, loaded.sizes) for loaded in regions], regions[-1]
        if last not in _programs or _programs[last]._parts != parts:
            program = _programs[last] = Program.__new__(Program)
            program._engine, program._specialiser = engine, specialiser
            program._parts, program._fixed = parts, None
        return _programs[last]

    def _stated_graphs(self) -> list["Graph"]:
        """One for each region that has an executable, at the sizes that it last had."""
        return [self._specialiser.graph(part.case) for part in self._settled if part.compiled.executable]


_programs = WeakKeyDictionary[Loaded, Program]()
"""So that a network or a trainer gives the same program for as long as its shapes stay the same."""


def _nodes_of(part: _Part) -> tuple[CompiledNode, ...]:
    return with_sizes(part.compiled.nodes, part.sizes) if part.sizes else part.compiled.nodes


def _sizes_explained(part: _Part) -> list[str]:
    names = sorted(names_in(part.compiled.domain.pattern)) if part.compiled.nodes else []
    named = ", ".join(f"{name!r} = {part.sizes[name]}" for name in names)
    lines = [f"sizes at run time, now {named}"] if named else []
    return lines + [f"specialised for {reason}" for reason in part.compiled.specialised]


def _end_explained(compiled: Compiled[Any]) -> list[str]:
    match compiled.then:
        case Resume(wanted=wanted):
            return [f"the host reads {wanted!r}, which decides what follows"]
        case Branch(node=node):
            return [f"{node!r}: the host chooses a branch"]
        case Loop(node=node):
            return [f"{node!r}: the host repeats the body"]
    return []
