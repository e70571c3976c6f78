from dataclasses import dataclass, replace
from enum import auto
from functools import reduce

import numpy as np

from cldnn.primitives.arguments import flag
from cldnn.primitives.choice import Choice
from cldnn.primitives.dtypes import Array
from cldnn.primitives.layout import Layout, Shape
from cldnn.primitives.primitive import NodeId, Primitive
from cldnn.primitives.window import Padding, PerAxis, Slide, paddings, per_axis, slides, taps


class PoolingMode(Choice):
    max = auto()
    average = auto()
    average_no_padding = auto()


@dataclass(frozen=True)
class Pooling(Primitive):
    """The maximum or mean of each window. The stride defaults to the size; with no size it is global."""

    input: NodeId
    mode: PoolingMode | str
    size: PerAxis | None = None
    stride: PerAxis | None = None
    padding: Padding = 0
    ceil_mode: bool = False

    def normalise(self) -> None:
        self._coerce("mode", lambda mode, _: PoolingMode(mode))
        self._coerce("padding", paddings)
        self._coerce("ceil_mode", flag)
        for name in ("size", "stride"):
            if getattr(self, name) is not None:
                self._coerce(name, per_axis)
        self.require(
            self.size is not None or not np.any(self.padding),
            "global pooling takes no padding; give a size, or leave the padding out",
        )

    def window(self, input: Shape) -> tuple[Slide, ...]:
        size = input[2:] if self.size is None else self.size
        stride = size if self.stride is None else self.stride
        return slides(input[2:], size, stride, self.padding, ceil_mode=self.ceil_mode)

    def infer(self, input: Layout) -> Layout:
        self.require(
            3 <= input.rank <= 5,
            f"the input has shape {input.shape}; give (batch, features, *space) with 1 to 3 spatial axes",
        )
        window = self.window(input.shape)
        self.require(
            all(max(slide.before, slide.after) < slide.size for slide in window),
            "a window could hold nothing but padding; make the padding smaller than the size",
        )
        return replace(input, shape=(*input.shape[:2], *(slide.positions for slide in window)))

    def compute(self, input: Array) -> Array:
        window = self.window(input.shape)
        input = input.astype(np.float64, copy=False)
        if self.mode == PoolingMode.max:
            return reduce(np.maximum, (cells for _, cells in taps(input, window, -np.inf, -np.inf)))
        counted = taps(np.ones_like(input[:1, :1]), window, padding=self.mode == PoolingMode.average)
        return np.asarray(sum(cells for _, cells in taps(input, window)) / sum(cells for _, cells in counted))
