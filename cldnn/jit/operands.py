"""The values that pass from a network's inputs to its regions, and from one region to the next."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from cldnn.frontend.control import Place, item_name, rows_name
from cldnn.jit.case import Case, Port, SequencePort, TensorPort, ValuePort, split
from cldnn.jit.generalising import Origin
from cldnn.primitives.core.declared import Declared
from cldnn.primitives.core.dtypes import Array, DType, exact_dtype_of, name_of
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.sizes import Size
from cldnn.runtime.memory import DeviceTensor


@dataclass(eq=False, slots=True)
class Operand:
    """A tensor on the host, on the device, or both."""

    dtype: DType
    shape: Shape
    array: Array | None = None
    tensor: DeviceTensor | None = None
    sizes: Sequence[object] = ()
    """What its axes are called, or with `is_known` its values: a number, a declared name or a `Size`."""
    is_known: bool = False
    """Whether regions are given its values, and not only its shape."""

    @classmethod
    def of(cls, array: Array, sizes: Sequence[object] = (), is_known: bool = False) -> Self:
        return cls(exact_dtype_of(array), array.shape, array, None, sizes, is_known)

    def on_host(self) -> Array:
        if self.array is None:
            assert self.tensor
            self.array = self.tensor.numpy()
        return self.array

    def as_tensor(self) -> "Operand":
        """The same values, for regions to read at run time."""
        return Operand(self.dtype, self.shape, self.array) if self.is_known else self


@dataclass(eq=False, slots=True)
class Items:
    """An ONNX sequence. Regions that only append to it are not told its length."""

    items: tuple[Operand, ...] = ()
    is_known: bool = False
    rows: Operand | None = None
    """The items along a new first axis. Regions are then given this, and `items` may be left out."""

    def listed(self) -> tuple[Operand, ...]:
        if self.rows and not self.items:
            self.items = tuple(Operand.of(np.asarray(row)) for row in self.rows.on_host())
        return self.items


Scope: TypeAlias = dict[str, Operand | Items]
COMPUTED = Origin(Declared.ANY, is_computed=True)
"""Stands in `Operand.sizes` for a number that the data decides."""


def flattened(scope: Scope, names: Iterable[str]) -> Scope:
    """The named values, each sequence followed by its rows or, if it is known, by its items."""
    found: Scope = {}
    for name in names:
        if (value := scope.get(name)) is not None:
            found[name] = value
            if isinstance(value, Items) and value.rows:
                found[rows_name(name)] = value.rows
            elif isinstance(value, Items) and value.is_known:
                found.update((item_name(name, at), item) for at, item in enumerate(value.items))
    return found


def case_of(place: Place, given: Scope) -> Case:
    ports: list[Port] = []
    numbers: list[int] = []
    for name, value in given.items():
        if isinstance(value, Items):
            ports.append(SequencePort(name, len(value.items) if value.is_known else None))
        elif not value.is_known:
            ports.append(TensorPort(name, len(value.shape), value.dtype))
            numbers += value.shape
        elif _holds_sizes(array := value.on_host()):
            pairs = [*map(split, array.ravel().tolist())]
            ports.append(ValuePort(name, array.shape, name_of(array.dtype), tuple(kind for kind, _ in pairs)))
            numbers += (number for _, number in pairs)
        else:
            ports.append(ValuePort(name, array.shape, name_of(array.dtype), array.tobytes()))
    return Case(place, tuple(ports), tuple(numbers))


def origins_of(given: Scope) -> list[Origin | None]:
    """For each number of `case_of`."""
    origins: list[Origin | None] = []
    for value in given.values():
        if isinstance(value, Operand) and not (value.is_known and not _holds_sizes(value.on_host())):
            origins += _origins(value.sizes, value.on_host().size if value.is_known else len(value.shape))
    return origins


def declared_origins(shapes: Mapping[str, Shape], declared: Mapping[str, Declared]) -> list[Origin | None]:
    """For each number of `Case.of`."""
    return [
        x for id, shape in shapes.items() for x in _origins(declared_sizes(declared[id], shape), len(shape))
    ]


def declared_sizes(declared: Declared, shape: Shape) -> Sequence[object]:
    return [Declared.ANY] * len(shape) if declared.shape is None else declared.shape


def _origins(sizes: Sequence[object], count: int) -> Iterator[Origin | None]:
    for size in sizes or [None] * count:
        if isinstance(size, Size | str):
            yield Origin(str(size), is_computed=isinstance(size, Size))
        else:
            yield size if isinstance(size, Origin) else None


def _holds_sizes(array: Array) -> bool:
    return array.dtype.kind == "i" and array.itemsize >= 4
