"""The internal primitive that a chain of reshapes, permutes and slices is merged into."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId, Primitive


class Digit(NamedTuple):
    """A factor of an output axis. Each of its steps moves by `step` along the input's `axis`."""

    size: int
    axis: int
    step: int


@dataclass(frozen=True)
class StridedCopy(Primitive):
    """A copy through a strided view of the input. Each output axis is a product of digits."""

    input: NodeId
    digits: tuple[tuple[Digit, ...], ...]
    """For each output axis, the slowest first."""
    start: tuple[int, ...]
    """The input position of the first value."""

    only_moves = True

    def infer(self, input: Layout) -> Layout:
        return replace(input, shape=tuple(math.prod(digit.size for digit in axis) for axis in self.digits))

    def compute(self, input: Array) -> Array:
        digits = [digit for axis in self.digits for digit in axis]
        indices: list[Array] = [np.asarray(first) for first in self.start]
        for digit, counts in zip(digits, np.ix_(*(range(digit.size) for digit in digits)), strict=True):
            indices[digit.axis] = indices[digit.axis] + counts * digit.step
        return np.reshape(input[tuple(indices)], [math.prod(d.size for d in axis) for axis in self.digits])
