"""Pooling and its gradients."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import auto
from functools import reduce
from typing import Any

import numpy as np

from cldnn.primitives.core.arguments import flag
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.enums import Choice
from cldnn.primitives.core.layout import Layout, Shape
from cldnn.primitives.core.primitive import Gradients, NodeId, Primitive
from cldnn.primitives.core.sizes import same_shape
from cldnn.primitives.core.window import (
    Padding,
    PerAxis,
    Slide,
    optional_sizes,
    paddings,
    per_axis,
    slides,
    source_window,
    spread,
    taps,
    terms_of_taps,
)


class PoolingMode(Choice):
    max = auto()
    average = auto()
    average_no_padding = auto()


@dataclass(frozen=True)
class Dilated(Primitive):
    """Adds the keyword argument `dilation`."""

    _: KW_ONLY
    dilation: PerAxis = 1


class Pooled(Dilated):
    """The geometry that pooling shares with its adjoints."""

    size: PerAxis | None
    stride: PerAxis | None
    padding: Padding
    ceil_mode: bool

    def normalise(self) -> None:
        self._coerce("dilation", per_axis)
        self._coerce("padding", paddings)
        self._coerce("ceil_mode", flag)
        for name in ("size", "stride"):
            if getattr(self, name) is not None:
                self._coerce(name, per_axis)
        self.require(
            self.size is not None or not np.any(self.padding),
            "global pooling takes no padding; give a size, or leave the padding out",
        )

    @property
    def geometry(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("size", "stride", "padding", "ceil_mode", "dilation")}

    def window(self, image: Shape) -> tuple[Slide, ...]:
        self.require(
            3 <= len(image) <= 5,
            f"the image has shape {image}; give (batch, features, *space) with 1 to 3 spatial axes",
        )
        size = image[2:] if self.size is None else self.size
        window = slides(image[2:], size, self.stride or size, self.padding, self.dilation, self.ceil_mode)
        self.require(
            all(pad < slide.span for slide in window for pad in (slide.before, slide.after)),
            "a window could hold nothing but padding; make the padding smaller than the size",
        )
        return window

    def terms(self, layouts: Mapping[NodeId, Layout]) -> int:
        images = [layouts[id].shape for id in (self.id, self.dependencies[0])]
        size = self.size or max(images)[2:]
        sizes = (size,) * (len(images[0]) - 2) if isinstance(size, int) else tuple(size)
        return terms_of_taps(images, sizes, self.padding)

    def pooled(self, image: Layout) -> Layout:
        return replace(image, shape=(*image.shape[:2], *(s.positions for s in self.window(image.shape))))


@dataclass(frozen=True)
class Pooling(Pooled):
    """The maximum or mean of each window. The stride defaults to the size; with no size it is global."""

    input: NodeId
    mode: PoolingMode | str
    size: PerAxis | None = None
    stride: PerAxis | None = None
    padding: Padding = 0
    ceil_mode: bool = False

    def normalise(self) -> None:
        super().normalise()
        self._choose("mode", PoolingMode)

    def infer(self, input: Layout) -> Layout:
        return self.pooled(input)

    def compute(self, input: Array) -> Array:
        window = self.window(input.shape)
        input = input.astype(np.float64, copy=False)
        if self.mode == PoolingMode.max:
            return reduce(np.maximum, (cells for _, cells in taps(input, window, -np.inf, -np.inf)))
        return np.asarray(sum(cells for _, cells in taps(input, window)) / _divisors(window, self.mode))

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        size = g[self.input].shape[2:]
        if self.mode == PoolingMode.max:
            argmax = g.add(PoolingArgmax, self.input, **self.geometry)
            yield self.input, g.add(MaxUnpooling, grad, argmax, **self.geometry, output_size=size)
        else:
            yield self.input, g.add(AverageUnpooling, grad, **self.geometry, output_size=size, mode=self.mode)


@dataclass(frozen=True)
class PoolingArgmax(Pooled):
    """Where max pooling finds each value, as an i32 index into the logically flattened input.

    Of equal values, the first counts.
    """

    input: NodeId
    size: PerAxis | None = None
    stride: PerAxis | None = None
    padding: Padding = 0
    ceil_mode: bool = False

    takes_epilogue = False

    def infer(self, input: Layout) -> Layout:
        return replace(self.pooled(input), dtype=DType.i32)

    def compute(self, input: Array) -> Array:
        window = self.window(input.shape)
        values = np.stack([cells for _, cells in taps(input, window, -np.inf, -np.inf)])
        indices = np.stack([cells for _, cells in taps(_flat_indices(input.shape), window, -1, -1)])
        wins = ((values == values.max(0)) | np.isnan(values)) & (indices >= 0)
        return np.take_along_axis(indices, wins.argmax(0)[None], 0).squeeze(0)


class Unpooling(Pooled):
    """The base of pooling's gradients."""

    output_size: Sequence[int] | None

    def normalise(self) -> None:
        super().normalise()
        self._coerce("output_size", optional_sizes)
        self.require(
            self.size is not None or self.output_size is not None,
            "the image's size is unknown; give size or, to undo global pooling, output_size",
        )

    def source(self, pooled: Shape) -> tuple[Shape, tuple[Slide, ...]]:
        """The shape of the image that was pooled, and the window over it."""
        window = source_window(pooled[2:], self.output_size, lambda size: self.window((*pooled[:2], *size)))
        return (*pooled[:2], *(slide.length for slide in window)), window


@dataclass(frozen=True)
class MaxUnpooling(Unpooling):
    """Adds each value to the cell of its window that `argmax` names. The other cells are zero."""

    input: NodeId
    argmax: NodeId
    size: PerAxis | None = None
    stride: PerAxis | None = None
    padding: Padding = 0
    ceil_mode: bool = False
    output_size: Sequence[int] | None = None

    input_fields = ("input", "argmax")

    def infer(self, input: Layout, argmax: Layout) -> Layout:
        self.require(
            argmax.dtype == DType.i32 and same_shape(argmax.shape, input.shape),
            f"argmax {self.argmax!r} is {argmax}; give PoolingArgmax's i32 indices, of shape {input.shape}",
        )
        return replace(input, shape=self.source(input.shape)[0])

    def compute(self, input: Array, argmax: Array) -> Array:
        shape, window = self.source(input.shape)
        indices = dict(taps(_flat_indices(shape), window))
        return spread(shape, window, lambda tap: np.where(indices[tap] == argmax, input, 0))


@dataclass(frozen=True)
class AverageUnpooling(Unpooling):
    """Shares each value equally among the cells that average pooling would have counted."""

    input: NodeId
    size: PerAxis | None = None
    stride: PerAxis | None = None
    padding: Padding = 0
    ceil_mode: bool = False
    output_size: Sequence[int] | None = None
    mode: PoolingMode | str = PoolingMode.average

    def normalise(self) -> None:
        super().normalise()
        self._choose("mode", PoolingMode)
        self.require(self.mode != PoolingMode.max, "max is no average; use MaxUnpooling")

    def infer(self, input: Layout) -> Layout:
        return replace(input, shape=self.source(input.shape)[0])

    def compute(self, input: Array) -> Array:
        shape, window = self.source(input.shape)
        share = input / _divisors(window, self.mode)
        return spread(shape, window, lambda tap: share)


def _divisors(window: Sequence[Slide], mode: str) -> Array:
    image = np.ones((1, 1, *(slide.length for slide in window)))
    return np.asarray(sum(cells for _, cells in taps(image, window, padding=mode == PoolingMode.average)))


def _flat_indices(shape: Shape) -> Array:
    return np.arange(np.prod(shape)).reshape(shape)
