"""Resampling, one axis at a time.

Which cells each output mixes depends on the shapes alone. With fixed shapes, those tables fold to constants.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from enum import auto
from typing import NamedTuple

from cldnn.primitives.composites.axes import along, with_item
from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.core.arguments import counts, flag, real, scalar, sequence
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.enums import Choice
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import maximum
from cldnn.primitives.expr.expression import (
    Coordinate,
    Expr,
    Operand,
    Read,
    all_of,
    at,
    call,
    clamp,
    is_within,
    number,
    select,
    to_integer,
)
from cldnn.primitives.expr.size_arithmetic import on_scalars, varies

_MOST_CELLS = 2**24
"""Beyond it, f32 cannot tell the cells of an axis apart."""


class ResizeMode(Choice):
    nearest = auto()
    linear = auto()
    cubic = auto()


class Alignment(Choice):
    """Where an output cell lies in the input: ONNX's `coordinate_transformation_mode`."""

    half_pixel = auto()
    half_pixel_symmetric = auto()
    pytorch_half_pixel = auto()
    align_corners = auto()
    asymmetric = auto()
    tf_half_pixel_for_nn = auto()
    tf_crop_and_resize = auto()


class Rounding(Choice):
    round_prefer_floor = auto()
    round_prefer_ceil = auto()
    floor = auto()
    ceil = auto()


class _Position(NamedTuple):
    """Where the output cell `Coordinate(0)` lies in the input."""

    cell: Expr
    fraction: Expr
    """From 0, and below 1."""

    @classmethod
    def of(cls, position: Expr) -> "_Position":
        return cls(to_integer(call("floor", position)), position - call("floor", position))

    def rounded(self, rounding: str) -> Expr:
        test, bound = _ROUNDING_UP[rounding]
        return self.cell + to_integer(call(test, self.fraction, bound))


_ROUNDING_UP = {
    "round_prefer_floor": ("gt", 0.5),
    "round_prefer_ceil": ("ge", 0.5),
    "floor": ("ge", 1),
    "ceil": ("gt", 0),
}


