"""The loss of a step, which stays on its way from the device until it is wanted."""

import math
from collections import deque

from cldnn.backend import Pending
from cldnn.primitives.errors import Error, node_error


class StepLoss:
    """`float(loss)` waits for the step. It stays valid through later steps."""

    def __init__(self, pending: Pending, node: str, step: int, may_overflow: bool) -> None:
        self._pending = pending
        self._node = node
        self._step = step
        self._may_overflow = may_overflow
        self._was_seen = False

    def __float__(self) -> float:
        value = float(self._pending.result())
        self._was_seen = True
        if not (math.isfinite(value) or self._may_overflow):
            raise self._error(value)
        return value

    def __format__(self, spec: str) -> str:
        return format(float(self), spec)

    def __repr__(self) -> str:
        return f"StepLoss({float(self._pending.result())})"

    def _error(self, value: float) -> Error:
        return node_error(
            self._node,
            f"the loss of step {self._step} is {value}, which is not finite, so that step changed nothing; "
            "check the inputs and the weights for NaN, or lower the learning rate",
        )


class Unseen:
    """Losses that nobody has looked at, so that one that is not finite is reported all the same."""

    def __init__(self) -> None:
        self._losses: deque[StepLoss] = deque()

    def add(self, loss: StepLoss) -> None:
        self._losses.append(loss)

    def report(self) -> None:
        """Looks at those that have arrived. It never waits."""
        while self._losses and self._losses[0]._pending.is_ready():
            if not (loss := self._losses.popleft())._was_seen:
                float(loss)

    def clear(self) -> None:
        self._losses.clear()
