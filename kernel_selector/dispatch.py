"""Gives a product with a symbolic number of rows several tiles, of which each run launches the best.

A GPU's best tile changes with the number of waves that the rows make, so one tile cannot serve a whole class
of sizes. The choice depends only on the rows, so equal inputs still give equal bits.
"""

from dataclasses import replace
from itertools import groupby
from typing import Any, TypeAlias

from cldnn.kernel_selector import selector
from cldnn.kernel_selector.candidate import Candidate
from cldnn.kernel_selector.ir.problems import Contraction
from cldnn.kernel_selector.memo import memoised
from cldnn.kernel_selector.variant import Alternative, Variant
from cldnn.primitives.core.shape_env import names_within, with_sizes
from cldnn.primitives.core.sizes import Size, environment, is_symbolic, substituted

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
    seconds = {count: _estimates(sample, variant) for count, sample in _samples(problem, rows).items()}
    # A tile's slowdown at each number of rows. One that is not offered there counts as twice as slow.
    slowdowns = {
        tiling: [own[tiling] / min(own.values()) if tiling in own else 2 for own in seconds.values()]
        for tiling in {
            (variant.candidate, variant.config): None,
            **{x: None for own in seconds.values() for x in own},
        }
    }
    chosen = _covering(slowdowns, (variant.candidate, variant.config))
    best = [min(chosen, key=lambda tiling: slowdowns[tiling][at]) for at in range(len(seconds))]
    # A tile starts just after the last sample of the one before, which more rows may cost another wave.
    alternatives, start = [], 0
    for tiling, own in groupby(zip(best, seconds, strict=True), key=lambda pair: pair[0]):
        alternatives.append(Alternative(start, *tiling))
        start = max(count for _, count in own) + 1
    return replace(variant, alternatives=tuple(alternatives)) if len(chosen) > 1 else variant


def _samples(problem: Contraction, rows: Size) -> dict[int, Contraction]:
    """The problem at fixed sizes, by its number of rows, in order."""
    values = environment.get().typical_values(names_within(problem))
    varied, reach = max(sorted(rows.names), key=values.__getitem__), _STEPS_PER_DOUBLING * _DOUBLINGS
    scales = (2 ** (step / _STEPS_PER_DOUBLING) for step in range(-reach, reach + 1))
    points = [values | {varied: max(1, round(values[varied] * scale))} for scale in scales]
    by_rows = {substituted(rows, point): point for point in points}
    return {count: with_sizes(problem, by_rows[count]) for count in sorted(by_rows) if count > 0}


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
