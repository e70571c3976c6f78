"""Checks and normalises the numbers that configure layouts and primitives."""

from collections.abc import Iterable
from numbers import Integral, Real

import numpy as np

from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import Size, always_at_most, named


def integer(value: object, name: str, least: int | None = None) -> int:
    if type(value) is int and (least is None or value >= least):
        return value  # Every size of every layout comes this way, and an abstract class is slow to test for.
    if not isinstance(value, Integral | Size) or isinstance(value, bool):
        raise Error(f"{name} takes whole numbers, not {value!r}")
    number = value if isinstance(value, Size) else int(value)
    if least is not None and not always_at_most(least, number) and number < least:
        raise Error(f"{name} takes numbers of {least} or more, not {value}")
    return number


def count(value: object, name: str) -> int:
    """A number of 1 or more, or a symbolic size, which may turn out to be 0."""
    return integer(value, name, 0 if isinstance(value, Size) else 1)


def counts(values: object, name: str) -> tuple[int, ...]:
    return tuple(count(value, name) for value in sequence(values, name))


def sizes(values: object, name: str, least: int = 1) -> tuple[int, ...]:
    """A shape, in which a string is a named size. Those may turn out to be 0."""

    def size(value: object) -> int:
        if isinstance(value, str) and value:
            return named(value)
        return integer(value, name, min(least, 0) if isinstance(value, Size) else least)

    return tuple(map(size, sequence(values, name)))


def real(value: object, name: str) -> float:
    try:
        if not isinstance(value, Real) or np.isnan(float(value)):
            raise Error(f"{name} takes a number, not {value!r}")
    except OverflowError:
        raise Error(f"{name} is too large for a float; give a smaller number") from None
    return float(value)


def non_negative(value: object, name: str) -> float:
    if not 0 <= (number := real(value, name)) <= float(np.finfo(np.float32).max):
        raise Error(f"{name} takes a finite number of 0 or more, not {number}")
    return number


def fraction(value: object, name: str) -> float:
    if not 0 <= (number := real(value, name)) < 1:
        raise Error(f"{name} takes a number from 0 up to, but not, 1; not {number}")
    return number


def flag(value: object, name: str) -> bool:
    if not isinstance(value, Integral | np.bool_) or int(value) not in (0, 1):
        raise Error(f"{name} takes True or False, not {value!r}")
    return bool(value)


def sequence(values: object, name: str) -> tuple[object, ...]:
    """The items of an ordered collection. A string is one value, and a set has no order."""
    unsized = isinstance(values, np.ndarray) and values.ndim == 0
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | set | frozenset) or unsized:
        raise Error(f"{name} takes a list or tuple, not {values!r}")
    return tuple(values)


def integers(values: object, name: str, least: int | None = None) -> tuple[int, ...]:
    return tuple(integer(value, name, least) for value in sequence(values, name))


def optional_integers(values: object, name: str) -> tuple[int, ...] | None:
    return None if values is None else integers(values, name)


def scalar(value: object, name: str) -> float:
    """Any value that a tensor can hold: an integer stays exact, and NaN is allowed."""
    if isinstance(value, Size):
        return value
    if not isinstance(value, Real | np.bool_):
        raise Error(f"{name} takes a number, not {value!r}")
    return int(value) if isinstance(value, Integral | np.bool_) else float(value)


def reals(values: object, name: str) -> tuple[float, ...]:
    return tuple(real(value, name) for value in sequence(values, name))
