"""Gives a product with a symbolic number of rows several tiles, of which each run launches the best.

A GPU's best tile changes with the number of waves that the rows make, so one tile cannot serve a whole class
of sizes. The choice depends only on the rows, so equal inputs still give equal bits.
"""

from bisect import bisect_left
from functools import cache
from heapq import nsmallest
from itertools import pairwise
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
_CONTENDERS, _MOST_TILES = 3, 4
_LEAST_GAIN = 0.005
"""Of the average time. Each further tile is another kernel to build."""

Tiling: TypeAlias = tuple[Candidate[Any, Any], Any]


class Span(NamedTuple):
    """The least and the greatest size that an executable serves, as multiples of the typical one."""

    low: float
    high: float


@memoised
def with_alternatives(variant: Variant, span: Span, is_forced: bool) -> Variant:
    """A kernel that `is_forced` changes only its config."""
    problem, device = variant.problem, variant.device
    if not (isinstance(problem, Contraction) and variant.candidate.tile_family) or device.is_cpu:
        return variant
    batch, rows, columns, depth = problem.sizes
    if not isinstance(rows, Size) or is_symbolic(batch, columns, depth):
        return variant
    samples = _Samples(problem, rows, device)
    if not (points := sorted(filter(samples.rows, _spread(samples.typical, span)), key=samples.rows)):
        return variant
    rivals = [variant.candidate] if is_forced else _rivals(variant)
    contenders = dict.fromkeys(tiling for point in points for tiling in samples.fastest(rivals, point))
    seconds = {tiling: [samples.estimate(tiling, point) for point in points] for tiling in contenders}
    chosen = _covering(seconds)
    best = [min(chosen, key=lambda tiling: seconds[tiling][at]) for at in range(len(points))]
    alternatives = [Alternative(0, *best[0])]
    for (low, before), (high, tiling) in pairwise(zip(points, best, strict=True)):
        if tiling != before:
            alternatives.append(Alternative(samples.crossover(before, tiling, low, high), *tiling))
    return Variant(problem, *chosen[0], device, tuple(alternatives) * (len(chosen) > 1))


class _Samples:
    """The problem at fixed sizes: a value of the largest name in its rows, and typical ones of the others."""

    def __init__(self, problem: Contraction, rows: Size, device: DeviceDescription) -> None:
        values = environment.get().typical_values(names_within(problem))
        varied = max(sorted(rows.names), key=values.__getitem__)
        self.typical, self._device = values[varied], device
        self._at = cache(lambda value: with_sizes(problem, values | {varied: value}))
        self.estimate = cache(lambda tiling, value: tiling[0].estimate(self._at(value), tiling[1], device))

    def rows(self, value: int) -> int:
        return self._at(value).sizes[1]

    def fastest(self, candidates: list[Candidate[Any, Any]], value: int) -> list[Tiling]:
        tilings = ((x, config) for x in candidates for config in x.configs(self._at(value), self._device))
        return nsmallest(_CONTENDERS, tilings, key=lambda tiling: self.estimate(tiling, value))

    def crossover(self, before: Tiling, after: Tiling, low: int, high: int) -> int:
        """The rows from which `after` is the faster. That is often a step, where a further wave begins."""

        def wins(value: int) -> bool:
            return bool(self.estimate(after, value) < self.estimate(before, value))

        last_loss = self.rows(low + bisect_left(range(low + 1, high), True, key=wins))
        return min(max(last_loss, self.rows(low)) + 1, self.rows(high))


def _spread(value: int, span: Span) -> list[int]:
    values = np.geomspace(span.low / _MARGIN, span.high * _MARGIN, _SAMPLES) * value
    return sorted({value, *(max(1, round(x)) for x in values)})


def _rivals(variant: Variant) -> list[Candidate[Any, Any]]:
    problem, device = variant.problem, variant.device
    tiled, seconds = (
        [x for x in selector.accepting(problem, device) if x.tile_family],
        selector.rank((problem,), device).seconds,
    )
    limit = _RIVAL * variant.estimate
    families = {variant.candidate.tile_family, *(x.tile_family for x in tiled if seconds[x.name] <= limit)}
    return [candidate for candidate in tiled if candidate.tile_family in families]


def _covering(seconds: dict[Tiling, list[float]]) -> list[Tiling]:
    """The best tile on average, and those of its family that gain enough to be worth a build."""
    chosen = [min(seconds, key=lambda tiling: sum(seconds[tiling]))]
    kin = [tiling for tiling in seconds if tiling[0].tile_family == chosen[0][0].tile_family]
    so_far = seconds[chosen[0]]
    while len(chosen) < _MOST_TILES:
        tiling = min(kin, key=lambda tiling: sum(map(min, so_far, seconds[tiling])))
        improved = [*map(min, so_far, seconds[tiling])]
        if sum(so_far) - sum(improved) < _LEAST_GAIN * sum(so_far):
            break
        chosen, so_far = [*chosen, tiling], improved
    return chosen
