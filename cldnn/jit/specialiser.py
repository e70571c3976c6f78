"""Compiles a template for one set of input shapes, or finds the result in the cache on disk."""

import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from cldnn.frontend.template import Instance, Template
from cldnn.jit.compiled import Compiled
from cldnn.kernel_selector.device import EngineType
from cldnn.options import BuildOptions
from cldnn.primitives.core.dtypes import Array, dtype_of
from cldnn.primitives.core.layout import Shape
from cldnn.runtime.backend import Backend, DriverError
from cldnn.storage import cache, mappings

if TYPE_CHECKING:
    from cldnn.compiler.graph import Graph

Shapes: TypeAlias = tuple[tuple[str, Shape], ...]


@dataclass(frozen=True)
class Case:
    """All that an executable is specialised for."""

    shapes: Shapes
    decided: tuple[tuple[str, tuple[bytes, str, Shape] | None], ...] = ()
    """The values that decide shapes, as far as they are known. One that is pinned has None."""

    def deciding(self, id: str, value: Array | None) -> "Case":
        held = None if value is None else (value.tobytes(), value.dtype.str, value.shape)
        return replace(self, decided=(*self.decided, (id, held)))


def _is_extended() -> bool:
    """Whether code outside the package has registered a kernel or an implementation."""
    if "cldnn.extension" not in sys.modules:
        return False
    from cldnn.impls.registry import IMPLEMENTATIONS
    from cldnn.kernel_selector.candidates import CANDIDATES

    return not all(it.__module__.startswith("cldnn.") for it in (*CANDIDATES, *IMPLEMENTATIONS.values()))


class Specialiser:
    """The compiler is imported only when something has to be compiled."""

    def __init__(
        self,
        backend: Backend,
        template: Template,
        options: BuildOptions,
        graph_of: "Callable[[Instance], Graph] | None" = None,
    ) -> None:
        """`graph_of` makes another graph than the template's own, such as a training step."""
        self.backend, self.template, self.options, self._graph_of = backend, template, options, graph_of
        self._constants = WeakValueDictionary[str, Array]()
        self._disk = None
        # The key cannot cover an extension's code, and a dump needs the compiler to run.
        is_keyed = template.digest and not (graph_of or options.dump_dir or _is_extended())
        if is_keyed and backend.description.engine != EngineType.reference:
            from cldnn.jit.executable_cache import ExecutableCache

            self._disk = ExecutableCache()

    def compiled(self, case: Case, instance: Instance | None = None) -> Compiled[Any]:
        """`instance` is the template's for this case, if it is at hand."""
        for constant in self._constants.values():
            mappings.release(constant)  # Those that this case does not share make room for its own.
        key = self._key(case) if self._disk else ""
        if (compiled := self._from_disk(key)) is None:
            compiled = self._built(case, instance or self._instance(case))
            if self._disk:
                self._disk.save(key, compiled)
                # Mapped weights take the place of those in memory.
                compiled = self._disk.load(key, is_needed_now=False) or compiled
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
        outputs = self._options_for(instance).outputs or instance.outputs
        return pipeline.checked_graph(instance.primitives, replace(self.options, outputs=outputs))

    def _instance(self, case: Case) -> Instance:
        arrays = {id: held and np.frombuffer(held[0], held[1]).reshape(held[2]) for id, held in case.decided}
        return self.template.instance(dict(case.shapes), arrays)

    def _options_for(self, instance: Instance) -> BuildOptions:
        return replace(self.options, outputs=None, kernels=None) if instance.wanted else self.options

    def _built(self, case: Case, instance: Instance) -> Compiled[Any]:
        from cldnn.jit.building import build

        compiled: Compiled[Any] = Compiled(None)
        if self._graph_of or instance.wanted not in (*self.template.inputs, *dict(case.decided)):
            graph = self.graph(case, instance)
            compiled = build(graph, self._options_for(instance), self.backend, self._constants)
        empty = {name: (dtype_of(array), array.shape) for name, array in instance.empty.items()}
        return replace(compiled, empty=empty, wanted=instance.wanted, pins=instance.pins)

    def _from_disk(self, key: str) -> Compiled[Any] | None:
        if self._disk and (compiled := self._disk.load(key)):
            with suppress(DriverError):
                if compiled.executable is None or self.backend.build(compiled.executable.steps) is None:
                    return compiled
        return None

    def _key(self, case: Case) -> str:
        tuning = None
        with suppress(OSError):  # Compiling reports it.
            tuning = self.options.tuning and Path(self.options.tuning).read_bytes()
        device = self.backend.description
        return cache.key_of(self.template.digest, case, self.options, tuning, device, cache.package_digest())
