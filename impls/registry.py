"""The implementation map: what is possible. The kernel selector decides what is fastest."""

from collections.abc import Callable, Iterable
from enum import StrEnum, auto
from itertools import product
from typing import Any, NamedTuple, TypeAlias, TypeVar

from cldnn.impls.site import Site
from cldnn.kernel_selector.ir.problems import Problem
from cldnn.primitives.core.dtypes import FLOATS, DType
from cldnn.primitives.core.errors import node_error
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.primitive import Primitive

Factory: TypeAlias = Callable[[Any, Site], Iterable[Problem]]
F = TypeVar("F", bound=Factory)


class EngineType(StrEnum):
    ocl = auto()
    reference = auto()
    """Needs no entries: it runs every primitive's NumPy meaning."""


class Key(NamedTuple):
    """The dtype and the format are those of the primitive's first input."""

    primitive: type[Primitive]
    engine: EngineType
    dtype: DType
    format: Format

    def __str__(self) -> str:
        return f"({self.engine}, {self.dtype}, {self.format})"


IMPLEMENTATIONS: dict[Key, Factory] = {}


def implements(
    *primitives: type[Primitive],
    dtypes: Iterable[DType] = FLOATS,
    formats: Iterable[Format] = Format,
) -> Callable[[F], F]:
    def register(factory: F) -> F:
        for primitive, dtype, format in product(primitives, dtypes, formats):
            IMPLEMENTATIONS[Key(primitive, EngineType.ocl, dtype, format)] = factory
        return factory

    return register


def look_up(primitive: Primitive, first_input: Layout) -> Factory:
    key = Key(type(primitive), EngineType.ocl, first_input.dtype, first_input.format)
    if key not in IMPLEMENTATIONS:
        known = ", ".join(str(other) for other in IMPLEMENTATIONS if other.primitive is key.primitive)
        raise node_error(
            primitive.id,
            f"{primitive.kind} has no implementation for {key}; "
            f"give it an input that matches one of its keys: {known or 'it has none'}",
        )
    return IMPLEMENTATIONS[key]


def is_implemented(primitive: Primitive, first_input: Layout) -> bool:
    return Key(type(primitive), EngineType.ocl, first_input.dtype, first_input.format) in IMPLEMENTATIONS
