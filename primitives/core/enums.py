"""Enums that also accept their names as strings."""

from enum import StrEnum
from typing import NoReturn

from cldnn.primitives.core.errors import Error


class Choice(StrEnum):
    """A string enum that raises `Error`, listing its members, for an unknown name."""

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise Error(f"{value!r} is not a known {cls.__name__}; use one of {', '.join(cls)}")
