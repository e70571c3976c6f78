from dataclasses import dataclass

import numpy as np

from cldnn.primitives.arguments import integer
from cldnn.primitives.dtypes import Array
from cldnn.primitives.layout import Layout
from cldnn.primitives.primitive import NodeId, Primitive


@dataclass(frozen=True)
class Softmax(Primitive):
    """Normalises exp(input) to sum to one along an axis."""

    input: NodeId
    axis: int = 1

    def normalise(self) -> None:
        self._coerce("axis", integer)

    def infer(self, input: Layout) -> Layout:
        self.require_axis(self.axis, input)
        return input

    def compute(self, input: Array) -> Array:
        shifted = np.exp(input - input.max(self.axis, keepdims=True))
        return np.asarray(shifted / shifted.sum(self.axis, keepdims=True))
