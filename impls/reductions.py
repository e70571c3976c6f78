"""Softmax and pooling, stated as reductions and windows."""

import math
from collections.abc import Iterator
from dataclasses import replace

from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.impls.sliding import slide_over
from cldnn.kernel_selector.indexing import Inside, axes_over, bounds_of, extent
from cldnn.kernel_selector.problems import Fold, Folded, Problem, Reduction, Window
from cldnn.primitives import Pooling, PoolingMode, Softmax
from cldnn.primitives.expression import Expr, call


@implements(Softmax)
def softmax(primitive: Softmax, site: Site) -> Iterator[Reduction]:
    axes = axes_over(site.output.shape)
    along, value = axes[primitive.axis], site[primitive.input][axes]
    shifted = call("exp", value - Folded(0))
    yield Reduction(
        kept=tuple(axis for axis in axes if axis != along),
        stores=site.stores(axes, shifted / Folded(1)),
        folded=(along,),
        folds=(Fold("max", value), Fold("add", shifted)),
    )


@implements(Pooling)
def pooling(primitive: Pooling, site: Site) -> Iterator[Problem]:
    input = site[primitive.input]
    window = primitive.window(input.shape)
    positions, taps, cells = slide_over(window)
    axes = (*axes_over(input.shape[:2]), *positions)
    value = input[*axes[:2], *cells]

    result: Expr = Folded()
    if primitive.mode == PoolingMode.max:
        folds = [Fold("max", replace(value, fill=-math.inf))]
    else:
        counted = value.bounds
        if primitive.mode == PoolingMode.average:
            in_padded = (cell + slide.before for cell, slide in zip(cells, window, strict=True))
            counted = bounds_of(in_padded, tuple(slide.padded_length for slide in window))
        folds = [Fold("add", value), Fold("add", Inside(counted))] if counted else [Fold("add", value)]
        result /= Folded(1) if counted else extent(taps)

    kind = Reduction if extent(positions) == 1 else Window
    yield kind(axes, site.stores(axes, result), taps, tuple(folds))
