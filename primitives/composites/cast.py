"""Conversion between dtypes."""

from dataclasses import dataclass

from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import FLOATS, DType
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import Read, to_integer
from cldnn.primitives.ops.movement import Reorder


@dataclass(frozen=True)
class Cast(Composite):
    """Converts as C does: a fraction is cut off, and an integer wraps. `Reorder` rounds and saturates."""

    input: NodeId
    dtype: DType | str

    keeps_quantization = False

    def normalise(self) -> None:
        self._choose("dtype", DType)

    def build(self, g: Builder) -> NodeId:
        if self.dtype == g[self.input].dtype == DType.f32:
            return g.add(Reorder, self.input, dtype=DType.f32)  # It asks for f32 at any precision.
        value = Read(self.input) if self.dtype in (*FLOATS, DType.bool) else to_integer(Read(self.input))
        return g.compute(value, g[self.input].shape, DType(self.dtype))
