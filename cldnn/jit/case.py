"""What a run tells the compiler about a region: its place, and the shapes and settings that it reads."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple, Self

import numpy as np

from cldnn.frontend.control import Place
from cldnn.frontend.template import Region
from cldnn.primitives.core.dtypes import Array, DType, numpy_named
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.expr.size_arithmetic import settled


class TensorPort(NamedTuple):
    """Its shape is among the case's numbers."""

    name: str
    rank: int
    dtype: DType | None = None
    """None for the model's own inputs, which declare theirs."""


class ValuePort(NamedTuple):
    """A small tensor whose values the compiler is given. Integers are among the case's numbers."""

    name: str
    shape: Shape
    dtype: str
    contents: bytes | tuple[int, ...]
    """Reals and flags as they are stored; or for each integer, what `split` gives first."""


class SequencePort(NamedTuple):
    """If its length is given, its items have ports of their own."""

    name: str
    length: int | None


Port = TensorPort | ValuePort | SequencePort


def split(value: int) -> tuple[int, int]:
    """An integer as its kind and a number that is not negative. -1 is a kind of its own, as it is in ONNX."""
    return (0, value) if value >= 0 else (-1, 0) if value == -1 else (-2, -2 - value)


def _joined(kind: int, number: int) -> int:
    return number if kind == 0 else -1 if kind == -1 else -2 - number


class Case(NamedTuple):
    """Cases with the same place and ports can share an executable, in which some numbers are named sizes."""

    place: Place
    ports: tuple[Port, ...]
    numbers: tuple[int, ...]

    @classmethod
    def of(cls, shapes: Mapping[str, Shape]) -> Self:
        """For a whole model, from the shapes of its inputs."""
        ports = tuple(TensorPort(id, len(shape)) for id, shape in shapes.items())
        return cls((), ports, tuple(size for shape in shapes.values() for size in shape))

    @property
    def shapes(self) -> dict[str, Shape]:
        return {port.name: own for port, own in self._by_port(self.numbers) if isinstance(port, TensorPort)}

    @property
    def labels(self) -> list[str]:
        """A name for each number, for those that the model does not name."""
        return [f"{port.name}[{at}]" for port, own in self._by_port(self.numbers) for at in range(len(own))]

    def region(self, outputs: Sequence[str] | None, is_whole: bool) -> Region:
        known: dict[str, Array] = {}
        for port, own in self._by_port(self.numbers):
            if isinstance(port, ValuePort) and isinstance(port.contents, bytes):
                known[port.name] = np.frombuffer(port.contents, numpy_named(port.dtype)).reshape(port.shape)
            elif isinstance(port, ValuePort):
                values = np.array([*map(_joined, port.contents, own)], object)
                known[port.name] = settled(values.reshape(port.shape))
        dtypes = {port.name: port.dtype for port in self.ports if isinstance(port, TensorPort) and port.dtype}
        dtypes |= {
            port.name: DType.i32 if port.dtype == "int32" else DType.i64
            for port in self.ports
            if isinstance(port, ValuePort) and not isinstance(port.contents, bytes)
        }
        lengths = {port.name: port.length for port in self.ports if isinstance(port, SequencePort)}
        return Region(self.place, dtypes, known, lengths, outputs, is_whole)

    def _by_port(self, numbers: tuple[int, ...]) -> Iterator[tuple[Port, tuple[int, ...]]]:
        start = 0
        for port in self.ports:
            has_integers = isinstance(port, ValuePort) and not isinstance(port.contents, bytes)
            count = port.rank if isinstance(port, TensorPort) else prod(port.shape) if has_integers else 0  # type: ignore[union-attr]
            yield port, numbers[start : start + count]
            start += count
