"""Optimisers, with PyTorch's arguments, defaults and arithmetic."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from cldnn.primitives.core.arguments import flag, fraction, non_negative, sequence
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sources import LEARNING_RATE, Filled
from cldnn.primitives.expr.expression import Expr, Read, call
from cldnn.primitives.ops import adam

Updates: TypeAlias = Iterator[dict[NodeId, Expr]]
"""New values, in groups of variables that are updated together."""

_ADAM_STEP = "<adam step>"


@dataclass(frozen=True)
class Optimizer:
    lr: float = 1e-3

    def __post_init__(self) -> None:
        non_negative(self.lr, "the learning rate")

    def _updates(self, g: Builder, gradients: Mapping[NodeId, Expr]) -> Updates:
        raise NotImplementedError


@dataclass(frozen=True)
class SGD(Optimizer):
    momentum: float = 0
    weight_decay: float = 0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        non_negative(self.momentum, "momentum")
        non_negative(self.weight_decay, "weight_decay")
        if flag(self.nesterov, "nesterov") and not self.momentum:
            raise Error("nesterov needs a momentum; give one above 0")

    def _updates(self, g: Builder, gradients: Mapping[NodeId, Expr]) -> Updates:
        for id, gradient in gradients.items():
            direction = _with_decay(gradient, id, self.weight_decay)
            state = {}
            if self.momentum:
                buffer = _zeros_like(g, id, "momentum")
                velocity = state[buffer] = Read(buffer) * self.momentum + direction
                direction = direction + velocity * self.momentum if self.nesterov else velocity
            yield {id: Read(id) - Read(LEARNING_RATE) * direction, **state}


@dataclass(frozen=True)
class Adam(Optimizer):
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0
    amsgrad: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if len([fraction(beta, "betas") for beta in sequence(self.betas, "betas")]) != 2:
            raise Error(f"betas takes two numbers, not {self.betas!r}")
        non_negative(self.eps, "eps")
        non_negative(self.weight_decay, "weight_decay")
        flag(self.amsgrad, "amsgrad")

    def _decayed(self, id: NodeId, gradient: Expr) -> tuple[Expr, Expr]:
        """The weights and their gradient, with the decay in one of them."""
        return Read(id), _with_decay(gradient, id, self.weight_decay)

    def _updates(self, g: Builder, gradients: Mapping[NodeId, Expr]) -> Updates:
        # It is counted on the device, which alone knows whether a step was skipped.
        step = Read(g.insert(Filled(_ADAM_STEP))) + 1
        m_correction, v_correction = (Read(g.f32(adam.correction(beta, step))) for beta in self.betas)
        yield {_ADAM_STEP: step}
        for id, plain_gradient in gradients.items():
            weights, gradient = self._decayed(id, plain_gradient)
            first, second = _zeros_like(g, id, "first moment"), _zeros_like(g, id, "second moment")
            m, v = adam.moments(gradient, Read(first), Read(second), *self.betas)
            state = {first: m, second: v}
            if self.amsgrad:
                peak = _zeros_like(g, id, "peak second moment")
                v = state[peak] = call("max", Read(peak), v)
            yield {id: weights - adam.change(m, v, m_correction, v_correction, self.eps), **state}


@dataclass(frozen=True)
class AdamW(Adam):
    weight_decay: float = 1e-2

    def _decayed(self, id: NodeId, gradient: Expr) -> tuple[Expr, Expr]:
        return Read(id) * (1 - Read(LEARNING_RATE) * self.weight_decay), gradient


def _with_decay(gradient: Expr, id: NodeId, decay: float) -> Expr:
    return gradient + Read(id) * decay if decay else gradient


def _zeros_like(g: Builder, id: NodeId, role: str) -> NodeId:
    """These ids name tensors in checkpoints, so they must not change."""
    return g.insert(Filled(f"<{role}>{id}", shape=g[id].shape))
