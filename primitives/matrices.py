"""Matrix products."""

import math
from dataclasses import dataclass, replace

from cldnn.primitives.arguments import flag
from cldnn.primitives.dtypes import Array
from cldnn.primitives.eltwise import broadcast
from cldnn.primitives.layout import Layout
from cldnn.primitives.primitive import NodeId, Primitive, Weighted


@dataclass(frozen=True)
class FullyConnected(Weighted):
    """Flattens each sample in logical order and multiplies it by weights `(out, in)`."""

    def infer(self, input: Layout, weights: Layout, bias: Layout | None) -> Layout:
        self.require(input.rank >= 2, f"the input {input.shape} has no batch axis; reshape it to (batch, in)")
        self.require_parameter("weights", weights, input)
        depth = math.prod(input.shape[1:])
        self.require(
            weights.shape[1:] == (depth,),
            f"weights {self.weights!r} have shape {weights.shape} but each sample of the input "
            f"{input.shape} has {depth} values; give weights of shape (out, {depth})",
        )
        output = replace(input, shape=(input.shape[0], weights.shape[0]))
        self.require_per_feature(output, bias=bias)
        return output

    def compute(self, input: Array, weights: Array, bias: Array | None) -> Array:
        product: Array = input.reshape(len(input), -1) @ weights.T
        return product


@dataclass(frozen=True)
class Gemm(Primitive):
    """Multiplies the matrices in the last two axes. Leading axes broadcast as in NumPy."""

    a: NodeId
    b: NodeId
    transpose_a: bool = False
    transpose_b: bool = False

    input_fields = ("a", "b")

    @property
    def weight_ids(self) -> tuple[NodeId, ...]:
        return (self.b,)

    def normalise(self) -> None:
        self._coerce("transpose_a", flag)
        self._coerce("transpose_b", flag)

    def infer(self, a: Layout, b: Layout) -> Layout:
        self.require(
            min(a.rank, b.rank) >= 2,
            f"{a.shape} and {b.shape} are not both matrices; reshape a vector to (1, n) or (n, 1)",
        )
        self.require_same_dtype(a, b)
        rows, a_depth = a.shape[:-3:-1] if self.transpose_a else a.shape[-2:]
        b_depth, columns = b.shape[:-3:-1] if self.transpose_b else b.shape[-2:]
        self.require(
            a_depth == b_depth,
            f"a {rows} x {a_depth} matrix cannot multiply a {b_depth} x {columns} one; "
            "make the inner sizes equal, or set transpose_a or transpose_b",
        )
        return replace(a, shape=(*broadcast(a.shape[:-2], b.shape[:-2]), rows, columns))

    def compute(self, a: Array, b: Array) -> Array:
        product: Array = (a.mT if self.transpose_a else a) @ (b.mT if self.transpose_b else b)
        return product
