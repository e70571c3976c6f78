"""Resampling, one axis at a time. Which cells each output mixes depends on the shapes alone."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import auto
from functools import partial

import numpy as np

from cldnn.primitives.composites.axes import along, with_item
from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.core.arguments import flag, integers, real, reals, scalar
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.enums import Choice
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import Coordinate, Expr, Read, all_of, at, select

_MOST_CELLS = 2**24
"""The host works out a table for each axis."""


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
        self._coerce("shape", partial(integers, least=1))
        self._choose("mode", ResizeMode)
        self._choose("alignment", Alignment)
        self._choose("rounding", Rounding)
        self._coerce("antialias", flag)
        self._coerce("exclude_outside", flag)
        self._coerce("cubic_a", real)
        self._coerce("outside", scalar)
        for name, count in {"scales": len(self.shape), "region": 2 * len(self.shape)}.items():
            if getattr(self, name) is not None:
                self._coerce(name, reals)
                self.require(len(getattr(self, name)) == count, f"{name} takes {count} numbers")
        self.require(all(scale > 0 for scale in self.scales or ()), "scales takes numbers above 0")

    def build(self, g: Builder) -> NodeId:
        input, rank = g[self.input], g[self.input].rank
        self.require(len(self.shape) == rank, f"shape takes a size for each axis of {input.shape}")
        self._require_short(max((*self.shape, *input.shape), default=1))
        resized, inside = self.input, []
        for axis in reversed(range(rank)):
            length, positions = input.shape[axis], self._positions(axis, input.shape[axis])
            if not np.array_equal(positions, np.arange(length)):
                resized = self._resampled(g, resized, axis, positions)
            within = (positions >= 0) & (positions <= length - 1)
            if self.alignment == Alignment.tf_crop_and_resize and not within.all():
                inside.append(at(g.constant(within), [Coordinate(axis)]))
        value = select(all_of(inside), Read(resized), self.outside) if inside else Read(resized)
        return g.compute(value, self.shape, input.dtype)

    def _require_short(self, cells: float) -> None:
        self.require(cells <= _MOST_CELLS, f"an axis has over {_MOST_CELLS:,} cells; resize it in parts")

    def _scale(self, axis: int, length: int) -> float:
        return self.scales[axis] if self.scales else self.shape[axis] / length

    def _positions(self, axis: int, length: int) -> Array:
        """The position of each output cell, in input coordinates."""
        size, scale = self.shape[axis], self._scale(axis, length)
        cells = np.arange(size, dtype=np.float64)

        def unscaled(x: Array) -> Array:
            """An integer position has to stay one, though a scale such as 0.6 has no exact float."""
            if self.scales and self.mode == ResizeMode.nearest:
                return (x / scale).astype(np.float32).astype(np.float64)
            return x / scale if self.scales else x * length / size

        match self.alignment:
            case Alignment.asymmetric:
                return unscaled(cells)
            case Alignment.tf_half_pixel_for_nn:
                return unscaled(cells + 0.5)
            case Alignment.align_corners:
                return cells * (length - 1) / (size - 1) if size > 1 else cells
            case Alignment.pytorch_half_pixel if size == 1:
                return cells
            case Alignment.tf_crop_and_resize:
                start, end = self.region[axis :: len(self.shape)] if self.region else (0, 1)
                along_region = cells * (length - 1) / (size - 1) if size > 1 else cells + (length - 1) / 2
                return start * (length - 1) + along_region * (end - start)
        offset = (length - size / scale) / 2 if self.alignment == Alignment.half_pixel_symmetric else 0
        return offset + unscaled(cells + 0.5) - 0.5

    def _resampled(self, g: Builder, input: NodeId, axis: int, positions: Array) -> NodeId:
        rank, length = g[input].rank, g[input].shape[axis]
        shape = with_item(g[input].shape, axis, len(positions))

        def read(cells: Array, *position: Expr) -> Expr:
            table = g.constant(cells.clip(0, length - 1).astype(np.int32))
            return at(input, along(rank, axis, at(table, position)))

        if self.mode == ResizeMode.nearest:
            return g.compute(
                read(_ROUNDINGS[self.rounding](positions), Coordinate(axis)), shape, g[input].dtype
            )
        cells, weights = self._taps(positions, length, self._scale(axis, length))
        tap = Coordinate(axis), Coordinate(rank)
        return g.fold(
            "add", read(cells, *tap) * at(g.constant(weights), tap), (*shape, cells.shape[1]), [rank]
        )

    def _taps(self, positions: Array, length: int, scale: float) -> tuple[Array, Array]:
        """The cells that each output mixes, and their weights."""
        narrowing = min(scale, 1) if self.antialias else 1
        self._require_short(len(positions) / narrowing)
        reach = int(np.ceil((1 if self.mode == ResizeMode.linear else 2) / narrowing))
        cells = np.floor(positions)[:, None] + np.arange(1 - reach, reach + 1)
        x, a = np.abs(cells - positions[:, None]) * narrowing, self.cubic_a
        if self.mode == ResizeMode.linear:
            weights = (1 - x).clip(0)
        else:
            weights = np.select(
                [x <= 1, x < 2], [((a + 2) * x - a - 3) * x * x + 1, a * (x - 1) * (x - 2) ** 2]
            )
        if self.exclude_outside:
            weights = weights * ((cells >= 0) & (cells < length))
        totals = weights.sum(axis=1, keepdims=True)
        return cells, weights / np.where(totals, totals, 1)


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
