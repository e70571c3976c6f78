"""The internal sorting primitives that top-k, suppression and scatters expand into."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.primitive import NodeId, Primitive


@dataclass(frozen=True)
class Sorting(Primitive):
    """The base of the sorts. Their output is i32 positions."""

    input: NodeId

    takes_epilogue = False
    is_costly = True

    def output_format(self, input_format: Format) -> Format:
        return Format.bfyx

    def terms(self, layouts: Mapping[NodeId, Layout]) -> int:
        return layouts[self.input].size + layouts[self.id].size


@dataclass(frozen=True)
class Argsort(Sorting):
    """The positions of the `k` largest or smallest values along the last axis, best first.

    Of equal values the earlier comes first, and NaN counts as the largest.
    """

    k: int
    largest: bool
    threshold: float | None = None
    """With `largest`, reals up to this are left out, and -1 fills the end."""

    def infer(self, input: Layout) -> Layout:
        return Layout(DType.i32, Format.bfyx, (*input.shape[:-1], self.k))

    def compute(self, input: Array) -> Array:
        if self.largest:
            order = input.shape[-1] - 1 - np.argsort(input[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(input, kind="stable")
        if self.threshold is not None:
            order = np.where(np.take_along_axis(input, order, -1) <= np.float32(self.threshold), -1, order)
        return np.asarray(order[..., : self.k])


@dataclass(frozen=True)
class Segments(Sorting):
    """The positions of a vector of keys, grouped by key, as the rows of a CSR matrix are.

    Key `k`'s positions are `output[output[k] : output[k + 1]]`, in order. Keys run from 0 to `count`, and
    that last value is for positions that belong to no segment.
    """

    count: int

    def infer(self, input: Layout) -> Layout:
        return Layout(DType.i32, Format.bfyx, (self.count + 1 + input.size,))

    def compute(self, input: Array) -> Array:
        sizes = np.bincount(input, minlength=self.count + 1)
        starts = self.count + 1 + np.cumsum(sizes) - sizes
        return np.append(starts, np.argsort(input, kind="stable"))
