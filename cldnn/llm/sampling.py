"""How the next token is chosen."""

import os
from dataclasses import dataclass

from cldnn.primitives.core.arguments import integer, non_negative, real
from cldnn.primitives.core.errors import Error

_LARGEST_INT32 = 2**31 - 1


@dataclass(frozen=True)
class Sampling:
    temperature: float
    """0 takes the likeliest token."""
    top_k: int
    """0 keeps all tokens. It may be more than the vocabulary."""
    top_p: float
    seed: int
    """From 0 to 2**31 - 1."""


def checked_sampling(temperature: object, top_k: object, top_p: object, seed: object) -> Sampling:
    if not 0 < (share := real(top_p, "top_p")) <= 1:
        raise Error(f"top_p takes a number above 0 and at most 1, not {top_p!r}; 1 keeps all tokens")
    number = int.from_bytes(os.urandom(4)) if seed is None else integer(seed, "seed")
    return Sampling(
        temperature=non_negative(temperature, "temperature"),
        top_k=min(integer(top_k, "top_k", 0), _LARGEST_INT32),
        top_p=share,
        seed=number % _LARGEST_INT32,  # A prime, so seeds that differ only in their high bits stay apart.
    )
