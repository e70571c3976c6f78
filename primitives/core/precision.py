"""How much accuracy a build may trade for speed."""

from enum import auto

from cldnn.primitives.core.enums import Choice


class Precision(Choice):
    f32 = auto()
    tf32 = auto()
    """Allows, but does not require, products with ten-bit mantissas."""
    f16 = auto()
    """Stores weights and inner tensors as f16, and allows products of f16. Sums stay in f32."""
