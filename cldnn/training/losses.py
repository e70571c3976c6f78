"""Losses, as PyTorch defines them: each is a mean over the batch."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cldnn.primitives import InputLayout
from cldnn.primitives.core.arguments import integer, non_negative, real
from cldnn.primitives.core.arrays import as_array
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array, holds_floats
from cldnn.primitives.core.errors import Error, node_error
from cldnn.primitives.core.layout import Layout, Shape
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import is_symbolic
from cldnn.primitives.expr.expression import (
    Coordinate,
    Expr,
    Operand,
    Read,
    at,
    call,
    coordinates,
    number,
    ratio,
    select,
)
from cldnn.runtime.executable import Input
from cldnn.runtime.input_checks import fitted

LABELS = "<labels>"
_IGNORED = -1
"""What the device is given for a label that equals `ignore_index`."""


class Objective(NamedTuple):
    value: NodeId
    gradient: Expr
    """With respect to the loss's input."""
    divisor: Operand
    """What the mean divides by. It is the batch's weight when batches are joined."""
    classes: int | None = None


@dataclass(frozen=True)
class Loss:
    """The mean of node `id`. It takes no labels: its targets are inputs of the topology."""

    id: NodeId

    def __post_init__(self) -> None:
        if not isinstance(self.id, str):
            raise Error(f"a loss takes a node's id, not a {type(self.id).__name__}; labels go to step()")

    def _add_to(self, g: Builder, soft_labels: bool) -> Objective:
        """Adds the nodes that compute the loss and, if it takes labels, the input `LABELS`."""
        output = g[self.id]
        mean = _mean(g, Read(self.id), output.shape, number(1))
        # A node that is a mean already stands for all the samples.
        return mean if is_symbolic(output.size) or output.size > 1 else mean._replace(divisor=_batch_size(g))

    def _are_soft(self, labels: Array, rank: int) -> bool:
        """Whether they need the other form of this loss, whose input has this rank."""
        return False

    def _fitted(self, labels: Array, input: Input) -> Array:
        return fitted(LABELS, labels, input.layout, input.allowed)

    def _require_targets(self, labels: Array) -> None:
        """Of fitted labels that are all that an update is made from."""


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Of the logits in node `id`, whose classes run along `axis`.

    Labels are class numbers, in the logits' shape less that axis; or probabilities, in the logits' shape.
    `weight` has a factor for each class.
    """

    label_smoothing: float = 0.0
    _: KW_ONLY
    ignore_index: int = -100
    weight: ArrayLike | None = None
    axis: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= real(self.label_smoothing, "label_smoothing") <= 1:
            raise Error(f"label_smoothing takes a number from 0 to 1, not {self.label_smoothing}")
        object.__setattr__(self, "ignore_index", integer(self.ignore_index, "ignore_index"))
        object.__setattr__(self, "axis", integer(self.axis, "axis"))
        object.__setattr__(self, "weight", _factors(self.weight, "weight"))

    def _add_to(self, g: Builder, soft_labels: bool) -> Objective:
        shape = g[self.id].shape
        if len(shape) < 2 or not -len(shape) <= self.axis < len(shape):
            raise node_error(
                self.id,
                f"logits of shape {shape} have no class axis {self.axis}; "
                "reshape them to (batch, classes), or give the right axis",
            )
        axis = self.axis % len(shape)
        weight = None if self.weight is None else _constant(g, self.id, self.weight, "weight", shape[axis])
        targets = self._soft_targets if soft_labels else self._hard_targets
        target, target_sum, count = targets(g, shape, axis, weight)
        share = Read(g.f32(select(number(count), 1 / number(count), 0)))

        shifted = Read(self.id) - Read(g.fold("max", Read(self.id), shape, [axis], keep_axes=True))
        total = g.fold("add", call("exp", shifted), shape, [axis], keep_axes=True)
        log_total, factor = (
            Read(g.f32(term, g[total].shape)) for term in (call("log", Read(total)), target_sum / Read(total))
        )
        # A class masked with -inf costs nothing unless it is a target.
        value = g.f32(Read(g.total(select(target, target * (log_total - shifted), 0), shape)) * share)
        gradient = select(factor, (call("exp", shifted) * factor - target) * share, 0)
        return Objective(value, gradient, count, None if soft_labels else shape[axis])

    def _hard_targets(
        self, g: Builder, shape: Shape, axis: int, weight: NodeId | None
    ) -> tuple[Expr, Expr, Operand]:
        """Each class's weighted probability, the sum of those over the classes, and the mean's divisor."""
        positions, smoothing = coordinates(len(shape)), self.label_smoothing
        g.insert(InputLayout(LABELS, Layout("i32", "bfyx", shape[:axis] + shape[axis + 1 :])))
        label = at(LABELS, positions[:axis] + positions[axis + 1 :])

        def weight_of(label: Expr) -> Expr:
            return call("ge", label, 0) if weight is None else at(weight, [label])

        target, target_sum = call("eq", label, positions[axis]), weight_of(label)
        if smoothing:
            spread = call("ge", label, 0) * smoothing
            mean_weight = 1 if self.weight is None else float(np.mean(as_array(self.weight)))
            target = target * (1 - smoothing) + spread * ratio(1, shape[axis])
            target_sum = target_sum * (1 - smoothing) + spread * mean_weight
        count = g.total(weight_of(Read(LABELS)), g[LABELS].shape)
        return _weighted(target, weight, axis), target_sum, Read(count)

    def _soft_targets(
        self, g: Builder, shape: Shape, axis: int, weight: NodeId | None
    ) -> tuple[Expr, Expr, Operand]:
        smoothed = _targets(g, shape) * (1 - self.label_smoothing) + ratio(self.label_smoothing, shape[axis])
        target = _weighted(smoothed, weight, axis)
        target_sum = g.fold("add", target, shape, [axis], keep_axes=True)
        return target, Read(target_sum), g[target_sum].size

    def _are_soft(self, labels: Array, rank: int) -> bool:
        return labels.ndim == rank and (holds_floats(labels) or labels.shape[self.axis] > 1)

    def _fitted(self, labels: Array, input: Input) -> Array:
        if input.allowed is None:
            return super()._fitted(labels, input)
        shape = input.layout.shape
        if (
            self.axis == 1
            and labels.shape != shape
            and labels.shape == (shape[0], input.allowed.stop, *shape[1:-1])
        ):
            raise node_error(
                LABELS,
                f"the array has shape {labels.shape}, not {shape}; if the classes come last, give axis=-1",
            )
        is_ignored = labels == self.ignore_index
        return np.where(is_ignored, _IGNORED, super()._fitted(np.where(is_ignored, 0, labels), input))

    def _require_targets(self, labels: Array) -> None:
        if not holds_floats(labels) and (labels == _IGNORED).all():
            raise node_error(
                LABELS,
                f"every label is the ignore_index, {self.ignore_index}, so the batch has no loss; skip it",
            )


@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    """Of the logits in node `id`, against probabilities of their shape.

    `pos_weight` multiplies the loss of positives: a number, or one for each position of the last axis.
    """

    pos_weight: ArrayLike | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "pos_weight", _factors(self.pos_weight, "pos_weight"))

    def _add_to(self, g: Builder, soft_labels: bool) -> Objective:
        logit, shape = Read(self.id), g[self.id].shape
        positive = _targets(g, shape)
        negative = 1 - positive
        if self.pos_weight is not None:
            size = shape[-1] if shape and np.size(self.pos_weight) > 1 else 1
            weight = _constant(g, self.id, self.pos_weight, "pos_weight", size)
            positive *= at(weight, [Coordinate(len(shape) - 1) if size > 1 else 0])
        # As two terms, so that a confident logit loses no digits.
        term = call("absorbing_mul", positive, call("softrelu", -logit))
        term += call("absorbing_mul", negative, call("softrelu", logit))
        return _mean(g, term, shape, negative * call("logistic", logit) - positive * call("logistic", -logit))

    def _fitted(self, labels: Array, input: Input) -> Array:
        targets = super()._fitted(labels, input)
        if (outside := targets[(targets < 0) | (targets > 1)]).size:
            raise node_error(LABELS, f"the target {outside[0]} is no probability; use numbers from 0 to 1")
        return targets


@dataclass(frozen=True)
class MeanSquaredError(Loss):
    """Between node `id` and targets of its shape."""

    def _add_to(self, g: Builder, soft_labels: bool) -> Objective:
        shape = g[self.id].shape
        error = Read(self.id) - _targets(g, shape)
        return _mean(g, error * error, shape, error * 2)


def _mean(g: Builder, term: Expr, shape: Shape, derivative: Expr) -> Objective:
    count = math.prod(shape)
    return Objective(g.f32(Read(g.total(term, shape)) / count), derivative * ratio(1, count), count)


def _targets(g: Builder, shape: Shape) -> Expr:
    return Read(g.insert(InputLayout(LABELS, Layout("f32", "bfyx", shape))))


def _weighted(target: Expr, weight: NodeId | None, axis: int) -> Expr:
    return target if weight is None else target * at(weight, [Coordinate(axis)])


def _batch_size(g: Builder) -> int:
    shapes = (x.layout.shape for x in g.primitives.values() if isinstance(x, InputLayout))
    return next(filter(None, shapes), (1,))[0]


def _factors(values: ArrayLike | None, name: str) -> tuple[float, ...] | None:
    if values is None:
        return None
    if (array := as_array(values)).ndim > 1:
        raise Error(f"{name} has shape {array.shape}; give a vector with a number for each class")
    return tuple(non_negative(float(value), name) for value in array.flat)


def _constant(g: Builder, id: NodeId, factors: ArrayLike, name: str, classes: int) -> NodeId:
    values = np.array(factors, np.float32)
    if len(values) != classes:
        raise node_error(id, f"it has {classes} classes, but {name} has {len(values)}; give one for each")
    return g.f32(Read(g.constant(values)), values.shape)
