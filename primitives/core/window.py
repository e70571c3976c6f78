"""The geometry of a window that slides over a tensor's spatial axes."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

import numpy as np

from cldnn.primitives.core.arguments import integer, integers, sequence
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import STEP_TERMS
from cldnn.primitives.core.sizes import maximum, minimum, same_shape

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]]


@dataclass(frozen=True)
class Slide:
    """A sliding window's geometry along one spatial axis of `length` cells."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def padded_length(self) -> int:
        return self.before + self.length + self.after

    @property
    def positions(self) -> int:
        room = self.padded_length - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        last = -(-room // self.stride)
        # A last window that would start in the padding is dropped.
        return last + maximum(0, minimum(1, self.before + self.length - last * self.stride))

    @property
    def overhang(self) -> int:
        """How far `ceil_mode` lets the last window reach past the padding."""
        return maximum(0, (self.positions - 1) * self.stride + self.span - self.padded_length)


def per_axis(value: object, name: str) -> PerAxis:
    return integer(value, name, 1) if isinstance(value, Integral | float) else integers(value, name, 1)


def height_and_width(value: object, name: str) -> Shape:
    sizes = per_axis(value, name)
    if not isinstance(sizes, int) and len(sizes) != 2:
        raise Error(f"{name} takes one int, or a height and a width; not {value!r}")
    return (sizes, sizes) if isinstance(sizes, int) else tuple(sizes)


def optional_sizes(value: object, name: str) -> Shape | None:
    return None if value is None else integers(value, name, 1)


def paddings(value: object, name: str) -> Padding:
    if isinstance(value, Integral | float):
        return integer(value, name, 0)
    pairs = tuple(
        integers((axis, axis) if isinstance(axis, Integral | float) else axis, name, 0)
        for axis in sequence(value, name)
    )
    if any(len(pair) != 2 for pair in pairs):
        raise Error(f"{name} takes an int or a (before, after) pair for each axis, not {value!r}")
    return pairs


def slides(
    lengths: Shape,
    size: PerAxis,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> tuple[Slide, ...]:
    for name, value in {"size": size, "stride": stride, "padding": padding, "dilation": dilation}.items():
        if not isinstance(value, int) and len(value) != len(lengths):
            raise Error(
                f"{name} has {len(value)} entries but the input has {len(lengths)} spatial axes; "
                "give one int, or one entry per axis"
            )

    def along(axis: int, value: PerAxis) -> int:
        return value if isinstance(value, int) else value[axis]

    def slide(axis: int) -> Slide:
        pad = padding if isinstance(padding, int) else padding[axis]
        before, after = (pad, pad) if isinstance(pad, int) else pad
        steps = along(axis, size), along(axis, stride), along(axis, dilation)
        made = Slide(lengths[axis], *steps, before, after, ceil_mode)
        if made.positions < 1 or made.size < 1:
            raise Error(
                f"the window spans {made.span} cells of axis {axis + 2}, which has {made.padded_length} "
                "with its padding; use a smaller window or more padding"
            )
        return made

    return tuple(map(slide, range(len(lengths))))


def terms_of_taps(images: Sequence[Shape], size: Shape, padding: Padding) -> int:
    """An upper bound on the work of `taps` or `spread` between these images, in values."""
    margin = 2 * int(np.max(padding))
    padded = (math.prod(image[:2]) * math.prod(length + margin for length in image[2:]) for image in images)
    positions = min(math.prod(image[2:]) for image in images)
    return sum(padded) + math.prod(size) * (STEP_TERMS + positions * max(math.prod(x[:2]) for x in images))


def taps(
    input: Array, window: Sequence[Slide], padding: float = 0, beyond: float = 0
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each offset in the window, with the input values that it reads at all the window's positions."""
    unpadded = [(0, 0), (0, 0)]
    padded = np.pad(input, unpadded + [(s.before, s.after) for s in window], constant_values=padding)
    padded = np.pad(padded, unpadded + [(0, s.overhang) for s in window], constant_values=beyond)
    for tap in np.ndindex(*(s.size for s in window)):
        yield tap, padded[_cells(tap, window)]


def spread(shape: Shape, window: Sequence[Slide], share: Callable[[tuple[int, ...]], Array]) -> Array:
    """The adjoint of `taps`: adds each tap's `share` to the cells that it meets."""
    padded = np.zeros((*shape[:2], *(s.padded_length + s.overhang for s in window)))
    for tap in np.ndindex(*(s.size for s in window)):
        padded[_cells(tap, window)] += share(tap)
    return padded[spatial(slice(s.before, s.before + s.length) for s in window)]


def source_window(
    output: Shape, lengths: Sequence[int] | None, window_over: Callable[[Shape], tuple[Slide, ...]]
) -> tuple[Slide, ...]:
    """The window that has `output` positions. `lengths` are the input's; by default, the least that fit."""
    if lengths is None:
        ample = window_over((sys.maxsize,) * len(output))
        least = ((n - 1) * s.stride + s.span - s.before - s.after for n, s in zip(output, ample, strict=True))
        lengths = [length if length > 0 else 1 for length in least]
    window = window_over(tuple(lengths))
    if not same_shape(positions := tuple(slide.positions for slide in window), output):
        raise Error(
            f"an image of {tuple(lengths)} gives {positions} positions, not {output}; "
            "use the size, stride and padding of the forward primitive"
        )
    return window


def spatial(indices: Iterable[int | slice]) -> tuple[int | slice, ...]:
    """Indexes the axes after the first two."""
    return slice(None), slice(None), *indices


def _cells(tap: tuple[int, ...], window: Sequence[Slide]) -> tuple[int | slice, ...]:
    starts = (k * slide.dilation for k, slide in zip(tap, window, strict=True))
    return spatial(
        slice(at, at + s.positions * s.stride, s.stride) for at, s in zip(starts, window, strict=True)
    )
