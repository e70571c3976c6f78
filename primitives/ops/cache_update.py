"""The in-place update of a slice of a variable, as a KV cache needs it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cldnn.primitives.core.arguments import integer
from cldnn.primitives.core.arrays import Interval
from cldnn.primitives.core.dtypes import FLOATS, REALS, WIDE_INTEGERS, Array
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sizes import same_shape


@dataclass(frozen=True)
class CacheUpdate(Primitive):
    """Writes `input` into the `MutableData` `cache`, from `position` on along `axis`. It gives the new cache.

    It runs even if nothing reads it. What would lie outside the cache is dropped.
    """

    input: NodeId
    cache: NodeId
    position: NodeId
    axis: int = -2

    input_fields = ("input", "cache", "position")
    takes_epilogue = False

    @property
    def overwritten(self) -> NodeId:
        return self.cache

    @property
    def fixes_dtype(self) -> bool:
        return True

    def normalise(self) -> None:
        self._coerce("axis", integer)

    def output_format(self, input_format: Format) -> Format:
        return Format.bfyx

    def output_layout(self, input: Layout, cache: Layout, position: Layout) -> Layout:
        """That of the cache, whose memory it is, even if the input is quantised."""
        self.require_axis(self.axis, cache)
        axis = self.axis % cache.rank
        self.require(
            input.rank == cache.rank
            and same_shape(input.shape, (*cache.shape[:axis], input.shape[axis], *cache.shape[axis + 1 :]))
            and input.shape[axis] <= cache.shape[axis],
            f"the input {input.shape} does not fit into the cache {cache.shape}; "
            f"make it no longer on axis {axis}, and equal on the others",
        )
        self.require(
            input.dtype == cache.dtype or (input.dtype in REALS and cache.dtype in FLOATS),
            f"the input is {input.dtype} and the cache {cache.dtype}; convert the input with a Reorder",
        )
        self.require(
            position.size == 1 and position.dtype in WIDE_INTEGERS,
            f"the position is {position.dtype} of shape {position.shape}; give one i32 or i64",
        )
        return replace(cache, format=Format.bfyx)

    def index_ranges(self, input: Layout, cache: Layout, position: Layout) -> Mapping[NodeId, Interval]:
        return {self.position: Interval(0, cache.shape[self.axis] - input.shape[self.axis] + 1)}

    def compute(self, input: Array, cache: Array, position: Array) -> Array:
        updated, places = cache.copy(), position.item() + np.arange(input.shape[self.axis])
        is_inside = (places >= 0) & (places < cache.shape[self.axis])
        updated.swapaxes(0, self.axis)[places[is_inside]] = input.swapaxes(0, self.axis)[is_inside]
        return updated

    def reference(
        self, values: Mapping[NodeId, Array], layouts: Mapping[NodeId, Layout]
    ) -> dict[NodeId, Array]:
        return dict.fromkeys((self.id, self.cache), super().reference(values, layouts)[self.id])
