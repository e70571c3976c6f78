"""Draws a language model's next token from its logits."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cldnn.primitives.core.dtypes import FLOATS, Array, DType
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sizes import same
from cldnn.primitives.expr.evaluation import evaluate
from cldnn.primitives.expr.expression import Noise


class Setting(NamedTuple):
    """An input that holds one value."""

    dtype: DType
    default: int


SETTINGS = {
    "seed": Setting(DType.i32, 0),
    "step": Setting(DType.i32, 0),
    "temperature": Setting(DType.f32, 1),
    "top_k": Setting(DType.i32, 0),
    "top_p": Setting(DType.f32, 1),
}
_LARGEST_VOCABULARY = 2**24
"""The kernel counts in f32."""


@dataclass(frozen=True)
class Sample(Primitive):
    """Draws one i32 index from each row of `logits`, `(rows, vocabulary)`, by the softmax of that row.

    The other inputs hold one value each. The draw depends only on them, the row's number and its logits.
    Minus infinity and NaN are never drawn, unless a row has nothing else, which gives 0. If a row has
    infinity, it gives the first.
    """

    logits: NodeId
    seed: NodeId
    step: NodeId | None = None
    temperature: NodeId | None = None
    """It divides the logits. At 0 or less the result is the first of the largest."""
    top_k: NodeId | None = None
    """Only so many of the largest count, and any that equal the last. At 0 or less all do."""
    top_p: NodeId | None = None
    """Of those, only the fewest whose probabilities add up to this, and any that equal the last."""

    input_fields = ("logits", *SETTINGS)
    takes_epilogue = False

    def infer(self, logits: Layout, *settings: Layout | None) -> Layout:
        self.require(
            logits.rank == 2 and logits.dtype in FLOATS and 0 < logits.shape[1] <= _LARGEST_VOCABULARY,
            f"the logits are {logits.dtype} with shape {logits.shape}; "
            f"give floats in the shape (rows, vocabulary), with 1 to {_LARGEST_VOCABULARY:,} in a row",
        )
        for (name, (dtype, _)), layout in zip(SETTINGS.items(), settings, strict=True):
            if layout is not None:
                self.require(
                    layout.dtype in (FLOATS if dtype == DType.f32 else (dtype,)) and same(layout.size, 1),
                    f"{name} {getattr(self, name)!r} is {layout.dtype} with shape {layout.shape}; "
                    f"give one value of {dtype}",
                )
        return Layout(DType.i32, Format.bfyx, logits.shape[:1])

    def output_format(self, input_format: Format) -> Format:
        return Format.bfyx

    def compute(self, logits: Array, *settings: Array | None) -> Array:
        seed, step, temperature, top_k, top_p = (
            default if x is None else x.item()
            for x, (_, default) in zip(settings, SETTINGS.values(), strict=True)
        )
        noise = evaluate(Noise("step", seed=int(seed) % 2**32), {"step": np.asarray(step)}, logits.shape[:1])
        rows = zip(np.where(np.isnan(logits), -np.inf, logits), noise, strict=True)
        return np.array([_drawn(row, x, temperature, int(top_k), top_p) for row, x in rows], np.int32)


def _drawn(logits: Array, noise: float, temperature: float, top_k: int, top_p: float) -> int:
    top = logits.max()
    if not (temperature > 0 and np.isfinite(top)):
        return int(logits.argmax())
    order = np.argsort(-logits)
    weights = np.where(logits == -np.inf, 0, np.exp((logits - top) / temperature))
    if 0 < top_k < len(logits):
        weights[logits < logits[order[top_k - 1]]] = 0
    if top_p < 1:
        sums = weights[order].cumsum()
        weights[logits < logits[order[np.argmax(sums >= top_p * sums[-1])]]] = 0
    sums = weights.cumsum()
    return int(np.argmax(sums > noise * sums[-1]))
