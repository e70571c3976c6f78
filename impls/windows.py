"""Lowers pooling and its gradients to `Window` problems."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.impls.sliding import Phase, phases, slide_over
from cldnn.kernel_selector.ir.elements import Position
from cldnn.kernel_selector.ir.indexing import Axes, IndexLike, axes_over, extent, flat_index, index_of
from cldnn.kernel_selector.ir.problems import Fold, Folded, Map, Problem, Reduction, Window
from cldnn.primitives import AverageUnpooling, MaxUnpooling, Pooling, PoolingArgmax, PoolingMode
from cldnn.primitives.core.dtypes import REALS
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import always_at_most
from cldnn.primitives.core.window import Slide
from cldnn.primitives.expr.expression import Expr, call, number, select, to_integer

_EXACT_IN_F32 = 2**24


@implements(Pooling, dtypes=REALS)
def pooling(primitive: Pooling, site: Site) -> Iterator[Problem]:
    input = site[primitive.input]
    window = primitive.window(input.shape)
    positions, taps, cells = slide_over(window)
    axes = (*axes_over(input.shape[:2]), *positions)
    value = input[*axes[:2], *cells]
    if primitive.mode == PoolingMode.max:
        fold, stores = Fold("max", replace(value, fill=-math.inf)), site.stores(axes)
    else:
        fold, stores = (
            Fold("add", value),
            site.stores(axes, Folded() / _divisor(window, positions, primitive.mode)),
        )
    yield (Reduction if extent(positions) == 1 else Window)(axes, stores, taps, (fold,))


@implements(PoolingArgmax, dtypes=REALS)
def pooling_argmax(primitive: PoolingArgmax, site: Site) -> Iterator[Problem]:
    input = site[primitive.input]
    window = primitive.window(input.shape)
    positions, taps, cells = slide_over(window)
    axes = (*axes_over(input.shape[:2]), *positions)
    value = input[*axes[:2], *cells]

    steps = (tap * slide.dilation for tap, slide in zip(taps, window, strict=True))
    offset = flat_index((0, 0, *steps), input.shape)
    if offset.highest >= _EXACT_IN_F32:
        raise Error(f"a window spans over {_EXACT_IN_F32:,} indices; pool in two steps")
    lowest = replace(value, fill=-math.inf)
    # Padding reads as 0 in the first test and as -inf in the second, so it never passes both.
    wins = call(
        "or",
        call("ne", value, value),
        call("and", call("eq", value, Folded(0)), call("eq", lowest, Folded(0))),
    )
    folds = Fold("max", lowest), Fold("max", select(wins, Position(offset * -1), -math.inf))
    index = Position(flat_index(value.indices, input.shape) - offset) - to_integer(Folded(1))
    yield (Reduction if extent(positions) == 1 else Window)(axes, site.stores(axes, index), taps, folds)


@implements(MaxUnpooling)
def max_unpooling(primitive: MaxUnpooling, site: Site) -> Iterator[Problem]:
    input, argmax = site[primitive.input], site[primitive.argmax]
    shape, window = primitive.source(input.shape)

    def share(image: Axes, phase: Phase) -> Expr:
        here = Position(flat_index((*image, *phase.cells), shape))
        return select(call("eq", argmax[*image, *phase.positions], here), input[*image, *phase.positions], 0)

    return _unpooling(site, window, share)


@implements(AverageUnpooling)
def average_unpooling(primitive: AverageUnpooling, site: Site) -> Iterator[Problem]:
    input = site[primitive.input]
    _, window = primitive.source(input.shape)

    def share(image: Axes, phase: Phase) -> Expr:
        # A window outside the pooled image reads as zero, and may count no cells.
        return input[*image, *phase.positions] / call(
            "max", _divisor(window, phase.positions, primitive.mode), 1
        )

    return _unpooling(site, window, share)


def _unpooling(
    site: Site, window: Sequence[Slide], share: Callable[[Axes, Phase], Expr]
) -> Iterator[Problem]:
    image = axes_over(site.output.shape[:2])
    for phase in phases(window):
        kept = (*image, *phase.kept)
        position: tuple[IndexLike, ...] = (*image, *phase.cells)
        if extent(phase.folded) == 0:
            yield Map(kept, site.stores(position, number(0)))
        else:
            yield Window(kept, site.stores(position), phase.folded, (Fold("add", share(image, phase)),))


def _divisor(window: Sequence[Slide], positions: Sequence[IndexLike], mode: str) -> Expr:
    """The number of cells that an average divides by: the window, less any part that the mode excludes."""
    count = number(1)
    for slide, position in zip(window, positions, strict=True):
        start = index_of(position) * slide.stride
        low, high = (
            (0, slide.padded_length)
            if mode == PoolingMode.average
            else (slide.before, slide.before + slide.length)
        )
        cells = number(slide.size)
        for excess in (index_of(low) - start, start + slide.span - high):
            if not always_at_most(excess.highest, 0):
                beyond = call("relu", Position(excess))
                cells -= beyond if slide.dilation == 1 else -(-beyond // slide.dilation)
        count *= cells
    return count
