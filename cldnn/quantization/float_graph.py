"""The graph to quantise, with as many of the topology's named sizes as its nodes can keep."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from cldnn.frontend.hand_built import HandBuilt
from cldnn.jit.case import Case
from cldnn.jit.compiled import Compiled
from cldnn.jit.generalising import History
from cldnn.jit.operands import declared_origins
from cldnn.jit.symbolic import SymbolicCompile
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.primitives import InputLayout
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.shape_env import ShapeEnv
from cldnn.primitives.core.sizes import environment, is_symbolic, named, substituted
from cldnn.quantization.rewriting import for_inference
from cldnn.runtime.input_checks import declared_inputs, settled_shapes
from cldnn.topology import Topology


class FloatGraph:
    def __init__(
        self, topology: Topology, batches: Sequence[Mapping[str, ArrayLike]], device: DeviceDescription
    ) -> None:
        self._template = template = topology._template()
        self._env: ShapeEnv | None = None
        self._shapes: Mapping[NodeId, Shape] = {}
        self._fixed: dict[str, int] = {}
        if instance := topology._instance():
            self.graph = for_inference(instance)
            return
        # The largest is the least likely to be a special case, as a size of 1 is.
        case = Case.of(max(map(self._shapes_of, batches), key=lambda x: sum(map(math.prod, x.values()))))
        origins = declared_origins(case.shapes, template.inputs)
        symbols = History().symbols_for(case, [x and x._replace(is_computed=True) for x in origins], device)
        compiled = SymbolicCompile(case, symbols, self._stated).result()
        for reason in compiled.specialised:
            warnings.warn(f"the quantised topology takes only {reason}", stacklevel=3)
        pairs = [*zip(symbols.names, compiled.domain.pattern, strict=True)]
        self._fixed = {name: size for name, size in pairs if name and not is_symbolic(size)}
        # A size that follows from others keeps its own name, and the guards relate them.
        sizes = tuple(named(str(name)) if is_symbolic(size) else size for name, size in pairs)
        self._shapes = case._replace(numbers=sizes).shapes

    def sizes_known(self) -> AbstractContextManager[None]:
        """Passes on the graph run inside it. What they assume of the sizes becomes a guard."""
        return self._env.active() if self._env else nullcontext()

    def topology_of(self, primitives: Sequence[Primitive]) -> Topology:
        """Of primitives that were derived from the graph."""
        declared = [
            replace(p, layout=p.layout.resized(self._shapes[p.id]))
            if isinstance(p, InputLayout) and p.id in self._shapes
            else p
            for p in primitives
        ]
        guards = (substituted(guard, self._fixed) for guard in (self._env.guards if self._env else ()))
        return Topology._on(HandBuilt(declared, list(self.graph.outputs), [*filter(is_symbolic, guards)]))

    def _shapes_of(self, batch: Mapping[str, ArrayLike]) -> dict[NodeId, Shape]:
        inputs = self._template.inputs
        return settled_shapes({id: x.shape for id, x in declared_inputs(batch, inputs).items()}, inputs)

    def _stated(self, case: Case) -> Callable[[], Compiled[Any]]:
        """One attempt of the compile. The last is the one that holds."""
        env = environment.get(None)
        self._env = env if isinstance(env, ShapeEnv) else None
        self.graph = for_inference(self._template.instance(case.shapes).static("quantise"))
        return partial(Compiled, None)
