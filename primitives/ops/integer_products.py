"""Products of u8 inputs and i8 weights whose exact sums are the result, as dynamic quantisation needs."""

from dataclasses import dataclass, replace
from typing import Any

from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import Primitive
from cldnn.primitives.ops.convolution import Convolution
from cldnn.primitives.ops.matrices import Gemm


class IntegerProduct(Primitive):
    def output_layout(self, *inputs: Any, **unused: Any) -> Layout:
        reals = (input and replace(input, dtype=DType.f32) for input in inputs)
        return replace(self.infer(*reals), dtype=DType.i32)


@dataclass(frozen=True)
class IntegerGemm(IntegerProduct, Gemm):
    pass


@dataclass(frozen=True)
class IntegerConvolution(IntegerProduct, Convolution):
    pass
