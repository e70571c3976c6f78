"""Rotary frequencies. They are rounded as in transformers, since a position multiplies their error."""

import math
from typing import Annotated, TypeAlias

import msgspec
import numpy as np

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error

Positive: TypeAlias = Annotated[float, msgspec.Meta(gt=0, le=1e30)]
Count: TypeAlias = Annotated[int, msgspec.Meta(gt=0, lt=2**31)]

_TYPES = "default", "linear", "llama3", "yarn"


class Rope(msgspec.Struct):
    """transformers' `rope_parameters`."""

    rope_theta: Annotated[float, msgspec.Meta(gt=1, le=1e30)]
    original_max_position_embeddings: Count
    rope_type: str = "default"
    factor: Positive | None = None
    low_freq_factor: Positive | None = None
    high_freq_factor: Positive | None = None
    attention_factor: Positive | None = None
    beta_fast: Positive | None = None
    beta_slow: Positive | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None
    truncate: bool = True


def frequencies_and_factor(rope: Rope, head_size: int) -> tuple[Array, float]:
    if rope.rope_type not in _TYPES:
        raise Error(f"the rotary scaling {rope.rope_type!r} is not supported; use one of {list(_TYPES)}")
    if head_size % 2 or not head_size:
        raise Error(f"its heads have {head_size} features, but rotary embeddings need pairs")
    exponents = np.arange(0, head_size, 2, dtype=np.float32) / head_size
    # NumPy's power in f32 differs from one CPU to another.
    periods = (float(np.float32(rope.rope_theta)) ** exponents.astype(np.float64)).astype(np.float32)
    if rope.rope_type == "default":
        return 1 / periods, 1.0
    if rope.factor is None:
        raise Error(f"the rotary scaling {rope.rope_type!r} has no factor; add it")
    if rope.rope_type == "linear":
        return 1 / periods / rope.factor, 1.0
    if rope.rope_type == "llama3":
        return _llama3(rope, 1 / periods, rope.factor), 1.0
    return _yarn(rope, periods, rope.factor), _yarn_factor(rope, rope.factor)


def _llama3(rope: Rope, plain: Array, factor: float) -> Array:
    low, high, length = rope.low_freq_factor, rope.high_freq_factor, rope.original_max_position_embeddings
    if low is None or high is None or low > high:
        raise Error("the rotary scaling 'llama3' needs a low_freq_factor, and a higher high_freq_factor")
    turns = length / (2 * math.pi / plain)
    kept = np.clip((turns - low) / (high - low), 0, 1) if low < high else (turns > low).astype(np.float32)
    return np.asarray((1 - kept) * plain / factor + kept * plain)


def _yarn(rope: Rope, periods: Array, factor: float) -> Array:
    def pair_that_makes(turns: float) -> float:
        period = rope.original_max_position_embeddings / (turns * 2 * math.pi)
        return len(periods) * math.log(period) / math.log(rope.rope_theta)

    low, high = pair_that_makes(rope.beta_fast or 32), pair_that_makes(rope.beta_slow or 1)
    if rope.truncate:
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, 2 * len(periods) - 1)
    kept = 1 - np.clip((np.arange(len(periods), dtype=np.float32) - low) / (high - low or 0.001), 0, 1)
    return np.asarray(1 / (factor * periods) * (1 - kept) + 1 / periods * kept)


def _yarn_factor(rope: Rope, factor: float) -> float:
    def magnitude(scale: float) -> float:
        return 1 + 0.1 * scale * math.log(max(factor, 1))

    if rope.attention_factor is not None:
        return rope.attention_factor
    if rope.mscale and rope.mscale_all_dim:
        return magnitude(rope.mscale) / magnitude(rope.mscale_all_dim)
    return magnitude(1)
