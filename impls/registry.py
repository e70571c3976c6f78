"""The implementation map: the factory that lowers each primitive, by engine, dtype and format."""

from collections.abc import Callable, Iterable
from itertools import product
from typing import Any, NamedTuple, TypeAlias, TypeVar

from cldnn.impls.site import Site
from cldnn.kernel_selector.device import KERNEL_ENGINES, EngineType
from cldnn.kernel_selector.ir.problems import Problem
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import node_error
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.primitive import Primitive

Factory: TypeAlias = Callable[[Any, Site], Iterable[Problem]]
F = TypeVar("F", bound=Factory)


class Key(NamedTuple):
    """A key of the implementation map. The dtype and the format are those of the primitive's first input."""

    primitive: type[Primitive]
    engine: EngineType
    dtype: DType
    format: Format

    def __str__(self) -> str:
        return f"({self.engine}, {self.dtype}, {self.format})"


IMPLEMENTATIONS: dict[Key, Factory] = {}


def implements(
    *primitives: type[Primitive],
    dtypes: Iterable[DType] = (DType.f32, DType.f16),
    formats: Iterable[Format] = Format,
    engines: Iterable[EngineType] = KERNEL_ENGINES,
) -> Callable[[F], F]:
    """A decorator that registers a factory for every combination of these keys.

    f16 brings bf16 with it: only a kernel's loads and stores tell the two apart.
    """
    dtypes = list(dtypes)
    dtypes += [DType.bf16] * (DType.f16 in dtypes)

    def register(factory: F) -> F:
        for primitive, engine, dtype, format in product(primitives, engines, dtypes, formats):
            IMPLEMENTATIONS[Key(primitive, engine, dtype, format)] = factory
        return factory

    return register


def look_up(primitive: Primitive, first_input: Layout, engine: EngineType) -> Factory:
    key = Key(type(primitive), engine, first_input.dtype, first_input.format)
    if key not in IMPLEMENTATIONS:
        keys = [other for other in IMPLEMENTATIONS if other.primitive is key.primitive]
        known = ", ".join(str(other) for other in keys if other.engine == engine)
        if keys and not known:
            raise node_error(
                primitive.id,
                f"{primitive.kind} has no implementation for the {engine} engine; "
                "choose an OpenCL device, such as 'cpu'",
            )
        raise node_error(
            primitive.id,
            f"{primitive.kind} has no implementation for {key}; "
            f"give it an input that matches one of its keys: {known or 'it has none'}",
        )
    return IMPLEMENTATIONS[key]


def is_implemented(primitive: Primitive, first_input: Layout, engine: EngineType) -> bool:
    return Key(type(primitive), engine, first_input.dtype, first_input.format) in IMPLEMENTATIONS
