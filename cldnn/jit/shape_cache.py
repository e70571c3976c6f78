"""Compiles a template for the inputs of each run, and keeps the programs that were used last."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from cldnn.engine import Engine
from cldnn.frontend.template import Instance, Template
from cldnn.options import BuildOptions
from cldnn.primitives.core.dtypes import LARGEST_F16, Array
from cldnn.primitives.core.layout import Shape
from cldnn.program import Program, graph_of
from cldnn.runtime.backend import Runner, State
from cldnn.runtime.input_checks import complete_inputs, settled_shapes

KEPT_PROGRAMS = 16

_Shapes: TypeAlias = tuple[tuple[str, Shape], ...]
_Decided: TypeAlias = tuple[tuple[str, tuple[bytes, str, Shape] | None], ...]


@dataclass(frozen=True)
class Loaded:
    """A program with the memory for its runs."""

    program: Program
    runner: Runner
    empty: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, program: Program, state: State) -> "Loaded":
        return cls(program, state.load(program._graph, program._schedule))

    def set_inputs(self, arrays: Mapping[str, Array]) -> None:
        """All that it needs, out of any number."""
        graph = self.program._graph
        for id, array in complete_inputs(
            {id: arrays[id] for id in graph.inputs if id in arrays}, graph
        ).items():
            self.runner.set_input(id, array)

    def output(self, name: str) -> Array:
        if name in self.empty:
            return self.empty[name].copy()
        array = self.runner.read(self.program._graph.outputs[name])
        if overflows := self.runner.overflows():
            warnings.warn(_overflow_message(overflows), RuntimeWarning, stacklevel=2)
        return array


def _overflow_message(nodes: Sequence[str]) -> str:
    others = f", as do {len(nodes) - 1} later nodes" if len(nodes) > 1 else ""
    return (
        f"node {nodes[0]!r}: its values overflow f16, which ends at {LARGEST_F16:,.0f}{others}, "
        'so the results may be wrong; build with precision="tf32" or "f32"'
    )


class Specialiser:
    def __init__(self, engine: Engine, template: Template, options: BuildOptions, state: State) -> None:
        self.inputs = template.inputs

        @lru_cache(4 * KEPT_PROGRAMS)
        def instance(shapes: _Shapes, decided: _Decided) -> Instance:
            arrays = {id: held and np.frombuffer(held[0], held[1]).reshape(held[2]) for id, held in decided}
            return template.instance(dict(shapes), arrays)

        @lru_cache(KEPT_PROGRAMS)
        def loaded(shapes: _Shapes, decided: _Decided) -> Loaded:
            case = instance(shapes, decided)
            own = replace(options, outputs=None, kernels=None) if case.wanted else options
            return replace(
                Loaded.of(Program._of_graph(engine, graph_of(case, own), own), state), empty=case.empty
            )

        self._instance, self._loaded = instance, loaded

    def ready_for(self, given: Mapping[str, Array]) -> Loaded:
        """The program for these inputs, with them set. Values that decide a shape are computed first."""
        shapes, arrays = tuple(settled_shapes(given, self.inputs).items()), dict(given)
        decided: _Decided = ()
        while wanted := (case := self._instance(shapes, decided)).wanted:
            if wanted not in arrays:
                probe = self._loaded(shapes, decided)
                probe.set_inputs(arrays)
                probe.runner.execute()
                arrays[wanted] = probe.output(wanted)
            value = arrays[wanted]
            decided += ((wanted, None if case.pins else (value.tobytes(), value.dtype.str, value.shape)),)
        loaded = self._loaded(shapes, decided)
        loaded.set_inputs(arrays)
        return loaded
