"""How the next token is chosen."""

import math
import os
from dataclasses import dataclass
from numbers import Integral, Real

from cldnn.primitives.core.errors import Error

_INT32_RANGE = 2**31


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
    if not (isinstance(temperature, Real) and 0 <= float(temperature) < math.inf):
        raise Error(f"temperature takes a number from 0 up, not {temperature!r}; 0 takes the likeliest token")
    if not (isinstance(top_k, Integral) and int(top_k) >= 0):
        raise Error(f"top_k takes an integer from 0 up, not {top_k!r}; 0 keeps all tokens")
    if not (isinstance(top_p, Real) and 0 < float(top_p) <= 1):
        raise Error(f"top_p takes a number above 0 and at most 1, not {top_p!r}; 1 keeps all tokens")
    if not (seed is None or isinstance(seed, Integral)):
        raise Error(f"seed takes an integer or None, not {seed!r}")
    number = int.from_bytes(os.urandom(4)) if seed is None else int(seed)
    # The modulus is a prime, so that seeds which differ only in their high bits stay apart.
    folded = number if 0 <= number < _INT32_RANGE else number % (_INT32_RANGE - 1)
    return Sampling(float(temperature), min(int(top_k), _INT32_RANGE - 1), float(top_p), folded)
