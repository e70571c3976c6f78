"""A trainer's forward pass. It leaves out what depends on inputs that are not given, such as targets."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import networkx as nx

from cldnn.compiler import pipeline, validation
from cldnn.compiler.graph import Graph
from cldnn.frontend.template import Template
from cldnn.options import BuildOptions
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.runtime.backend import Backend
from cldnn.runtime.state import State
from cldnn.training.shapes import Executables, case_for


class Predictor:
    def __init__(
        self,
        backend: Backend,
        state: State,
        template: Template,
        primitives: Sequence[Primitive],
        outputs: Sequence[NodeId],
        targets_are_inputs: bool,
        options: BuildOptions,
    ) -> None:
        self._template, self._outputs = template, outputs
        self._stands_in = targets_are_inputs and not options.outputs
        self._new_executables = partial(
            Executables, backend, state, template, options=replace(options, kernels=None)
        )
        self._executables: dict[frozenset[NodeId], Executables] = {}
        self._graph(primitives, ())  # Reports an unknown output now, not after the training.

    def predict(self, arrays: Mapping[NodeId, Array]) -> dict[str, Array]:
        absent = frozenset(self._template.inputs.keys() - arrays.keys())
        if absent not in self._executables:
            self._executables[absent] = self._new_executables(partial(self._graph, absent=absent))
        case = case_for(self._template, {id: array.shape for id, array in arrays.items()})
        loaded = self._executables[absent].loaded_for(case)
        loaded.set_inputs(arrays)
        loaded.executor.execute()
        return {name: loaded.output(name) for name in loaded.executable.outputs}

    def _graph(self, primitives: Sequence[Primitive], absent: Collection[NodeId]) -> Graph:
        dag = nx.DiGraph([(input, x.id) for x in primitives for input in x.dependencies])
        unknown = _reached(dag, absent)
        outputs = [id for id in self._outputs if id not in unknown]
        if self._stands_in:
            # The model's results are where the part with the targets begins.
            computed = _reached(dag, self._template.inputs.keys() - absent) - unknown
            results = (id for id in dag if id in computed and self._template.is_exposed(id))
            outputs += (id for id in results if unknown.intersection(dag[id]) and id not in outputs)
        if outputs and (self._stands_in or len(outputs) == len(self._outputs)):
            primitives = [x for x in primitives if x.id not in unknown and x.id not in absent]
        else:
            outputs = [*self._outputs]  # The run will name the input that is missing.
        return pipeline.trimmed(validation.build_graph([x.for_inference() for x in primitives], outputs))


def _reached(dag: "nx.DiGraph[NodeId]", sources: Collection[NodeId]) -> set[NodeId]:
    return {id for source in sources if source in dag for id in nx.descendants(dag, source)}
