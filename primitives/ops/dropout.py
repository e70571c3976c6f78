"""Dropout, with a counter-based random generator."""

import zlib
from dataclasses import dataclass
from functools import partial

import numpy as np

from cldnn.primitives.core.arguments import fraction, integer
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.formulas import Formula
from cldnn.primitives.core.kinds import Elementwise
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sources import RUN
from cldnn.primitives.expr.expression import Expr, Noise, Read, call, select
from cldnn.primitives.ops.activation import Activation


@dataclass(frozen=True)
class Dropout(Elementwise):
    """Zeroes each value with probability `rate`, and scales the others to keep the mean.

    The choice depends on the seed, the id, the position and the number of the run, and on no device.
    It is recomputed for the gradient, so no mask is stored.
    """

    input: NodeId
    rate: float = 0.5
    seed: int = 0

    def normalise(self) -> None:
        self._coerce("rate", fraction)
        self._coerce("seed", partial(integer, least=0))

    def infer(self, input: Layout) -> Layout:
        return input

    def keeps(self, seed: Expr | None = None) -> Expr:
        # On the noise's own grid, the threshold is the same in f32 as in float64.
        return call("ge", Noise(RUN, seed=seed or self._stream), round(self.rate * 2**24) / 2**24)

    def expression(self, seed: Expr | None = None) -> Expr:
        return select(self.keeps(seed), Read(self.input) * (1 / (1 - self.rate)), 0)

    def expand(self, g: Builder) -> Primitive:
        """With its seed as data, so that a model's layers share their kernels."""
        term = self.expression(Read(g.constant(np.uint32(self._stream).view(np.int32))))
        return Formula(self.id, g.inputs_of(term), term, g[self.id], keeps_dtype=False)

    @property
    def _stream(self) -> int:
        return zlib.crc32(f"{self.seed} {self.id!a}".encode())

    def for_inference(self) -> Primitive:
        return Activation(self.id, self.input, "none")
