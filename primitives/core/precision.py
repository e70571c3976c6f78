"""How much accuracy a build may trade for speed."""

from enum import auto

from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.enums import Choice


class Precision(Choice):
    f32 = auto()
    tf32 = auto()
    """Allows, but does not require, products with ten-bit mantissas."""
    f16 = auto()
    """Stores weights and inner tensors as f16, and allows products of f16. Sums stay in f32."""
    bf16 = auto()
    """The same in bf16, which has the range of f32 and three bits less of mantissa than f16."""

    @property
    def narrow_type(self) -> DType | None:
        """The 16-bit type that it stores tensors in, if it has one."""
        return {Precision.f16: DType.f16, Precision.bf16: DType.bf16}.get(self)
