"""Dropout, with a counter-based random generator."""

import zlib
from dataclasses import dataclass
from functools import partial

from cldnn.primitives.core.arguments import fraction, integer
from cldnn.primitives.core.kinds import Elementwise
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sources import RUN
from cldnn.primitives.expr.expression import Expr, Noise, Operand, Read, call, select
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

    @property
    def keeps(self) -> Expr:
        noise = Noise(RUN, seed=zlib.crc32(f"{self.seed} {self.id!a}".encode()))
        # On the noise's own grid, the threshold is the same in f32 as in float64.
        threshold = round(self.rate * 2**24) / 2**24
        return call("ge", noise, threshold)

    def applied(self, value: Operand) -> Expr:
        return select(self.keeps, value * (1 / (1 - self.rate)), 0)

    def expression(self) -> Expr:
        return self.applied(Read(self.input))

    def for_inference(self) -> Primitive:
        return Activation(self.id, self.input, "none")
