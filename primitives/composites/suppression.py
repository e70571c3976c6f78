"""Non-maximum suppression."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.core.arguments import count, real
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.primitive import STEP_TERMS, NodeId, Primitive
from cldnn.primitives.core.sizes import same_shape
from cldnn.primitives.core.sorting import Argsort


@dataclass(frozen=True)
class NonMaxSuppression(Composite):
    """For each sample and class, the best boxes that overlap no better one, as i32 indices, then -1s.

    Boxes are `(batch, count, 4)`, each two opposite corners, and scores `(batch, classes, count)`.
    The output is `(batch, classes, limit)`.
    """

    boxes: NodeId
    scores: NodeId
    limit: int
    overlap: float = 0.5
    """A box is dropped if its intersection over union with a chosen one is above this."""
    threshold: float = -np.inf
    """Only scores above this count."""

    input_fields = ("boxes", "scores")

    def normalise(self) -> None:
        self._coerce("limit", count)
        self._coerce("overlap", real)
        self._coerce("threshold", real)

    def build(self, g: Builder) -> NodeId:
        boxes, scores = g[self.boxes], g[self.scores]
        self.require(
            scores.rank == 3 and same_shape(boxes.shape, (*scores.shape[::2], 4)),
            f"the boxes {boxes.shape} and the scores {scores.shape} do not fit; "
            "give (batch, count, 4) and (batch, classes, count)",
        )
        self.require_same_dtype(boxes, scores)
        order = g.add(Argsort, self.scores, scores.shape[2], True, self.threshold)
        return g.add(SuppressInOrder, self.boxes, self.scores, order, self.limit, self.overlap)

    def terms(self, layouts: Mapping[NodeId, Layout]) -> int:
        return _terms(layouts[self.id], layouts[self.boxes])


@dataclass(frozen=True)
class SuppressInOrder(Primitive):
    """Suppression of the boxes that `order` lists, best first, up to a -1. Users do not build it."""

    boxes: NodeId
    scores: NodeId
    order: NodeId
    limit: int
    overlap: float

    input_fields = ("boxes", "scores", "order")
    takes_epilogue = False

    def infer(self, boxes: Layout, scores: Layout, order: Layout) -> Layout:
        return Layout(DType.i32, Format.bfyx, (*scores.shape[:2], self.limit))

    def output_format(self, input_format: Format) -> Format:
        return Format.bfyx

    def terms(self, layouts: Mapping[NodeId, Layout]) -> int:
        return _terms(layouts[self.id], layouts[self.boxes])

    def compute(self, boxes: Array, scores: Array, order: Array) -> Array:
        chosen = np.full((*scores.shape[:2], self.limit), -1)
        corners = boxes.reshape(len(boxes), -1, 2, 2)
        for sample, kind in np.ndindex(scores.shape[:2]):
            ranked = order[sample, kind]
            low, high = corners[sample, ranked].min(1), corners[sample, ranked].max(1)
            areas, alive = (high - low).prod(1), (ranked >= 0) & ~np.isnan(scores[sample, kind, ranked])
            for place in range(self.limit):
                if not alive.any():
                    break
                best = alive.argmax()
                shared = (np.minimum(high, high[best]) - np.maximum(low, low[best])).clip(0).prod(1)
                alive &= ~(np.float32(shared / (areas + areas[best] - shared)) > np.float32(self.overlap))
                chosen[sample, kind, place], alive[best] = ranked[best], False
        return chosen


def _terms(output: Layout, boxes: Layout) -> int:
    return output.size * (boxes.size + STEP_TERMS)
