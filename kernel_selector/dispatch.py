"""Gives a product with a symbolic number of rows several tiles, of which each run launches the best.

A GPU's best tile changes with the number of waves that the rows make, so one tile cannot serve a whole class
of sizes. The choice depends only on the rows, so equal inputs still give equal bits.
"""

from bisect import bisect_left
from functools import cache
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cldnn.kernel_selector import selector
from cldnn.kernel_selector.candidate import Candidate
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.problems import Contraction
from cldnn.kernel_selector.memo import memoised
from cldnn.kernel_selector.variant import Alternative, Variant
from cldnn.primitives.core.shape_env import names_within, with_sizes
from cldnn.primitives.core.sizes import Size, environment, is_symbolic

_SAMPLES, _MARGIN = 24, 1.15
"""The numbers of rows that are tried, and how far they reach beyond the span."""
_RIVAL = 1.5
"""Another family of tiles is tried too if it is no more than so much slower at the typical size."""
_MOST_TILES = 4
_LEAST_GAIN = 0.01
"""Of the average time. Each further tile is another kernel to build."""

Tiling: TypeAlias = tuple[Candidate[Any, Any], Any]


class Span(NamedTuple):
    """The least and the greatest size that an executable serves, as multiples of the typical one."""

    low: float
    high: float


@memoised
def with_alternatives(variant: Variant, span: Span, is_forced: bool) -> Variant:
    """A kernel that `is_forced` stays within its family."""
    problem = variant.problem
    if not (isinstance(problem, Contraction) and variant.candidate.tile_family) or variant.device.is_cpu:
        return variant
    batch, rows, columns, depth = problem.sizes
    if not isinstance(rows, Size) or is_symbolic(batch, columns, depth):
        return variant
    values = environment.get().typical_values(names_within(problem))
    varied = max(sorted(rows.names), key=values.__getitem__)

    @cache
    def sample(value: int) -> Contraction:
        return with_sizes(problem, values | {varied: value})

    def rows_at(value: int) -> int:
        return sample(value).sizes[1]

    points = sorted(filter(rows_at, _spread(values[varied], span)), key=rows_at)
    if not points:
        return variant
    rivals = _rivals(variant, is_forced)
    seconds = [_estimates(sample(value), rivals, variant.device) for value in points]
    # A tile's slowdown at each number of rows. One that is not offered there counts as twice as slow.
    slowdowns = {
        tiling: [own[tiling] / min(own.values()) if tiling in own else 2 for own in seconds]
        for tiling in dict.fromkeys(((variant.candidate, variant.config), *chain(*seconds)))
    }
    chosen = _covering(slowdowns)
    best = [min(chosen, key=lambda tiling: slowdowns[tiling][at]) for at in range(len(seconds))]

    def start_of(tiling: Tiling, before: Tiling, low: int, high: int) -> int:
        """The rows from which it is the better. The change is often a step, where a further wave begins."""

        def wins(value: int) -> bool:
            own, other = (x.estimate(sample(value), config, variant.device) for x, config in (tiling, before))
            return own < other

        last_loss = rows_at(low + bisect_left(range(low + 1, high), True, key=wins))
        return min(max(last_loss, rows_at(low)) + 1, rows_at(high))

    alternatives = [Alternative(0, *best[0])]
    for (low, before), (high, tiling) in pairwise(zip(points, best, strict=True)):
        if tiling != before:
            alternatives.append(Alternative(start_of(tiling, before, low, high), *tiling))
    return Variant(problem, *chosen[0], variant.device, tuple(alternatives) * (len(chosen) > 1))


def _spread(value: int, span: Span) -> list[int]:
    values = np.geomspace(span.low / _MARGIN, span.high * _MARGIN, _SAMPLES) * value
    return sorted({value, *(max(1, round(x)) for x in values)})


def _rivals(variant: Variant, is_forced: bool) -> list[Candidate[Any, Any]]:
    problem, device = variant.problem, variant.device
    tiled, seconds = (
        [x for x in selector.accepting(problem, device) if x.tile_family],
        selector.rank((problem,), device).seconds,
    )
    limit = 0 if is_forced else _RIVAL * variant.estimate
    families = {variant.candidate.tile_family, *(x.tile_family for x in tiled if seconds[x.name] <= limit)}
    return [candidate for candidate in tiled if candidate.tile_family in families]


def _estimates(
    sample: Contraction, candidates: list[Candidate[Any, Any]], device: DeviceDescription
) -> dict[Tiling, float]:
    return {
        (candidate, config): candidate.estimate(sample, config, device)
        for candidate in candidates
        for config in candidate.configs(sample, device)
    }


def _covering(slowdowns: dict[Tiling, list[float]]) -> list[Tiling]:
    """The best tile on average, and those of its family that gain enough to be worth a build."""
    chosen = [min(slowdowns, key=lambda tiling: sum(slowdowns[tiling]))]
    kin = [tiling for tiling in slowdowns if tiling[0].tile_family == chosen[0][0].tile_family]
    so_far = slowdowns[chosen[0]]
    while len(chosen) < _MOST_TILES:
        tiling = min(kin, key=lambda tiling: sum(map(min, so_far, slowdowns[tiling])))
        improved = [*map(min, so_far, slowdowns[tiling])]
        if sum(so_far) - sum(improved) < _LEAST_GAIN * len(so_far):
            break
        chosen, so_far = [*chosen, tiling], improved
    return chosen
