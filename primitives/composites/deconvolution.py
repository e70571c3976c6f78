"""Transposed convolution."""

from collections.abc import Sequence
from dataclasses import dataclass

from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import maximum, same
from cldnn.primitives.core.window import Padding, PerAxis, optional_sizes, source_window
from cldnn.primitives.expr.expression import Expr, Read, at, coordinates
from cldnn.primitives.ops.convolution import ConvolutionGradInput, Convolving
from cldnn.primitives.ops.scaling import shifted


@dataclass(frozen=True)
class Deconvolution(Convolving, Composite):
    """The transposed convolution, with weights `(in, out / groups, *size)`.

    The padding is cut off the output. A larger `output_size` than that leaves extends each axis at its end.
    """

    input: NodeId
    weights: NodeId
    bias: NodeId | None = None
    stride: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    output_size: Sequence[int] | None = None

    input_fields = ("input", "weights", "bias")

    def normalise(self) -> None:
        super().normalise()
        self._coerce("output_size", optional_sizes)

    def build(self, g: Builder) -> NodeId:
        input, weights = g[self.input], g[self.weights]
        self.require(
            3 <= input.rank == weights.rank <= 5
            and same(input.shape[1], weights.shape[0])
            and len(self.output_size or input.shape[2:]) == input.rank - 2,
            f"the input {input.shape} and the weights {weights.shape} do not form a deconvolution; give "
            "(batch, in, *space) and (in, out / groups, *size), and one output_size per spatial axis",
        )
        window = source_window(input.shape[2:], None, lambda size: self.window((1, 1, *size), weights.shape))
        wanted = self.output_size or [slide.length for slide in window]
        # Where the output ends decides the padding after it, and beyond the last window there is only bias.
        full = [slide.length + slide.after for slide in window]
        padding = [
            (slide.before, maximum(0, end - size))
            for slide, end, size in zip(window, full, wanted, strict=True)
        ]
        spread = g.add(ConvolutionGradInput, self.input, self.weights, **self.geometry | {"padding": padding})
        self.require_per_feature(g[spread], bias=g.optional(self.bias))
        shape = (*g[spread].shape[:2], *wanted)
        value: Expr = Read(spread) if shape == g[spread].shape else at(spread, coordinates(input.rank))
        return g.compute(shifted(value, self.bias), shape, input.dtype)
