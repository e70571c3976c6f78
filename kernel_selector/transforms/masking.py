"""Finds the band of tokens that a causal mask or a sliding window leaves, so that kernels skip the others.

Each comparison of a token's position with a query's is assumed to go one way, and then the other. If the
score is then far too low to have any weight, the tokens on that side are outside the band.
A comparison with an integer that is read at run time gives a band that moves, as over a decoder's cache.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cldnn.kernel_selector.ir.elements import Element
from cldnn.kernel_selector.ir.indexing import Index
from cldnn.kernel_selector.ir.problems import Attention, is_integer
from cldnn.kernel_selector.transforms.simplification import affine
from cldnn.primitives.core.dtypes import LARGEST_F16
from cldnn.primitives.core.sizes import maximum, minimum, typical
from cldnn.primitives.expr.evaluation import evaluate
from cldnn.primitives.expr.expression import Call, Expr, Number, SizeValue, number

_HIDDEN = -LARGEST_F16
"""The highest value that is taken for a mask. Models use their dtype's lowest, or minus infinity."""
_MODERATE = 2**10
"""A constant up to this cannot make up for a mask."""


class MovingBand(NamedTuple):
    """Where `token - query - position` is below `lowest` or above `highest`, the score is minus infinity."""

    position: Expr
    """An integer that the kernel reads, and that is the same for all queries and tokens."""
    lowest: int | None = None
    highest: int | None = None


class Band(NamedTuple):
    """Where `token - query` is below `lowest` or above `highest`, the mask gives `ceiling` or less."""

    lowest: int
    highest: int
    ceiling: float
    moving: MovingBand | None = None
    """It narrows the band further."""

    def mean_tokens(self, queries: int, tokens: int, tile: int) -> float:
        """How many tokens a run of `tile` queries sees between them, on average."""
        queries, tokens, lowest, highest = map(typical, (queries, tokens, self.lowest, self.highest))
        if moving := self.moving:
            position = max(0, tokens - queries) // 2  # The mean, as a cache fills.
            lowest = lowest if moving.lowest is None else max(lowest, position + typical(moving.lowest))
            highest = highest if moving.highest is None else min(highest, position + typical(moving.highest))
        firsts = np.arange(0, queries, tile)
        starts, ends = (np.clip(firsts + x, 0, tokens) for x in (lowest, highest + tile))
        return max(1.0, float(np.mean(ends - starts)))


def band_of(problem: Attention) -> Band | None:
    return _analysed(problem)[0]


def score_within_band(problem: Attention) -> Expr:
    """The score of the pairs that lie within the band, for which the tests that bound it are settled."""
    return _analysed(problem)[1]


@lru_cache(maxsize=64)
def _analysed(problem: Attention) -> tuple[Band | None, Expr]:
    _, row, token, _, _ = problem.axes
    lowest, highest, ceilings, within = -row.size, token.size, [], problem.score
    moving: MovingBand | None = None
    for test, (margin, position, factor) in dict(_comparisons(problem.score)).items():
        # The test holds where its margin is not negative, and fails where `-margin - 1` is not.
        for outcome, opposite, shift in ((0.0, margin, factor), (1.0, margin * -1 - 1, -factor)):
            sign = opposite.coefficient(token)
            if sign not in (1, -1) or (opposite - (token - row) * sign).terms:
                continue
            ceiling = _ceiling(_assuming(problem.score, test, outcome))
            diagonal = -sign * opposite.constant
            if position is None and ceiling <= _HIDDEN:
                lowest = maximum(lowest, diagonal) if sign == 1 else lowest
                highest = minimum(highest, diagonal) if sign == -1 else highest
            elif position is not None and shift == -sign and ceiling == -math.inf:
                moving = moving or MovingBand(position)
                if (
                    moving.position != position
                    or (moving.lowest if sign == 1 else moving.highest) is not None
                ):
                    continue
                moving = moving._replace(lowest=diagonal) if sign == 1 else moving._replace(highest=diagonal)
            else:
                continue
            ceilings.append(ceiling)
            within = _assuming(within, test, 1 - outcome)
    return Band(lowest, highest, max(ceilings), moving) if ceilings else None, within


class _Margin(NamedTuple):
    """`affine + factor * position`, which is not negative where a comparison holds."""

    affine: Index
    position: Expr | None
    factor: int


def _comparisons(expr: Expr) -> Iterator[tuple[Expr, _Margin]]:
    """Those of an affine index with another, or with an integer that is read at run time."""
    match expr:
        case Call("lt" | "le" | "gt" | "ge" as test, (x, y)):
            greater, lesser = (x, y) if test in ("gt", "ge") else (y, x)
            a, b, strictness = affine(greater), affine(lesser), int(test in ("lt", "gt"))
            if a and b:
                yield expr, _Margin(a - b - strictness, None, 0)
            elif a and _is_position(lesser):
                yield expr, _Margin(a - strictness, lesser, -1)
            elif b and _is_position(greater):
                yield expr, _Margin(b * -1 - strictness, greater, 1)
    for argument in expr.arguments if isinstance(expr, Call) else ():
        yield from _comparisons(argument)


def _is_position(expr: Expr) -> bool:
    return is_integer(expr) and all(
        isinstance(leaf, Number | SizeValue) or (isinstance(leaf, Element) and not leaf.axes)
        for leaf in expr.leaves()
    )


def _assuming(expr: Expr, test: Expr, outcome: float) -> Expr:
    """With that outcome in place of the test, and with what it decides worked out."""
    if expr == test or not isinstance(expr, Call):
        return number(outcome) if expr == test else expr
    arguments = tuple(_assuming(argument, test, outcome) for argument in expr.arguments)
    known = [x.value for x in arguments if isinstance(x, Number)]
    match expr.function, arguments:
        case "select", (Number() as condition, chosen, otherwise):
            return chosen if condition.value else otherwise
        case (("and" | "bit_and"), _) if 0 in known:
            return number(0.0)
        case "or", _ if any(known):
            return number(1.0)
        case "long", (Number() as x,) if math.isfinite(x.value):
            return number(int(x.value))
    changed = Call(expr.function, arguments)
    is_known = len(known) == len(arguments) and expr.function != "long"
    return number(evaluate(changed, {}, ()).item()) if is_known else changed


def _ceiling(expr: Expr) -> float:
    """The most that its constants add to it. Products and tensors are taken to be small beside a mask."""
    match expr:
        case Number():
            return math.inf if math.isnan(expr.value) else expr.value
        case Call("real", (x,)):
            return _ceiling(x)
        case Call("add", (x, y)):
            return _ceiling(x) + _ceiling(y)
        case Call("select", (_, x, y)) | Call("max", (x, y)):
            return max(_ceiling(x), _ceiling(y))
        case Call("mul", (x, Number() as factor) | (Number() as factor, x)) if factor.value > 0:
            return _ceiling(x) * factor.value
    is_moderate = all(abs(leaf.value) <= _MODERATE for leaf in expr.leaves() if isinstance(leaf, Number))
    return 0 if is_moderate else math.inf
