from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cldnn.primitives.arguments import integer
from cldnn.primitives.dtypes import Array
from cldnn.primitives.layout import Layout, Shape
from cldnn.primitives.primitive import Weighted
from cldnn.primitives.window import Padding, PerAxis, Slide, paddings, per_axis, slides, taps


@dataclass(frozen=True)
class Convolution(Weighted):
    """Cross-correlates `(b, f, *space)` with weights `(out, f / groups, *size)`, on 1 to 3 spatial axes."""

    stride: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1

    def normalise(self) -> None:
        self._coerce("stride", per_axis)
        self._coerce("padding", paddings)
        self._coerce("dilation", per_axis)
        self._coerce("groups", partial(integer, least=1))

    def window(self, input: Shape, weights: Shape) -> tuple[Slide, ...]:
        return slides(input[2:], weights[2:], self.stride, self.padding, self.dilation)

    def infer(self, input: Layout, weights: Layout, bias: Layout | None) -> Layout:
        self.require(
            3 <= input.rank <= 5 and weights.rank == input.rank,
            f"the input {input.shape} and the weights {weights.shape} do not form a convolution; "
            "give (batch, features, *space) and (out, in, *size), with 1 to 3 spatial axes",
        )
        self.require_parameter("weights", weights, input)
        (batch, features), (filters, depth) = input.shape[:2], weights.shape[:2]
        self.require(
            features % self.groups == 0 and filters % self.groups == 0,
            f"{self.groups} groups do not divide {features} input and {filters} output features; "
            "use a count that divides both",
        )
        self.require(
            depth * self.groups == features,
            f"weights {self.weights!r} have shape {weights.shape} but the input has {features} features "
            f"in {self.groups} group(s); axis 1 of the weights must be {features // self.groups}",
        )
        space = (slide.positions for slide in self.window(input.shape, weights.shape))
        output = replace(input, shape=(batch, filters, *space))
        self.require_per_feature(output, bias=bias)
        return output

    def compute(self, input: Array, weights: Array, bias: Array | None) -> Array:
        window = self.window(input.shape, weights.shape)
        batch, filters, depth = len(input), *weights.shape[:2]
        total = sum(
            weights[(..., *tap)].reshape(self.groups, -1, depth)
            @ cells.reshape(batch, self.groups, depth, -1)
            for tap, cells in taps(input, window)
        )
        return np.reshape(total, (batch, filters, *(slide.positions for slide in window)))
