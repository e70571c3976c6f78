"""The loop axes and indices of a sliding window, for convolution, pooling and their gradients."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, pairwise, product
from typing import NamedTuple

from cldnn.kernel_selector.ir.indexing import Axes, Axis, Index, axes_over, ceil_div
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import is_symbolic
from cldnn.primitives.core.window import Slide

_MOST_PHASES = 1024
"""Each is a kernel."""


def slide_over(window: Sequence[Slide]) -> tuple[Axes, Axes, tuple[Index, ...]]:
    """The window's positions, its taps, and the input cell that a tap meets at a position."""
    positions = axes_over(tuple(slide.positions for slide in window), "position")
    taps = axes_over(tuple(slide.size for slide in window), "tap")
    cells = tuple(
        position * slide.stride + tap * slide.dilation - slide.before
        for position, tap, slide in zip(positions, taps, window, strict=True)
    )
    return positions, taps, cells


class Phase(NamedTuple):
    """One phase of a transposed strided window: the input cells that the same set of taps reaches."""

    kept: Axes
    folded: Axes
    """Their extent is 0 if no window holds these cells."""
    cells: tuple[Index, ...]
    positions: tuple[Index, ...]
    taps: tuple[Index, ...]


def phases(window: Sequence[Slide]) -> list[Phase]:
    """Splits the input into phases by remainder modulo the stride, so that no term is always zero.

    Each cell is in exactly one phase, so nothing is scattered. Phases that no window covers come last.
    """
    if math.prod(min(slide.size, slide.stride) for slide in window if slide.dilation > 1) > _MOST_PHASES:
        raise Error(f"its dilated window and its stride both have over {_MOST_PHASES:,} cells; reduce one")
    per_axis = (list(_phases_along(slide, f"{axis}")) for axis, slide in enumerate(window))
    joined = (Phase(*(sum(field, ()) for field in zip(*parts, strict=True))) for parts in product(*per_axis))
    return sorted(joined, key=lambda phase: any(axis.size == 0 for axis in phase.folded))


def _phases_along(slide: Slide, name: str) -> Iterator[Phase]:
    """A cell lies at `block * stride + remainder` of the padded input.

    Where symbolic sizes hide the remainder of either end, the blocks overshoot it, and stores check bounds.
    """
    if is_symbolic(slide.size) and slide.span == slide.size == slide.length == slide.padded_length:
        cell = Axis(f"within{name}", slide.length)
        yield Phase((cell,), (), (cell.as_index(),), (Index(),), (cell.as_index(),))
        return
    slide = replace(slide, size=int(slide.size), stride=int(slide.stride))
    stride, common = slide.stride, math.gcd(slide.stride, slide.dilation)
    period = stride // common
    start, stop = slide.before, slide.before + slide.length
    # Rounded outwards to whole blocks.
    start, stop = (
        start // stride * stride if is_symbolic(start % stride) else start,
        ceil_div(stop, stride) * stride if is_symbolic(stop % stride) else stop,
    )

    def pattern(remainder: int) -> tuple[int, ...]:
        """Neighbouring remainders with one pattern become one more axis, not several phases."""
        first_block = -((remainder - start) // stride)
        blocks = (stop - 1 - remainder) // stride - first_block + 1
        tap = remainder // common * pow(slide.dilation // common, -1, period) % period
        if remainder % common or tap >= slide.size:
            return first_block, blocks, 0, 0, 0
        taps = len(range(tap, slide.size, period))
        return first_block, blocks, taps, tap - remainder, tap * slide.dilation // stride

    for (first_block, blocks, taps, tap_offset, lag), run in groupby(
        pairwise(_edges(slide, start, stop)), key=lambda edges: pattern(edges[0])
    ):
        if not blocks:
            continue
        first, *_, end = chain.from_iterable(run)
        block, within = Axis(f"block{name}", blocks), Axis(f"within{name}", end - first)
        step, remainder = Axis(f"tap{name}", taps), within + first
        yield Phase(
            kept=(block, within),
            folded=(step,),
            cells=((block + first_block) * stride + remainder - slide.before,),
            positions=(block + (first_block - lag) - step * (period * slide.dilation // stride),),
            taps=(remainder + tap_offset + step * period,),
        )


def _edges(slide: Slide, start: int, stop: int) -> list[int]:
    """The remainders at which the pattern can change, and the stride."""
    cells = [0, start, stop, slide.size]
    if slide.dilation > 1:
        cells += (
            tap * slide.dilation + end for tap in range(min(slide.size, slide.stride)) for end in (0, 1)
        )
    return [*sorted({cell % slide.stride for cell in cells}), slide.stride]
