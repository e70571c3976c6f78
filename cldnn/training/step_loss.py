"""The loss of a step, which stays on its way from the device until it is wanted."""

import math
from collections import deque
from collections.abc import Sequence

from cldnn.primitives.core.errors import Error, node_error
from cldnn.runtime.backend import Pending


class StepLoss:
    """`float(loss)` waits for the step. It stays valid through later steps."""

    def __init__(self, pending: Pending, failed: Sequence[Pending], node: str, step: int) -> None:
        self._pending = pending
        self._failed = failed
        self._node = node
        self._step = step
        self._was_seen = False

    def __float__(self) -> float:
        value, failed = float(self._pending.result()), any(flag.result() for flag in self._failed)
        self._was_seen = True
        if failed:
            raise self._error(value)
        return value

    def __format__(self, spec: str) -> str:
        return format(float(self), spec)

    def __repr__(self) -> str:
        return f"StepLoss({float(self._pending.result())})"

    def _error(self, value: float) -> Error:
        if math.isfinite(value):
            return node_error(
                self._node,
                f"the gradients of step {self._step} are not finite, though its loss is {value:g}, "
                "so that step changed nothing; keep roots, powers and logarithms away from zero by adding "
                "an epsilon, check the inputs for infinity, or lower the learning rate",
            )
        return node_error(
            self._node,
            f"the loss of step {self._step} is {value}, which is not finite, so that step changed nothing; "
            "check the inputs and the weights for NaN, or lower the learning rate",
        )


class Unseen:
    """Losses that nobody has looked at, so that a step that failed is reported all the same."""

    def __init__(self) -> None:
        self._losses: deque[StepLoss] = deque()

    def add(self, loss: StepLoss) -> None:
        self._losses.append(loss)

    def report(self) -> None:
        """Looks at those that have arrived. With ranks, it waits for their step's updates."""
        while self._losses and self._losses[0]._pending.is_ready():
            if not self._losses[0]._was_seen:
                float(self._losses[0])
            self._losses.popleft()  # Only now, so that Ctrl-C loses no report.

    def clear(self) -> None:
        self._losses.clear()
