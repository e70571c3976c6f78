"""Losses, as PyTorch defines them: each is a mean over the batch."""

from dataclasses import dataclass
from typing import NamedTuple

from cldnn.primitives import InputLayout
from cldnn.primitives.core.arguments import real
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.errors import Error, node_error
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import Expr, Read, call, ratio, select
from cldnn.primitives.ops.softmax import one_hot

LABELS = "<labels>"


class Objective(NamedTuple):
    value: NodeId
    gradient: Expr
    """With respect to the loss's input."""
    classes: int | None = None


@dataclass(frozen=True)
class Loss:
    id: NodeId

    def __post_init__(self) -> None:
        if not isinstance(self.id, str):
            raise Error(f"a loss takes a node's id, not a {type(self.id).__name__}; labels go to step()")

    def _add_to(self, g: Builder) -> Objective:
        """Adds the input `LABELS`, and the nodes that compute the loss."""
        raise NotImplementedError


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Of the logits `(b, classes, ...)` in node `id`, against class numbers `(b, ...)`."""

    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= real(self.label_smoothing, "label_smoothing") <= 1:
            raise Error(f"label_smoothing takes a number from 0 to 1, not {self.label_smoothing}")

    def _add_to(self, g: Builder) -> Objective:
        shape = g[self.id].shape
        if len(shape) < 2:
            raise node_error(
                self.id, f"logits of shape {shape} have no class axis; reshape them to (batch, classes)"
            )
        batch, classes, *space = shape
        g.insert(InputLayout(LABELS, Layout("i32", "bfyx", (batch, *space))))
        share = ratio(1, g[LABELS].size)

        shifted = Read(self.id) - Read(g.fold("max", Read(self.id), shape, [1], keep_axes=True))
        total = Read(g.fold("add", call("exp", shifted), shape, [1], keep_axes=True))
        target = one_hot(LABELS) * (1 - self.label_smoothing) + ratio(self.label_smoothing, classes)
        # A class masked with -inf costs nothing unless it is a target.
        terms = select(target, target * (call("log", total) - shifted), 0)
        value = g.f32(Read(g.total(terms, shape)) * share)
        return Objective(value, (call("exp", shifted) / total - target) * share, classes)


@dataclass(frozen=True)
class MeanSquaredError(Loss):
    """Between node `id` and targets of its shape."""

    def _add_to(self, g: Builder) -> Objective:
        output = g[self.id]
        error = Read(self.id) - Read(g.insert(InputLayout(LABELS, Layout("f32", "bfyx", output.shape))))
        value = g.f32(Read(g.total(error * error, output.shape)) / output.size)
        return Objective(value, error * ratio(2, output.size))
