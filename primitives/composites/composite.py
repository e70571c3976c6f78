"""The base class of composites."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sources import InputLayout, Source, Stored
from cldnn.primitives.ops.movement import Reorder


@dataclass(frozen=True)
class Composite(Primitive):
    """A primitive that `build` expands into others, which supply its kernels, reference and gradient."""

    is_composite = True
    keeps_quantization: ClassVar[bool] = True

    def build(self, g: Builder) -> NodeId:
        """Checks the inputs' layouts, `g[id]`, adds the nodes of the expansion, and returns the last one."""
        raise NotImplementedError

    def output_layout(self, *inputs: Any, **unused: Any) -> Layout:
        return self._alone(dict(zip(self.input_ids, inputs, strict=True)))[self.id]

    def expand(self, g: Builder) -> Primitive:
        """Calls `build` on dequantised inputs. A real output is quantised like the first input."""
        known = len(g.primitives)
        reals = {id: g.add(Reorder, id, dtype=DType.f32) for id in self.dependencies if g[id].quantization}
        result = self.reading(reals).build(g)
        first = g[self.dependencies[0]] if reals and self.keeps_quantization else None
        if (
            first
            and first.quantization
            and not first.is_quantized_per_feature
            and g[result].dtype == DType.f32
        ):
            return Reorder(self.id, result, dtype=first.dtype, output_quantization=first.quantization)
        if len(g.primitives) == known or result != next(reversed(g.primitives)):
            return Reorder(self.id, result)
        return g.pop(result).named(self.id)

    def reference(
        self, values: Mapping[NodeId, Array], layouts: Mapping[NodeId, Layout]
    ) -> dict[NodeId, Array]:
        g = self._alone({id: layouts[id] for id in self.dependencies})
        known = {id: values[id] for id in self.dependencies}
        for id, part in g.primitives.items():
            if isinstance(part, Stored):
                known[id] = part.values
            elif not isinstance(part, Source):
                known |= part.reference(known, g.layouts)
        return {self.id: known[self.id]}

    def _alone(self, inputs: Mapping[Any, Layout]) -> Builder:
        g = Builder(reserved=[self.id])
        for id in dict.fromkeys(self.dependencies):
            g.insert(InputLayout(id, inputs[id]))
        g.insert(self)
        return g
