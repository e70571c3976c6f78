"""The families of primitives that compiler passes treat alike."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cldnn.primitives.core.dtypes import SMALL_INTEGERS, DType
from cldnn.primitives.core.layout import Layout, optional_quantization
from cldnn.primitives.core.primitive import Gradients, NodeId, Primitive
from cldnn.primitives.core.quantization import UNIT, Quantization
from cldnn.primitives.expr.derivatives import differentiate
from cldnn.primitives.expr.expression import RESULT, Expr, Read

if TYPE_CHECKING:
    from cldnn.primitives.core.builder import Builder


@dataclass(frozen=True)
class Elementwise(Primitive):
    """A primitive that `expression()` defines entirely, so that it can be fused as an epilogue."""

    @property
    def is_epilogue(self) -> bool:
        return True

    def gradient(self, g: "Builder", grad: NodeId) -> Gradients:
        terms = differentiate(self.expression(), Read(grad), Read(self.id))
        return g.gather_gradients(terms, g[self.id].shape)


@dataclass(frozen=True)
class Requantizing(Primitive):
    """A primitive whose quantised output may have another scale and zero point than its input."""

    _: KW_ONLY
    output_quantization: Quantization | None = None

    def output_layout(self, *inputs: Any, **unused: Any) -> Layout:
        if optional_quantization(self.output_quantization, "output_quantization") is None:
            return super().output_layout(*inputs)
        return self.infer_on_reals(*inputs, quantization=self.output_quantization)


@dataclass(frozen=True)
class Weighted(Requantizing):
    """A primitive whose output feature `i` is linear in `weights[i]`, plus `bias[i]`."""

    input: NodeId
    weights: NodeId
    bias: NodeId | None = None

    input_fields = ("input", "weights", "bias")

    @property
    def weight_ids(self) -> tuple[NodeId, ...]:
        return (self.weights,)

    @property
    def filter_ids(self) -> tuple[NodeId, ...]:
        return (self.weights,)

    def output_layout(self, input: Layout, weights: Layout, bias: Layout | None) -> Layout:
        if input.dtype not in SMALL_INTEGERS:
            return super().output_layout(input, weights, bias)
        if bias is not None and bias.dtype == DType.i32:
            bias = replace(bias, quantization=UNIT)
        return self.infer_on_reals(input, weights, bias, quantization=self.output_quantization)

    def expand(self, g: "Builder") -> Primitive:
        """Gives an unquantised i32 bias the scale of the sums: the input's scale times the weights'."""
        if self.bias is None or (g[self.bias].dtype, g[self.bias].quantization) != (DType.i32, None):
            return self
        input, weights = (g[id].quantization or UNIT for id in (self.input, self.weights))
        self.require(not input.is_per_feature, "an i32 bias needs one scale for the input; give an f32 bias")
        steps = Quantization(np.multiply(input.scale, weights.scale))
        return replace(self, bias=g.reinterpret(self.bias, steps))

    def bias_gradient(self, g: "Builder", grad: NodeId) -> Iterator[tuple[NodeId, NodeId]]:
        if self.bias is not None:
            yield self.bias, g.sum_per_feature(Read(grad), g[grad].shape)

    def expression(self) -> Expr:
        return RESULT if self.bias is None else RESULT + Read(self.bias, per_feature=True)
