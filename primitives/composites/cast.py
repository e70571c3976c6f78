"""Conversion between dtypes."""

from dataclasses import dataclass

from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import ALL_FLOATS, NIBBLES, DType
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr import unsigned
from cldnn.primitives.expr.expression import Expr, Read, is_within, select, to_integer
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
        value: Expr = Read(self.input)
        if self.dtype == DType.u64 and g[self.input].dtype in ALL_FLOATS:
            value = unsigned.from_real(value)
        elif self.dtype in NIBBLES and g[self.input].dtype in ALL_FLOATS:
            low, high = DType(self.dtype).limits  # Beyond them the result is undefined, and NumPy's is 0.
            value = select(is_within(to_integer(value) - low, high + 1 - low), to_integer(value), 0)
        elif self.dtype not in (*ALL_FLOATS, DType.bool):
            value = to_integer(value)
        return g.compute(value, g[self.input].shape, DType(self.dtype))
