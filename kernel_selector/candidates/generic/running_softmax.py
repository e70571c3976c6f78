"""What the candidates for fused attention share: what `attention.h` expects, and the tokens visited."""

import math
from collections.abc import Mapping

from cldnn.kernel_selector.codegen.dialect import Dialect
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.ir.indexing import Axes, extent
from cldnn.kernel_selector.ir.problems import Attention
from cldnn.kernel_selector.transforms.masking import MovingBand, band_of
from cldnn.primitives.core.sizes import always_at_most, is_symbolic, typical

HEADER = "include/attention.h"
LARGEST_HEAD = 256


class AttentionSource(KernelSource):
    """It defines `position(...)` if the band moves. The variable "d" runs along a key."""

    def __init__(
        self, problem: Attention, variables: Mapping[str, Axes], width: int, dialect: Dialect | None = None
    ) -> None:
        super().__init__(problem, variables, width, dialect)
        if moving := moving_band(problem):
            emitter = self._emitter("d")
            value = emitter.text(moving.position, as_integer=True)
            self._define("ivec position", (), "", [*emitter.lines, f"return {value};"])

    def define_step_loads(self) -> None:
        """Over `step_variables`."""
        assert isinstance(self._problem, Attention)
        self.define_load("load_query", self._problem.query, "g h i d", along="d")
        self.define_load("load_key", self._problem.key, "g j d", along="d")
        self.define_load("load_value", self._problem.value, "g j c", along="c")


def sharing_heads(problem: Attention) -> Axes:
    """The batch axes along which the keys and the values stay the same."""
    own = problem.key.axes | problem.value.axes
    return tuple(axis for axis in problem.axes[0] if axis not in own and not is_symbolic(axis.size))


def step_variables(problem: Attention) -> dict[str, Axes]:
    """Of the kernels for few queries, which take several of the `sharing_heads` together."""
    batch, row, token, depth, column = problem.axes
    sharing = sharing_heads(problem)
    others = tuple(axis for axis in batch if axis not in sharing)
    return {"g": others, "h": sharing, "i": (row,), "j": (token,), "d": (depth,), "c": (column,)}


def step_constants(problem: Attention, heads: int) -> dict[str, object]:
    return constants(problem) | {"HEADS": heads, "SHARING_HEADS": extent(sharing_heads(problem))}


def moving_band(problem: Attention) -> MovingBand | None:
    band = band_of(problem)
    return band.moving if band else None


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
    moving = moving_band(problem)
    edges = {"LOWEST_FROM_POSITION": moving.lowest, "HIGHEST_FROM_POSITION": moving.highest} if moving else {}
    return {
        "QUERIES": row.size,
        "TOKENS": token.size,
        "DEPTH": depth.size,
        "COLUMNS": column.size,
        "HAS_BAND": int(band is not None),
        **({"LOWEST_DIAGONAL": band.lowest, "HIGHEST_DIAGONAL": band.highest} if band else {}),
        **{name: edge for name, edge in edges.items() if edge is not None},
        "MAY_REVISIT": int(ceiling > -math.inf),
        "MASKED_SCORE": ceiling / 2,
        "ZEROES_NAN": int(problem.zeroes_nan),
        "ZEROES_MASKED": int(problem.zeroes_masked),
    }


def moved_bytes(problem: Attention) -> float:
    """Of all its tensors. A cache counts only as far as it is in use."""
    _, row, token, _, _ = problem.axes
    used = visited_tokens(problem, typical(row.size)) / typical(token.size) if moving_band(problem) else 1
    cached = problem.key.tensor, problem.value.tensor
    return sum(typical(tensor.nbytes) * (used if tensor in cached else 1) for tensor in problem.tensors)


def visited_tokens(problem: Attention, queries: int) -> float:
    """How many tokens a tile of so many queries visits, on average."""
    _, row, token, _, _ = problem.axes
    band = band_of(problem)
    return band.mean_tokens(row.size, token.size, queries) if band else typical(token.size)
