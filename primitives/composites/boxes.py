"""Detection layers that produce boxes `(x1, y1, x2, y2)`: SSD's, and Faster R-CNN's proposals."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import product

import numpy as np

from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.composites.gathering import GatherElements
from cldnn.primitives.composites.ranking import TopK
from cldnn.primitives.composites.suppression import NonMaxSuppression
from cldnn.primitives.core.arguments import flag, integer, real, reals
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.window import height_and_width
from cldnn.primitives.expr.expression import (
    Coordinate,
    Expr,
    Operand,
    Read,
    at,
    call,
    clamp,
    coordinates,
    select,
)
from cldnn.primitives.ops.movement import Reshape


@dataclass(frozen=True)
class PriorBox(Composite):
    """SSD's default boxes for the cells of `input`, as fractions of the image, and their variances.

    The output is `(2, count, 4)`. For each minimum size, a cell has that square, a square between it and
    the maximum size, and then each aspect ratio, followed with `flip` by its inverse.
    """

    input: NodeId
    image_size: Sequence[int]
    min_sizes: Sequence[float]
    max_sizes: Sequence[float] = ()
    aspect_ratios: Sequence[float] = ()
    _: KW_ONLY
    flip: bool = True
    clip: bool = False
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2)
    step: float | None = None
    """Pixels between cells. By default the cells span the image."""

    def normalise(self) -> None:
        self._coerce("image_size", height_and_width)
        for name in ("min_sizes", "max_sizes", "aspect_ratios", "variances"):
            self._coerce(name, reals)
            self.require(all(value > 0 for value in getattr(self, name)), f"{name} takes numbers above 0")
        self._coerce("flip", flag)
        self._coerce("clip", flag)
        self._coerce("step", lambda step, name: None if step is None else real(step, name))
        self.require(
            len(self.min_sizes) > 0
            and len(self.max_sizes) in (0, len(self.min_sizes))
            and len(self.variances) == 4,
            "give one or more min_sizes, as many max_sizes or none, and four variances",
        )

    def build(self, g: Builder) -> NodeId:
        cells = g[self.input].shape[2:]
        self.require(
            len(cells) == 2, f"the input has shape {g[self.input].shape}; give (batch, features, y, x)"
        )
        flipped = (each for ratio in self.aspect_ratios for each in (ratio, 1 / ratio)[: 1 + self.flip])
        roots = np.sqrt([ratio for ratio in dict.fromkeys(flipped) if ratio != 1])
        sides = []
        for position, least in enumerate(self.min_sizes):
            squares = least, *(math.sqrt(least * most) for most in self.max_sizes[position : position + 1])
            sides += [*((side, side) for side in squares), *((least * root, least / root) for root in roots)]
        image = np.array(self.image_size[::-1])
        boxes = _around((_grid(cells) + 0.5) * (self.step or image / cells[::-1]), np.array(sides)) / np.tile(
            image, 2
        )
        return g.constant(
            np.stack(np.broadcast_arrays(boxes.clip(0, 1) if self.clip else boxes, self.variances))
        )


@dataclass(frozen=True)
class DetectionOutput(Composite):
    """SSD's detections `(batch, keep, 6)`, best first: class, score and box. Unused rows are all -1.

    It takes offsets `(batch, count, 4)`, scores `(batch, count, classes)` and a `PriorBox`.
    """

    offsets: NodeId
    scores: NodeId
    priors: NodeId
    keep: int = 200
    overlap: float = 0.45
    threshold: float = 0.01
    _: KW_ONLY
    candidates: int = 400
    """How many of each class's best boxes are considered."""
    background: int | None = 0

    input_fields = ("offsets", "scores", "priors")

    def normalise(self) -> None:
        self._coerce("keep", partial(integer, least=1))
        self._coerce("candidates", partial(integer, least=1))
        self._coerce("background", lambda kind, name: -1 if kind is None else integer(kind, name))

    def build(self, g: Builder) -> NodeId:
        shapes = [g[id].shape for id in self.dependencies]
        batch, count, classes = shapes[1] if len(shapes[1]) == 3 else (0, 0, 0)
        self.require(
            shapes[::2] == [(batch, count, 4), (2, count, 4)],
            f"the shapes {shapes} do not fit; give (batch, count, 4), (batch, count, classes) and a PriorBox",
        )
        sample, row, column = coordinates(3)
        variances = at(self.priors, (1, row, column))
        priors = g.f32(at(self.priors, (0, *coordinates(2))), (count, 4))
        boxes = g.f32(
            _decoded(priors, g.f32(Read(self.offsets) * variances, (batch, count, 4))), (batch, count, 4)
        )
        is_background = call("eq", row, self.background or 0)
        scores = g.f32(
            select(is_background, -math.inf, at(self.scores, (sample, column, row))), (batch, classes, count)
        )
        contenders = _only_best(g, scores, self.candidates)
        chosen = g.add(NonMaxSuppression, boxes, contenders, self.keep, self.overlap, self.threshold)

        found = g.f32(at(scores, (sample, row, Read(chosen)), -math.inf), g[chosen].shape)
        place = at(g.add(TopK, g.add(Reshape, found, (batch, -1)), self.keep), (sample, row))
        entry = sample, place // self.keep, place % self.keep
        box = at(boxes, (sample, at(chosen, entry), column - 2))
        fields = select(call("eq", column, 0), entry[1], select(call("eq", column, 1), at(found, entry), box))
        return g.f32(select(call("lt", at(chosen, entry), 0), -1, fields), (batch, self.keep, 6))


