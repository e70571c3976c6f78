"""Optimisers, with PyTorch's arguments, defaults and arithmetic."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from cldnn.primitives.core.arguments import flag, fraction, non_negative, sequence
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.errors import Error, no_such
from cldnn.primitives.core.patterns import matching
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sources import LEARNING_RATE, Filled, MutableData
from cldnn.primitives.expr.expression import Expr, Read, call
from cldnn.primitives.ops import adam

Updates: TypeAlias = Iterator[dict[NodeId, Expr]]
"""New values, in groups of variables that are updated together."""

_ADAM_STEP = "<adam step>"


class _Rates(NamedTuple):
    """Of one weight."""

    lr: Expr
    weight_decay: float


@dataclass(frozen=True)
class Optimizer:
    """`groups` maps a weight's name or a pattern to its `lr` or `weight_decay`. The first match holds."""

    lr: float = 1e-3
    groups: Mapping[str, Mapping[str, float]] | None = field(default=None, kw_only=True, hash=False)

    def __post_init__(self) -> None:
        non_negative(self.lr, "the learning rate")
        if self.groups is not None:
            object.__setattr__(self, "groups", _checked_groups(self.groups, self.lr))

    def _updates(self, g: Builder, gradients: Mapping[NodeId, Expr]) -> Updates:
        raise NotImplementedError

    def _rates(self, g: Builder, weight_decay: float) -> Mapping[NodeId, _Rates]:
        """A group's learning rate keeps its ratio to the trainer's, so one schedule serves all."""
        weights = [x.id for x in g.primitives.values() if isinstance(x, MutableData)]
        rates = dict.fromkeys(weights, _Rates(Read(LEARNING_RATE), weight_decay))
        for pattern, group in reversed([*(self.groups or {}).items()]):
            lr = Read(LEARNING_RATE) * (group["lr"] / self.lr) if "lr" in group else Read(LEARNING_RATE)
            own = _Rates(lr, group.get("weight_decay", weight_decay))
            rates |= dict.fromkeys(matching(pattern, weights, "weight for the group"), own)
        return rates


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
        rates = self._rates(g, self.weight_decay)
        for id, gradient in gradients.items():
            direction = _with_decay(gradient, id, rates[id].weight_decay)
            state = {}
            if self.momentum:
                buffer = _zeros_like(g, id, "momentum")
                velocity = state[buffer] = Read(buffer) * self.momentum + direction
                direction = direction + velocity * self.momentum if self.nesterov else velocity
            yield {id: Read(id) - rates[id].lr * direction, **state}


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

    def _decayed(self, id: NodeId, gradient: Expr, rates: _Rates) -> tuple[Expr, Expr]:
        """The weights and their gradient, with the decay in one of them."""
        return Read(id), _with_decay(gradient, id, rates.weight_decay)

    def _updates(self, g: Builder, gradients: Mapping[NodeId, Expr]) -> Updates:
        # It is counted on the device, which alone knows whether a step was skipped.
        step = Read(g.insert(Filled(_ADAM_STEP))) + 1
        m_correction, v_correction = (Read(g.f32(adam.correction(beta, step))) for beta in self.betas)
        yield {_ADAM_STEP: step}
        rates = self._rates(g, self.weight_decay)
        for id, plain_gradient in gradients.items():
            weights, gradient = self._decayed(id, plain_gradient, rates[id])
            first, second = _zeros_like(g, id, "first moment"), _zeros_like(g, id, "second moment")
            m, v = adam.moments(gradient, Read(first), Read(second), *self.betas)
            state = {first: m, second: v}
            if self.amsgrad:
                peak = _zeros_like(g, id, "peak second moment")
                v = state[peak] = call("max", Read(peak), v)
            change = adam.change(m, v, m_correction, v_correction, self.eps, rates[id].lr)
            yield {id: weights - change, **state}


@dataclass(frozen=True)
class AdamW(Adam):
    weight_decay: float = 1e-2

    def _decayed(self, id: NodeId, gradient: Expr, rates: _Rates) -> tuple[Expr, Expr]:
        return Read(id) * (1 - rates.lr * rates.weight_decay), gradient


def _checked_groups(groups: object, lr: float) -> dict[str, dict[str, float]]:
    if not (isinstance(groups, Mapping) and all(isinstance(group, Mapping) for group in groups.values())):
        raise Error(f"groups takes a dict such as {{'*.bias': {{'weight_decay': 0}}}}, not {groups!r}")
    for pattern, group in groups.items():
        for name in group.keys() - _Rates._fields:
            raise no_such(f"setting for the group {pattern!r} named", name, _Rates._fields)
        if "lr" in group and not lr:
            raise Error(
                f"the lr of {pattern!r} keeps its ratio to the optimiser's, which is 0; "
                "give the optimiser the peak rate, and set trainer.learning_rate to warm up"
            )
    return {
        str(pattern): {name: non_negative(value, name) for name, value in group.items()}
        for pattern, group in groups.items()
    }


def _with_decay(gradient: Expr, id: NodeId, decay: float) -> Expr:
    return gradient + Read(id) * decay if decay else gradient


def _zeros_like(g: Builder, id: NodeId, role: str) -> NodeId:
    """These ids name tensors in checkpoints, so they must not change."""
    return g.insert(Filled(f"<{role}>{id}", shape=g[id].shape))
