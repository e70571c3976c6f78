"""Matrix products and their gradients."""

import math
from dataclasses import dataclass, replace

from cldnn.primitives.core.arguments import flag
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.kinds import Weighted
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import Gradients, NodeId, Primitive
from cldnn.primitives.core.sizes import same, same_shape
from cldnn.primitives.expr.expression import Read
from cldnn.primitives.ops.eltwise import broadcast
from cldnn.primitives.ops.grad_weights import GradWeights
from cldnn.primitives.ops.movement import Reshape


@dataclass(frozen=True)
class FullyConnected(Weighted):
    """Flattens each sample in logical order and multiplies it by weights `(out, in)`."""

    def infer(self, input: Layout, weights: Layout, bias: Layout | None) -> Layout:
        self.require(input.rank >= 2, f"the input {input.shape} has no batch axis; reshape it to (batch, in)")
        self.require_parameter("weights", weights, input)
        depth = math.prod(input.shape[1:])
        self.require(
            same_shape(weights.shape[1:], (depth,)),
            f"weights {self.weights!r} have shape {weights.shape} but each sample of the input "
            f"{input.shape} has {depth} values; give weights of shape (out, {depth})",
        )
        output = replace(input, shape=(input.shape[0], weights.shape[0]))
        self.require_per_feature(output, bias=bias)
        return output

    def compute(self, input: Array, weights: Array, bias: Array | None) -> Array:
        product: Array = input.reshape(len(input), math.prod(input.shape[1:])) @ weights.T
        return product

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        yield (
            self.weights,
            g.add(FullyConnectedGradWeights, self.input, grad, self.weights, output_gradient=True),
        )
        yield from self.bias_gradient(g, grad)
        flat, shape = g.add(FullyConnectedGradInput, grad, self.weights), g[self.input].shape
        yield self.input, flat if len(shape) == 2 else g.add(Reshape, flat, shape)


@dataclass(frozen=True)
class FullyConnectedGradInput(Primitive):
    """`grad @ weights`: the gradient of a fully connected layer's input, flat, as `(b, in)`."""

    grad: NodeId
    weights: NodeId

    input_fields = ("grad", "weights")

    @property
    def weight_ids(self) -> tuple[NodeId, ...]:
        return (self.weights,)

    def infer(self, grad: Layout, weights: Layout) -> Layout:
        self.require(
            grad.rank == weights.rank == 2 and grad.shape[1] == weights.shape[0],
            f"grad {grad.shape} and the weights {weights.shape} do not fit; give (batch, out) and (out, in)",
        )
        self.require_parameter("weights", weights, grad)
        return replace(grad, shape=(grad.shape[0], weights.shape[1]))

    def compute(self, grad: Array, weights: Array) -> Array:
        product: Array = grad @ weights
        return product


@dataclass(frozen=True)
class FullyConnectedGradWeights(GradWeights):
    """Updates a fully connected layer's weights and bias."""

    weights: NodeId
    bias: NodeId | None = None
    prev_weights_grad: NodeId | None = None
    prev_bias_grad: NodeId | None = None

    input_fields = ("input", "grad", "weights", "bias", "prev_weights_grad", "prev_bias_grad")

    def forward(self, input: Layout, weights: Layout, bias: Layout | None) -> Layout:
        return FullyConnected(self.id, self.input, self.weights, self.bias).infer(input, weights, bias)

    def compute(self, input: Array, grad: Array, weights: Array) -> Array:
        product: Array = grad.T @ input.reshape(len(input), math.prod(input.shape[1:]))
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
            same(a_depth, b_depth),
            f"a {rows} x {a_depth} matrix cannot multiply a {b_depth} x {columns} one; "
            "make the inner sizes equal, or set transpose_a or transpose_b",
        )
        return replace(a, shape=(*broadcast(a.shape[:-2], b.shape[:-2]), rows, columns))

    def compute(self, a: Array, b: Array) -> Array:
        product: Array = (a.mT if self.transpose_a else a) @ (b.mT if self.transpose_b else b)
        return product

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        a, b, flip_a, flip_b = self.a, self.b, self.transpose_a, self.transpose_b
        rows, of_rows = a, grad
        if g[b].rank == 2 and not flip_a:
            # One sum over all the rows, and not a matrix for each sample.
            rows, of_rows = (
                g.add(Reshape, x, (math.prod(g[x].shape[:-1]), g[x].shape[-1])) for x in (a, grad)
            )
        # This one first, since it is the last to need `a`, whose memory the other can then take.
        of_b = (
            g.add(Gemm, of_rows, rows, True, flip_a)
            if flip_b
            else g.add(Gemm, rows, of_rows, not flip_a, False)
        )
        of_a = g.add(Gemm, b, grad, flip_b, True) if flip_a else g.add(Gemm, grad, b, False, not flip_b)
        for input, product in ((a, of_a), (b, of_b)):
            yield from g.gather_gradients({Read(input): Read(product)}, g[product].shape)
