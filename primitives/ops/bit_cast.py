"""The same bits as another dtype."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId, Primitive


@dataclass(frozen=True)
class BitCast(Primitive):
    input: NodeId
    dtype: DType

    takes_epilogue = False

    @property
    def fixes_dtype(self) -> bool:
        return True

    def output_layout(self, input: Layout) -> Layout:
        self.require(
            input.dtype.bits == self.dtype.bits,
            f"{input.dtype} and {self.dtype} differ in width; use types with the same number of bits",
        )
        return replace(input, dtype=self.dtype, quantization=None)

    def reference(
        self, values: Mapping[NodeId, Array], layouts: Mapping[NodeId, Layout]
    ) -> dict[NodeId, Array]:
        return {self.id: values[self.input].astype(layouts[self.input].dtype.numpy).view(self.dtype.numpy)}
