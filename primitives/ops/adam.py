"""Adam's update, as PyTorch defines it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from cldnn.primitives.core.arguments import fraction, non_negative
from cldnn.primitives.core.kinds import Elementwise
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sources import LEARNING_RATE
from cldnn.primitives.expr.expression import Expr, Read, call


@dataclass(frozen=True)
class ApplyAdam(Elementwise):
    """Updates `weights`, their two moments `m` and `v`, and `step`, which counts from 0.

    It uses the network's learning rate, and neither its momentum nor its weight decay.
    """

    grad: NodeId
    weights: NodeId
    m: NodeId
    v: NodeId
    step: NodeId
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    input_fields = ("grad", "weights", "m", "v", "step")

    def normalise(self) -> None:
        self._coerce("beta1", fraction)
        self._coerce("beta2", fraction)
        self._coerce("epsilon", non_negative)
        ids = self.input_ids
        self.require(
            all(ids.count(id) == 1 for id in ids), f"it would update one buffer twice; give {ids} a node each"
        )

    def infer(self, grad: Layout, weights: Layout, m: Layout, v: Layout, step: Layout) -> Layout:
        self.require_parameter("weights", weights, grad)
        self.require(
            grad.shape == weights.shape == m.shape == v.shape and step.size == 1 and step.rank <= grad.rank,
            f"give grad, m and v the shape of the weights, {weights.shape}, and step the shape ()",
        )
        self.require(
            m.dtype == v.dtype == step.dtype == "f32",
            "m, v and step need the range of f32; convert them to it",
        )
        return weights

    def updates(self) -> Mapping[NodeId, Expr]:
        step = Read(self.step) + 1
        m, v = moments(Read(self.grad), Read(self.m), Read(self.v), self.beta1, self.beta2)
        corrections = correction(self.beta1, step), correction(self.beta2, step)
        weights = Read(self.weights) - change(m, v, *corrections, self.epsilon, Read(LEARNING_RATE))
        return {self.weights: weights, self.m: m, self.v: v, self.step: step}


def moments(grad: Expr, m: Expr, v: Expr, beta1: float, beta2: float) -> tuple[Expr, Expr]:
    return m * beta1 + grad * (1 - beta1), v * beta2 + grad * grad * (1 - beta2)


def correction(beta: float, step: Expr) -> Expr:
    """`1 / (1 - beta**step)`, without the cancellation that f32 would suffer in the first steps."""
    return -1 / call("expm1", step * (math.log(beta) if beta else -math.inf))


def change(m: Expr, v: Expr, m_correction: Expr, v_correction: Expr, epsilon: float, lr: Expr) -> Expr:
    return lr * m_correction * m / (call("sqrt", v * v_correction) + epsilon)