@dataclass(frozen=True)
class Proposal(Composite):
    """Faster R-CNN's regions `(batch * keep, 5)`, best first: sample and box. Unused rows are all -1.

    It takes scores `(b, 2 * anchors, y, x)`, the background's first, and offsets `(b, 4 * anchors, y, x)`.
    """

    scores: NodeId
    offsets: NodeId
    image_size: Sequence[int]
    keep: int = 300
    overlap: float = 0.7
    _: KW_ONLY
    candidates: int = 6000
    stride: int = 16
    ratios: Sequence[float] = (0.5, 1, 2)
    scales: Sequence[float] = (8, 16, 32)
    min_size: float = 16

    input_fields = ("scores", "offsets")

    def normalise(self) -> None:
        self._coerce("image_size", height_and_width)
        for name in ("keep", "candidates", "stride"):
            self._coerce(name, partial(integer, least=1))
        for name in ("ratios", "scales"):
            self._coerce(name, reals)
            self.require(min(getattr(self, name), default=0) > 0, f"{name} takes one or more numbers above 0")
        self._coerce("min_size", real)

    def build(self, g: Builder) -> NodeId:
        anchors, shape = len(self.ratios) * len(self.scales), g[self.scores].shape
        self.require(
            len(shape) == 4
            and shape[1] == 2 * anchors
            and g[self.offsets].shape == (shape[0], 4 * anchors, *shape[2:]),
            f"give scores (batch, {2 * anchors}, y, x) and offsets (batch, {4 * anchors}, y, x)",
        )
        batch, count = shape[0], anchors * shape[2] * shape[3]
        sample, box, corner = coordinates(3)

        def of_box(id: NodeId, box: Expr, first: Operand, step: int) -> Expr:
            cell = box // anchors
            return at(id, (sample, box % anchors * step + first, cell // shape[3], cell % shape[3]))

        # Boxes count their last pixel. Here they end after it, which makes their sides plain differences.
        is_end, limit = corner // 2, select(corner % 2, *self.image_size) - 1
        offsets = g.f32(of_box(self.offsets, box, corner, 4), (batch, count, 4))
        decoded = _decoded(g.constant(self._anchors(shape[2:])), offsets)
        boxes = g.f32(clamp(decoded, 0, limit) + is_end, (batch, count, 4))
        x1, y1, x2, y2 = (at(boxes, (sample, Coordinate(2), each)) for each in range(4))
        is_large = call("ge", call("min", x2 - x1, y2 - y1), self.min_size)
        scores = g.f32(
            select(is_large, of_box(self.scores, Coordinate(2), anchors, 1), -math.inf), (batch, 1, count)
        )
        chosen = g.add(
            NonMaxSuppression, boxes, _only_best(g, scores, self.candidates), self.keep, self.overlap
        )

        index = at(chosen, (sample, 0, box))
        fields = select(corner, at(boxes, (sample, index, corner - 1)) - (corner - 1) // 2, sample)
        return g.add(Reshape, g.f32(select(call("lt", index, 0), -1, fields), (batch, self.keep, 5)), (-1, 5))

    def _anchors(self, cells: Sequence[int]) -> Array:
        widths = np.round(self.stride / np.sqrt(self.ratios))
        sides = [
            (width * scale, np.round(width * ratio) * scale)
            for (width, ratio), scale in product(zip(widths, self.ratios, strict=True), self.scales)
        ]
        return _around((_grid(cells) + 0.5) * self.stride, np.array(sides))


def _grid(cells: Sequence[int]) -> Array:
    """Each cell's x and y, row by row."""
    return np.indices(cells).reshape(2, -1).T[:, ::-1]


def _around(centres: Array, sides: Array) -> Array:
    return np.concatenate([centres[:, None] - sides / 2, centres[:, None] + sides / 2], axis=2).reshape(-1, 4)


def _decoded(priors: NodeId, offsets: NodeId) -> Expr:
    """The corners `(batch, count, 4)` of boxes that are given as shifts and log ratios to the priors."""
    sample, box, corner = coordinates(3)
    start, end = (at(priors, (box, corner % 2 + first)) for first in (0, 2))
    shift, growth = (at(offsets, (sample, box, corner % 2 + first)) for first in (0, 2))
    return (start + end) * 0.5 + (end - start) * (shift + call("exp", growth) * (corner // 2 - 0.5))


def _only_best(g: Builder, scores: NodeId, count: int) -> NodeId:
    """The `count` best scores of each row, and any that tie with the last of them. The rest become -inf."""
    if count >= g[scores].shape[2]:
        return scores
    best = g.add(GatherElements, scores, g.add(TopK, scores, count), 2)
    is_among = call("ge", Read(scores), at(best, (Coordinate(0), Coordinate(1), count - 1)))
    return g.f32(select(is_among, Read(scores), -math.inf), g[scores].shape)
