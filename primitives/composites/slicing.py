"""Slicing, tiling, broadcasting and padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import auto
from typing import Any, NamedTuple

from cldnn.primitives.composites.axes import axes_of
from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.core.arguments import counts, integers, optional_integers, scalar, sequence, sizes
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.enums import Choice
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import LARGEST_SIZE, is_symbolic, maximum, minimum
from cldnn.primitives.expr.expression import Coordinate, Expr, Read, at, call, clamp, coordinates
from cldnn.primitives.ops.eltwise import broadcast


class Span(NamedTuple):
    """The positions that a slice takes along one axis."""

    start: int
    step: int
    length: int


@dataclass(frozen=True)
class Crop(Composite):
    """`input[start:end:step]` along each of `axes`, which default to the leading ones."""

    input: NodeId
    starts: Sequence[int]
    ends: Sequence[int]
    axes: Sequence[int] | None = None
    steps: Sequence[int] | None = None

    def normalise(self) -> None:
        for name in ("starts", "ends"):
            self._coerce(name, integers)
        for name in ("axes", "steps"):
            self._coerce(name, optional_integers)
        lengths = {
            len(given) for given in (self.starts, self.ends, self.axes, self.steps) if given is not None
        }
        self.require(
            len(lengths) == 1, "starts, ends, axes and steps differ in length; give one for each axis"
        )
        self.require(0 not in (self.steps or ()), "a step is 0; use a positive or a negative one")

    def ranges(self, shape: Shape) -> list[Span]:
        ranges, count = [Span(0, 1, size) for size in shape], len(self.starts)
        axes = axes_of(range(count) if self.axes is None else self.axes, shape)
        for axis, start, end, step in zip(
            axes, self.starts, self.ends, self.steps or [1] * count, strict=True
        ):
            ranges[axis] = _span(shape[axis], start, end, int(step))
        return ranges

    def build(self, g: Builder) -> NodeId:
        input = g[self.input]
        ranges = self.ranges(input.shape)
        shape = [kept.length for kept in ranges]
        self.require(all(shape), f"it leaves nothing of {input.shape}; put each end after its start")
        indices = (
            Coordinate(axis) * kept.step + kept.start if kept.length != 1 else kept.start
            for axis, kept in enumerate(ranges)
        )
        return g.compute(at(self.input, indices), shape, input.dtype)


def _span(size: int, start: int, end: int, step: int) -> Span:
    """As in Python, except that a backward slice that starts before the axis takes its first value."""

    def placed(index: int, low: int, high: int) -> int:
        if index < 0:
            return low if index <= -LARGEST_SIZE else maximum(index + size, low)
        # A guard: a table of positions is rarely outgrown, and `table[n : n + 1]` should have one row.
        return min(index, high) if not is_symbolic(high) else minimum(index, high)

    if step > 0:
        # The length is not taken from the clamped start, which would hide that `x[-1:]` has one value.
        end = placed(end, 0, size)
        first = placed(start, 0, size) if start < 0 else start
        room = minimum(end, end - size - start) if -LARGEST_SIZE < start < 0 else end - first
        return Span(first, step, maximum(0, -(-room // step)))
    start, end = minimum(placed(start, 0, size - 1), size - 1), placed(end, -1, size - 1)
    return Span(start, step, maximum(0, -((start - end) // step)))


@dataclass(frozen=True)
class Tile(Composite):
    """Repeats the whole tensor along each axis."""

    input: NodeId
    repeats: Sequence[int]

    def normalise(self) -> None:
        self._coerce("repeats", counts)

    def build(self, g: Builder) -> NodeId:
        input = g[self.input]
        self.require(len(self.repeats) == input.rank, f"give one count for each axis of {input.shape}")
        axes = list(zip(coordinates(input.rank), input.shape, self.repeats, strict=True))
        indices = (index if count == 1 else index % size if size != 1 else 0 for index, size, count in axes)
        return g.compute(at(self.input, indices), [size * count for _, size, count in axes], input.dtype)


@dataclass(frozen=True)
class Broadcast(Composite):
    """Broadcasts the input against `shape`, as in NumPy."""

    input: NodeId
    shape: Sequence[Any]

    def normalise(self) -> None:
        self._coerce("shape", sizes)

    def build(self, g: Builder) -> NodeId:
        input = g[self.input]
        return g.compute(Read(self.input), broadcast(input.shape, tuple(self.shape)), input.dtype)


class BorderMode(Choice):
    """As in `numpy.pad`."""

    constant = auto()
    edge = auto()
    reflect = auto()
    symmetric = auto()
    wrap = auto()


@dataclass(frozen=True)
class Border(Composite):
    """Pads each axis by `(before, after)`. A negative amount crops, before the other side is padded."""

    input: NodeId
    padding: Sequence[Sequence[int]]
    mode: BorderMode | str = BorderMode.constant
    value: float = 0

    def normalise(self) -> None:
        self._coerce("padding", lambda all, name: tuple(integers(pair, name) for pair in sequence(all, name)))
        self._choose("mode", BorderMode)
        self._coerce("value", scalar)

    def build(self, g: Builder) -> NodeId:
        input = g[self.input]
        self.require(
            [len(pair) for pair in self.padding] == [2] * input.rank,
            f"give a (before, after) pair for each axis of {input.shape}",
        )
        indices, shape = [], []
        for axis, (size, (before, after)) in enumerate(zip(input.shape, self.padding, strict=True)):
            shape.append(before + size + after)
            kept = size + minimum(before, 0) + minimum(after, 0)
            left = shape[-1] if self.mode == BorderMode.constant or shape[-1] == kept else kept
            may_be_empty = is_symbolic(left) and left == shape[-1]
            self.require(left >= (0 if may_be_empty else 1), f"it crops all of axis {axis}; crop less")
            index = Coordinate(axis) - maximum(before, 0)
            indices.append(
                (index if shape[-1] == kept else folded_into(index, kept, self.mode)) - minimum(before, 0)
            )
        return g.compute(at(self.input, indices, self.value), shape, input.dtype)


def folded_into(index: Expr, size: int, mode: str) -> Expr:
    """Maps an index in the border to the input cell that it copies. A constant border stays outside."""
    match mode:
        case BorderMode.constant:
            return index
        case BorderMode.wrap:
            return index % size
        case BorderMode.reflect if size != 1:
            period = maximum(2 * size - 2, 1)
            return call("min", index % period, -index % period)
        case BorderMode.symmetric:
            return call("min", index % (2 * size), (-1 - index) % (2 * size))
    return clamp(index, 0, size - 1)
