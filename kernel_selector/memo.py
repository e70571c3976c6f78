"""Memoisation that lasts for one compile, so that equal layers are ranked and generated once."""

from collections.abc import Callable
from functools import lru_cache
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")

_MOST_RESULTS = 4096

_erasers: list[Callable[[], None]] = []


def memoised(function: Callable[P, T]) -> Callable[P, T]:
    """Like `lru_cache`, but `forget` clears it."""
    remembering = lru_cache(_MOST_RESULTS)(function)
    _erasers.append(remembering.cache_clear)
    return cast(Callable[P, T], remembering)


def forget() -> None:
    """Clears every memoised result, to free its memory."""
    for erase in _erasers:
        erase()
