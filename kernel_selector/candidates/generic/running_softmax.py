"""What the candidates for fused attention share: the constants of `attention.h`, and the tokens visited."""

import math

from cldnn.kernel_selector.codegen.emitter import literal
from cldnn.kernel_selector.ir.problems import Attention
from cldnn.kernel_selector.transforms.masking import band_of
from cldnn.primitives.core.sizes import always_at_most, is_symbolic, typical

HEADER = "include/attention.h"
LARGEST_HEAD = 256


def takes_head_size(size: int) -> bool:
    return not is_symbolic(size) and always_at_most(size, LARGEST_HEAD)


def refusal(problem: Attention) -> str | None:
    *_, depth, column = problem.axes
    is_taken = takes_head_size(depth.size) and takes_head_size(column.size)
    return None if is_taken else f"it takes heads of a fixed size, up to {LARGEST_HEAD}"


def constants(problem: Attention) -> dict[str, object]:
    _, row, token, depth, column = problem.axes
    band = band_of(problem)
    ceiling = band.ceiling if band else -math.inf
    return {
        "QUERIES": row.size,
        "TOKENS": token.size,
        "DEPTH": depth.size,
        "COLUMNS": column.size,
        "HAS_BAND": int(band is not None),
        **({"LOWEST_DIAGONAL": band.lowest, "HIGHEST_DIAGONAL": band.highest} if band else {}),
        "MAY_REVISIT": int(ceiling > -math.inf),
        "MASKED_SCORE": literal(ceiling / 2),
        "ZEROES_NAN": int(problem.zeroes_nan),
        "ZEROES_MASKED": int(problem.zeroes_masked),
    }


def visited_tokens(problem: Attention, queries: int) -> float:
    """How many tokens a tile of so many queries visits, on average."""
    _, row, token, _, _ = problem.axes
    band = band_of(problem)
    return band.mean_tokens(row.size, token.size, queries) if band else typical(token.size)
