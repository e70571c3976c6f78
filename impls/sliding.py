"""A sliding window's axes and indices, for convolution and pooling alike."""

from collections.abc import Sequence

from cldnn.kernel_selector.indexing import Axes, Index, axes_over
from cldnn.primitives.window import Slide


def slide_over(window: Sequence[Slide]) -> tuple[Axes, Axes, tuple[Index, ...]]:
    """The window's positions, its taps, and the input cell that a tap meets at a position."""
    positions = axes_over(tuple(slide.positions for slide in window), "position")
    taps = axes_over(tuple(slide.size for slide in window), "tap")
    cells = tuple(
        position * slide.stride + tap * slide.dilation - slide.before
        for position, tap, slide in zip(positions, taps, window, strict=True)
    )
    return positions, taps, cells
