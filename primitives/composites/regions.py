"""Cuts regions out of an image, and brings them to one size.

Regions are rows `(sample, x1, y1, x2, y2)`, which `scale` turns into the input's cells.
"""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.core.arguments import flag, integer, real, reals
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import same_shape
from cldnn.primitives.core.window import PerAxis, height_and_width
from cldnn.primitives.expr.expression import (
    Coordinate,
    Expr,
    Read,
    at,
    call,
    clamp,
    coordinates,
    number,
    select,
    to_integer,
)
from cldnn.primitives.ops.pooling import PoolingMode

_CANONICAL_CELLS = 14
"""A feature pyramid gives a region of 224 pixels to its level of stride 16."""


@dataclass(frozen=True)
class OverRegions(Composite):
    """The base of the region-of-interest primitives."""

    input: NodeId
    regions: NodeId
    size: PerAxis
    scale: float = 1.0

    input_fields = ("input", "regions")

    def normalise(self) -> None:
        self._coerce("size", height_and_width)
        self._coerce("scale", real)

    def output_shape(self, g: Builder) -> tuple[int, ...]:
        input, regions = g[self.input].shape, g[self.regions].shape
        if len(input) != 4 or not same_shape(regions[1:], (5,)):
            raise Error(
                f"the input {input} and the regions {regions} do not fit; "
                "give (batch, features, y, x) and rows of (sample, x1, y1, x2, y2)"
            )
        return regions[0], input[1], *height_and_width(self.size, "size")

    @property
    def sample(self) -> Expr:
        return to_integer(at(self.regions, (Coordinate(0), 0)))

    def edges(self, axis: int) -> tuple[Expr, Expr]:
        """The region's start and end along the input's axis 2 or 3."""
        start, end = (at(self.regions, (Coordinate(0), column - axis)) * self.scale for column in (4, 6))
        return start, end


@dataclass(frozen=True)
class RoiPooling(OverRegions):
    """The maximum of each bin of whole cells, as in Fast R-CNN. An empty bin gives 0."""

    def build(self, g: Builder) -> NodeId:
        shape, (height, width) = self.output_shape(g), g[self.input].shape[2:]
        region, feature, y, x, cell = coordinates(5)
        columns = select(
            self._in_bin(2, shape[2]), at(self.input, (self.sample, feature, cell, x)), -math.inf
        )
        rows = g.fold("max", columns, (*shape[:3], width, height), [4])
        bins = select(self._in_bin(3, shape[3]), at(rows, (region, feature, y, cell)), -math.inf)
        peak = Read(g.fold("max", bins, (*shape, width), [4]))
        return g.compute(select(call("eq", peak, -math.inf), 0, peak), shape, g[self.input].dtype)

    def _in_bin(self, axis: int, bins: int) -> Expr:
        start, end = (to_integer(edge + call("sign", edge) * 0.5) for edge in self.edges(axis))
        length, cell = call("max", end - start + 1, 1), (Coordinate(4) - start) * bins
        after_first = call("gt", cell + bins, Coordinate(axis) * length)
        return call("and", after_first, call("lt", cell, (Coordinate(axis) + 1) * length))


@dataclass(frozen=True)
class RoiAlign(OverRegions):
    """Samples each bin bilinearly at `samples` x `samples` points, as ONNX's RoiAlign does."""

    samples: int = 2
    mode: PoolingMode | str = PoolingMode.average
    _: KW_ONLY
    half_pixel: bool = True
    adaptive: bool = False
    """Takes a point for each cell that a bin spans, up to `samples`."""

    def normalise(self) -> None:
        super().normalise()
        self._coerce("samples", partial(integer, least=1))
        self._choose("mode", PoolingMode)
        self._coerce("half_pixel", flag)
        self._coerce("adaptive", flag)

    def build(self, g: Builder) -> NodeId:
        shape = self.output_shape(g)
        (y, y_weight), (x, x_weight) = (self._taps(g, axis, shape) for axis in (2, 3))
        term = at(self.input, (self.sample, Coordinate(1), y, x)) * (y_weight * x_weight)
        space = (*shape, 2 * self.samples, 2 * self.samples)
        total = g.fold("max" if self.mode == PoolingMode.max else "add", term, space, [4, 5])
        return g.compute(Read(total), shape, g[self.input].dtype)

    def bin_size(self, axis: int) -> Expr:
        start, end = self.edges(axis)
        length = end - start if self.half_pixel else call("max", end - start, 1)
        return length / height_and_width(self.size, "size")[axis - 2]

    def _taps(self, g: Builder, axis: int, shape: tuple[int, ...]) -> tuple[Expr, Expr]:
        """The two cells around each point, and their weights, from tables `(region, bin, tap)`."""
        length, bin, point, side = (
            g[self.input].shape[axis],
            Coordinate(1),
            Coordinate(2) // 2,
            Coordinate(2) % 2,
        )
        count = (
            clamp(call("ceil", self.bin_size(axis)), 1, self.samples)
            if self.adaptive
            else number(self.samples)
        )
        start = self.edges(axis)[0] - 0.5 * self.half_pixel
        position = start + self.bin_size(axis) * (bin + (call("min", point, count - 1) + 0.5) / count)
        inside = clamp(position, 0, length - 1)
        cell = call("floor", inside) + side
        weight = (1 - call("abs", inside - cell)) * call("ge", position, -1) * call("le", position, length)
        if self.mode != PoolingMode.max:
            weight *= call("lt", point, count) / count
        table, entry = (shape[0], shape[axis], 2 * self.samples), [*map(Coordinate, (0, axis, axis + 2))]
        cells = g.compute(to_integer(call("min", cell, length - 1)), table, DType.i32)
        return at(cells, entry), at(g.f32(weight, table), entry)


@dataclass(frozen=True)
class PyramidRoiAlign(Composite):
    """`RoiAlign` on the level that suits each region's size. The levels run from fine to coarse."""

    inputs: Sequence[NodeId]
    regions: NodeId
    size: PerAxis
    scales: Sequence[float]
    samples: int = 2

    input_fields = ("inputs", "regions")

    def normalise(self) -> None:
        self._coerce("scales", reals)

    def build(self, g: Builder) -> NodeId:
        self.require(
            0 < len(self.inputs) == len(self.scales), "give one scale for each of one or more inputs"
        )
        x1, y1, x2, y2 = (at(self.regions, (Coordinate(0), column)) for column in range(1, 5))
        side = call("sqrt", (x2 - x1) * (y2 - y1))
        chosen, *coarser = (
            g.add(RoiAlign, input, self.regions, self.size, scale, self.samples)
            for input, scale in zip(self.inputs, self.scales, strict=True)
        )
        for level, scale in zip(coarser, self.scales[1:], strict=True):
            self.require(
                same_shape(g[level].shape, g[chosen].shape), "the inputs' features differ; make them equal"
            )
            chosen = g.formula(
                select(call("ge", side * scale, _CANONICAL_CELLS), Read(level), Read(chosen)), chosen
            )
        return chosen
