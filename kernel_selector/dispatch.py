"""Gives a product with a symbolic number of rows several tiles, of which each run launches the best.

A GPU's best tile changes with the number of waves that the rows make, so one tile cannot serve a whole class
of sizes. The choice depends only on the rows, so equal inputs still give equal bits.
"""

from bisect import bisect_left
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any, TypeAlias

from cldnn.kernel_selector import selector
from cldnn.kernel_selector.candidate import Candidate
from cldnn.kernel_selector.ir.problems import Contraction
from cldnn.kernel_selector.memo import memoised
from cldnn.kernel_selector.variant import Alternative, Variant
from cldnn.primitives.core.shape_env import names_within, with_sizes
from cldnn.primitives.core.sizes import Size, environment, is_symbolic

_STEPS_PER_DOUBLING, _DOUBLINGS = 6, 2
"""The rows that are tried reach from a quarter of the typical number to four times that."""
_MOST_TILES = 4
_LEAST_GAIN = 0.01
"""Of the average time. Each further tile is another kernel to build."""

Tiling: TypeAlias = tuple[Candidate[Any, Any], Any]


@memoised
def with_alternatives(variant: Variant) -> Variant:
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

    points = sorted(filter(rows_at, _around(values[varied])), key=rows_at)
    seconds = [_estimates(sample(value), variant) for value in points]
    # A tile's slowdown at each number of rows. One that is not offered there counts as twice as slow.
    slowdowns = {
        tiling: [own[tiling] / min(own.values()) if tiling in own else 2 for own in seconds]
        for tiling in {
            (variant.candidate, variant.config): None,
            **{x: None for own in seconds for x in own},
        }
    }
    chosen = _covering(slowdowns, (variant.candidate, variant.config))
    best = [min(chosen, key=lambda tiling: slowdowns[tiling][at]) for at in range(len(seconds))]

    def start_of(tiling: Tiling, before: Tiling, low: int, high: int) -> int:
        """The rows from which it is the better. The change is often a step, where a further wave begins."""

        def wins(value: int) -> bool:
            own, other = (x.estimate(sample(value), config, variant.device) for x, config in (tiling, before))
            return own < other

        last_loss = rows_at(low + bisect_left(range(low + 1, high), True, key=wins))
        return min(max(last_loss, rows_at(low)) + 1, rows_at(high))

    alternatives = [Alternative(0, *best[0])] if best else []
    for (low, before), (high, tiling) in pairwise(zip(points, best, strict=True)):
        if tiling != before:
            alternatives.append(Alternative(start_of(tiling, before, low, high), *tiling))
    return replace(variant, alternatives=tuple(alternatives)) if len(chosen) > 1 else variant


def _around(value: int) -> list[int]:
    reach = _STEPS_PER_DOUBLING * _DOUBLINGS
    steps = range(-reach, reach + 1)
    return sorted({max(1, round(value * 2 ** (step / _STEPS_PER_DOUBLING))) for step in steps})


def _estimates(sample: Contraction, variant: Variant) -> dict[Tiling, float]:
    device, family = variant.device, variant.candidate.tile_family
    kin = (
        candidate
        for candidate in selector.accepting(variant.problem, device)
        if candidate.tile_family == family
    )
    return {
        (candidate, config): candidate.estimate(sample, config, device)
        for candidate in kin
        for config in candidate.configs(sample, device)
    }


def _covering(slowdowns: dict[Tiling, list[float]], first: Tiling) -> list[Tiling]:
    """Adds the tile that gains the most, for as long as that is worth a build."""
    chosen, so_far = [first], slowdowns[first]
    while len(chosen) < _MOST_TILES:
        tiling = min(slowdowns, key=lambda tiling: sum(map(min, so_far, slowdowns[tiling])))
        improved = [*map(min, so_far, slowdowns[tiling])]
        if sum(so_far) - sum(improved) < _LEAST_GAIN * len(so_far):
            break
        chosen, so_far = [*chosen, tiling], improved
    return chosen