@dataclass(frozen=True)
class Resize(Composite):
    """Resamples the input to `shape`. The keywords mean what they do in ONNX's Resize."""

    input: NodeId
    shape: Sequence[int]
    mode: ResizeMode | str = ResizeMode.nearest
    alignment: Alignment | str = Alignment.half_pixel
    _: KW_ONLY
    rounding: Rounding | str = Rounding.round_prefer_floor
    antialias: bool = False
    cubic_a: float = -0.75
    exclude_outside: bool = False
    scales: Sequence[float] | None = None
    """For each axis, if it is not simply the ratio of the sizes."""
    region: Sequence[float] | None = None
    """For `tf_crop_and_resize`: each axis' start, then each one's end, from 0 to 1."""
    outside: float = 0

    def normalise(self) -> None:
        self._coerce("shape", counts)
        self._choose("mode", ResizeMode)
        self._choose("alignment", Alignment)
        self._choose("rounding", Rounding)
        self._coerce("antialias", flag)
        self._coerce("exclude_outside", flag)
        self._coerce("cubic_a", real)
        self._coerce("outside", scalar)
        for name, count in {"scales": len(self.shape), "region": 2 * len(self.shape)}.items():
            if getattr(self, name) is not None:
                self._coerce(name, _reals)
                self.require(len(getattr(self, name)) == count, f"{name} takes {count} numbers")
        self.require(
            all(varies(scale) or scale > 0 for scale in self.scales or ()), "scales takes numbers above 0"
        )

    def build(self, g: Builder) -> NodeId:
        input, rank = g[self.input], g[self.input].rank
        self.require(len(self.shape) == rank, f"shape takes a size for each axis of {input.shape}")
        for cells in (*self.shape, *input.shape):
            self._require_short(cells)
        resized, inside = self.input, []
        for axis in reversed(range(rank)):
            if self._leaves_alone(axis, length := input.shape[axis]):
                continue
            self.require(length > 0 or self.shape[axis] <= 0, f"axis {axis} is empty; give it a cell")
            position = self._position(g, axis, length)
            resized = self._resampled(g, resized, axis, position)
            if self.alignment == Alignment.tf_crop_and_resize:
                ends = (is_within(position.rounded(way), length) for way in ("floor", "ceil"))
                inside.append(at(g.compute(all_of(ends), [self.shape[axis]], DType.bool), [Coordinate(axis)]))
        value = select(all_of(inside), Read(resized), self.outside) if inside else Read(resized)
        return g.compute(value, self.shape, input.dtype)

    def _require_short(self, cells: int) -> None:
        self.require(cells <= _MOST_CELLS, f"an axis has over {_MOST_CELLS:,} cells; resize it in parts")

    def _ends(self, axis: int) -> Sequence[float]:
        return tuple(self.region[axis :: len(self.shape)]) if self.region else (0, 1)

    def _leaves_alone(self, axis: int, length: int) -> bool:
        if self.shape[axis] != length or self.alignment == Alignment.tf_half_pixel_for_nn:
            return False
        if self.alignment == Alignment.tf_crop_and_resize:
            return self._ends(axis) == (0, 1)
        return not self.scales or self.scales[axis] == 1 or self.alignment == Alignment.align_corners

    def _position(self, g: Builder, axis: int, length: int) -> _Position:
        size, cell = self.shape[axis], Coordinate(0)
        is_alone = call("eq", size, 1)

        def exactly(numerator: Expr, denominator: int) -> _Position:
            """Products of sizes need 64 bits, which a kernel uses if one of its tensors does."""
            stored = at(g.compute(numerator, [size], DType.i64), [cell])
            return _Position(stored // denominator, stored % denominator / denominator)

        if self.alignment == Alignment.align_corners:
            return exactly(cell * (length - 1), maximum(size - 1, 1))
        if self.alignment == Alignment.tf_crop_and_resize:
            start, end = map(number, self._ends(axis))
            last = call("real", length - 1)
            along_region = select(is_alone, last / 2, cell * last / (size - 1))
            return _Position.of(start * last + along_region * (end - start))

        halves = 2 * cell + int(self.alignment != Alignment.asymmetric)
        is_centred = int(self.alignment not in (Alignment.asymmetric, Alignment.tf_half_pixel_for_nn))
        stays_at_zero = is_alone if self.alignment == Alignment.pytorch_half_pixel else number(0)
        if not self.scales:
            return exactly(select(stays_at_zero, 0, halves * length - is_centred * size), 2 * size)
        scale = number(self.scales[axis])
        position = halves * 0.5 / scale
        if self.mode == ResizeMode.nearest:
            # An integer position has to stay one, though a scale such as 0.6 has no exact float.
            position = at(g.f32(position, (size,)), [cell])
        if self.alignment == Alignment.half_pixel_symmetric:
            position += (length - size / scale) / 2
        return _Position.of(select(stays_at_zero, 0, position - 0.5 * is_centred))

    def _resampled(self, g: Builder, input: NodeId, axis: int, position: _Position) -> NodeId:
        rank, length, size = g[input].rank, g[input].shape[axis], self.shape[axis]
        shape = with_item(g[input].shape, axis, size)

        def read(cells: Expr, table_shape: Sequence[int], *place: Expr) -> Expr:
            table = g.compute(clamp(cells, 0, length - 1), table_shape, DType.i32)
            return at(input, along(rank, axis, at(table, place)))

        if self.mode == ResizeMode.nearest:
            nearest = read(position.rounded(self.rounding), [size], Coordinate(axis))
            return g.compute(nearest, shape, g[input].dtype)
        narrowing, reach = self._filter(axis, length)
        table_shape, step = (size, 2 * reach), Coordinate(1) + (1 - reach)
        weight = self._weight(call("abs", step - position.fraction) * narrowing)
        if self.exclude_outside:
            weight = weight * is_within(position.cell + step, length)
        weights = g.f32(weight, table_shape)
        if self.antialias or self.exclude_outside:
            total = Read(g.fold("add", Read(weights), table_shape, [1], keep_axes=True))
            weights = g.f32(Read(weights) / select(total, total, 1), table_shape)
        tap = Coordinate(axis), Coordinate(rank)
        term = read(position.cell + step, table_shape, *tap) * at(weights, tap)
        return g.fold("add", term, (*shape, 2 * reach), [rank])

    def _filter(self, axis: int, length: int) -> tuple[Operand, int]:
        """The factor for distances, and how many cells on each side an output mixes."""
        reach, size = 1 if self.mode == ResizeMode.linear else 2, self.shape[axis]
        if not self.antialias:
            return 1, reach
        if self.scales:
            scale: Operand = self.scales[axis]
            wide = on_scalars("ceil", on_scalars("div", reach, scale))
        else:
            scale, wide = number(size) / length, (reach * length + size - 1) // size
        self._require_short(size * wide // reach)
        return call("min", scale, 1), maximum(wide, reach)

    def _weight(self, x: Expr) -> Expr:
        if self.mode == ResizeMode.linear:
            return call("max", 1 - x, 0)
        near, far = ((self.cubic_a + 2) * x - (self.cubic_a + 3)) * x * x + 1, (x - 1) * (x - 2) * (x - 2)
        return select(call("le", x, 1), near, select(call("lt", x, 2), far * self.cubic_a, 0))


def _reals(values: object, name: str) -> tuple[object, ...]:
    """The importer also gives reals that follow from symbolic sizes."""
    return tuple(value if varies(value) else real(value, name) for value in sequence(values, name))
