"""Compiles a region of a template for a case, or finds the result in the cache on disk."""

import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from cldnn.frontend.template import Instance, Template
from cldnn.jit.case import Case
from cldnn.jit.compiled import Compiled, Domain
from cldnn.jit.generalising import Symbols
from cldnn.kernel_selector.device import EngineType
from cldnn.options import BuildOptions
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.shape_env import at_sizes
from cldnn.runtime.backend import Backend, DriverError
from cldnn.storage import cache, mappings

if TYPE_CHECKING:
    from cldnn.compiler.graph import Graph

_FIXED = Symbols()


def _is_extended() -> bool:
    """Whether code outside the package has registered a kernel or an implementation."""
    if "cldnn.extension" not in sys.modules:
        return False
    from cldnn.impls.registry import IMPLEMENTATIONS
    from cldnn.kernel_selector.candidates import CANDIDATES

    return not all(it.__module__.startswith("cldnn.") for it in (*CANDIDATES, *IMPLEMENTATIONS.values()))


def options_for(graph: "Graph", options: BuildOptions) -> BuildOptions:
    """A region is not told of the kernels that are forced on other regions' nodes."""
    if not graph.is_region:
        return options
    forced = (options.kernels or {}).items()
    return replace(options, kernels={id: x for id, x in forced if id in graph and not graph[id].is_source})


class Specialiser:
    """The compiler is imported only when something has to be compiled."""

    def __init__(
        self,
        backend: Backend,
        template: Template,
        options: BuildOptions,
        graph_of: "Callable[[Instance], Graph] | None" = None,
    ) -> None:
        """`graph_of` makes another graph of the whole model than its own, such as a training step."""
        self.backend, self.template, self.options, self._graph_of = backend, template, options, graph_of
        self._constants = WeakValueDictionary[str, Array]()
        self._disk = None
        # The key cannot cover an extension's code, and a dump needs the compiler to run.
        is_keyed = template.digest and not (graph_of or options.dump_dir or _is_extended())
        if is_keyed and backend.description.engine != EngineType.reference:
            from cldnn.jit.executable_cache import ExecutableCache

            self._disk = ExecutableCache()

    def compiled(
        self, case: Case, symbols: Symbols = _FIXED, instance: Instance | None = None
    ) -> Compiled[Any]:
        """`instance` is the template's for this case, if it is at hand."""
        for constant in self._constants.values():
            mappings.release(constant)  # Those that this case does not share make room for its own.
        key, compiled = self._from_disk(case, symbols)
        if compiled is None:
            compiled = self._built(case, symbols, instance)
            if self._disk:
                self._disk.save(key, compiled)
                # Mapped weights take the place of those in memory.
                compiled = self._disk.load(key) or compiled
                cache.trim()
        for spec in compiled.executable.buffers if compiled.executable else ():
            if spec.contents is not None:
                self._constants.setdefault(spec.digest, spec.contents)
        for message in compiled.warnings:
            warnings.warn(message, stacklevel=2)
        return compiled

    def graph(self, case: Case, instance: Instance | None = None) -> "Graph":
        """As the user stated it, before any optimisation."""
        from cldnn.compiler import pipeline

        instance = instance or self._instance(case)
        if self._graph_of:
            return self._graph_of(instance)
        outputs = (instance.is_whole and self.options.outputs) or instance.outputs
        options, primitives = replace(self.options, outputs=outputs), instance.primitives
        graph = at_sizes(
            dict.fromkeys(instance.zero_sizes, 0), lambda _: pipeline.checked_graph(primitives, options)
        )
        return replace(graph, is_region=not instance.is_whole)

    def _instance(self, case: Case) -> Instance:
        return self.template.instance(case.shapes, case.region(self.options.outputs, bool(self._graph_of)))

    def _built(self, case: Case, symbols: Symbols, instance: Instance | None) -> Compiled[Any]:
        if not any(symbols.names):
            return replace(self._stated(case, instance)(), domain=Domain(case.numbers))
        from cldnn.jit.symbolic import SymbolicCompile

        return SymbolicCompile(case, symbols, self._stated).result()

    def _stated(self, case: Case, instance: Instance | None = None) -> Callable[[], Compiled[Any]]:
        """Imports and validates. Returns the rest of the compile."""
        instance = instance or self._instance(case)
        if instance.zero_sizes and self.backend.description.engine != EngineType.reference:
            raise Error(
                f"the size {instance.zero_sizes[0]!r} is 0, and a node needs its value at compile time; "
                "give it 1 or more"
            )
        has_work = instance.is_whole or instance.outputs or self._graph_of
        return partial(self._finished, instance, self.graph(case, instance) if has_work else None)

    def _finished(self, instance: Instance, graph: "Graph | None") -> Compiled[Any]:
        from cldnn.jit.building import build

        compiled = Compiled[Any](None)
        if graph:
            compiled = build(graph, options_for(graph, self.options), self.backend, self._constants)
        outputs = graph.outputs if graph and instance.is_whole else instance.model_outputs
        return replace(compiled, results=dict(instance.results), then=instance.then, outputs=tuple(outputs))

    def _from_disk(self, case: Case, symbols: Symbols) -> tuple[str, Compiled[Any] | None]:
        """The key that it belongs under, and what is there."""
        if not self._disk:
            return "", None
        fixed = [None if name else number for name, number in zip(symbols.names, case.numbers, strict=False)]
        # Where the first entry for these names has other guards, the case has an entry of its own.
        for numbers in [fixed] * any(symbols.names) + [[*case.numbers]]:
            key = self._key(case.place, case.ports, numbers, any(symbols.names) and symbols)
            if (compiled := self._disk.load(key)) is None:
                break
            if compiled.domain.values_for(case.numbers) is not None:
                with suppress(DriverError):
                    if compiled.executable is None or self.backend.build(compiled.executable.steps) is None:
                        return key, compiled
                break
        return key, None

    def _key(self, *parts: object) -> str:
        tuning = None
        with suppress(OSError):  # Compiling reports it.
            tuning = self.options.tuning and Path(self.options.tuning).read_bytes()
        device = self.backend.description
        return cache.key_of(self.template.digest, parts, self.options, tuning, device, cache.package_digest())
