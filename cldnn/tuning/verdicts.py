"""Decides whether a challenger beats the leader. Each row of `samples` has their times, in that order."""

import numpy as np

from cldnn.primitives.core.dtypes import Array

DUEL_ROUNDS = 15
CLEAR_RATIO = 0.97
_SHARE_OF_ROUNDS = 0.75


def ratio(samples: Array) -> float:
    """The challenger's time over the leader's. A median of pairs ignores both drift and spikes."""
    return float(np.median(samples[:, 0] / samples[:, 1]))


def is_clear_win(samples: Array, margin: float = CLEAR_RATIO) -> bool:
    """Whether the challenger is faster by the margin, and also wins most of the rounds."""
    return ratio(samples) < margin and bool(np.mean(samples[:, 0] < samples[:, 1]) >= _SHARE_OF_ROUNDS)
