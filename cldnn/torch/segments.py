"""Compiles and runs one segment of a graph."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from cldnn.frontend.template import WHOLE, Instance, Region, Template
from cldnn.jit.case import Case
from cldnn.jit.generalising import Origin
from cldnn.jit.shape_cache import ShapeCache
from cldnn.jit.specialiser import Specialiser
from cldnn.onnx.value import Value
from cldnn.options import BuildOptions
from cldnn.primitives import Reorder
from cldnn.primitives.core.arrays import check_indices
from cldnn.primitives.core.errors import blaming
from cldnn.primitives.core.layout import Format, Shape
from cldnn.primitives.core.primitive import NodeId
from cldnn.runtime.backend import Backend
from cldnn.runtime.memory import DeviceTensor
from cldnn.runtime.state import State
from cldnn.torch.importer import Importer, Node, example_of
from cldnn.torch.partition import Segment
from cldnn.torch.symbols import Symbols, Values
from cldnn.torch.tensors import Tensor, array_of

_KEPT_EXECUTABLES = 8


class Target(NamedTuple):
    """What all the segments of a traced function share."""

    backend: Backend
    options: BuildOptions
    formats: dict[str, Format]
    """By node, for the tensors that pass from the forward to the backward graph in another than row-major."""


class SegmentTemplate(Template):
    """Its only "inputs" that vary in shape are the graph's symbols. The tensors' shapes follow from those."""

    def __init__(self, segment: Segment, symbols: Symbols, formats: Mapping[str, Format]) -> None:
        self.inputs = {}
        self.constants: Mapping[Node, Tensor] = {}
        self._segment, self._symbols, self._formats = segment, symbols, formats

    def case(self, values: Values) -> Case:
        """A size is never negative, so such a number gets a second axis for its magnitude."""
        names = self._symbols.names
        return Case.of({names[expr]: (x,) if x >= 0 else (0, -x) for expr, x in values.items()})

    def instance(self, shapes: Mapping[NodeId, Shape], region: Region = WHOLE) -> Instance:
        segment, names = self._segment, self._symbols.names
        values = {expr: shapes[name][0] - sum(shapes[name][1:]) for expr, name in names.items()}

        def source(node: Node) -> Value | None:
            if node.op == "get_attr" or node in self.constants:
                return importer.constant(node, self.constants.get(node, example_of(node)))
            return importer.input(node, self._format(node)) if node in segment.inputs else None

        importer = Importer([x.name for x in (*segment.inputs, *segment.outputs)], values, source)
        for node in segment.nodes:
            with blaming(node.name):
                importer[node]
        outputs = [
            Reorder(x.name, importer[x].id, self._format(x)) for x in segment.outputs if importer[x].size
        ]
        return Instance([*importer.primitives, *outputs], [x.id for x in outputs], is_whole=bool(outputs))

    def _format(self, node: Node) -> Format:
        return self._formats.get(node.name, Format.bfyx)


class CompiledSegment:
    def __init__(self, segment: Segment, symbols: Symbols, target: Target) -> None:
        self._segment, self._template = segment, SegmentTemplate(segment, symbols, target.formats)
        self._state = State(target.backend, target.options.profiling)
        specialiser = Specialiser(target.backend, self._template, target.options)
        self._cache = ShapeCache(specialiser, self._state, _KEPT_EXECUTABLES)

    def run(
        self,
        values: Values,
        constants: Mapping[Node, Tensor],
        on_device: dict[Node, DeviceTensor],
        on_host: Callable[[Node], Any],
    ) -> None:
        """Adds its outputs to `on_device`, and the inputs that it has copied there. It does not wait."""
        case = self._template.case(values)
        self._template.constants = constants
        try:
            # PyTorch makes a size symbolic only once it has changed, so no first shape is compiled as it is.
            loaded = self._cache.loaded_for(case, lambda: [Origin(x, True) for x in case.labels])
        finally:
            self._template.constants = {}
        if not (executable := loaded.compiled.executable):
            return
        executor = loaded.executor
        for node in self._segment.inputs:
            if node in constants or not ((input := executable.inputs.get(node.name)) and input.is_read):
                continue
            if node in on_device and on_device[node].layout.format == input.layout.format:
                executor.borrow_input(node.name, on_device[node])
                continue
            tensor = on_host(node).resolve_neg()
            array = array_of(tensor)
            if input.allowed:
                with blaming(node.name):
                    check_indices(array, executor.input(node.name).allowed or input.allowed)
            executor.set_input(node.name, array)
            on_device[node] = executor.lend(node.name)
        loaded.execute(int(torch.randint(2**31, ())) if executable.draws_noise else 0)
        outputs = executable.outputs
        on_device |= {x: executor.kept(outputs[x.name]) for x in self._segment.outputs if x.name in outputs}
        loaded.warn_of_overflow()
