"""What the `*GradWeights` primitives share: their checks and their update rule."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

from cldnn.primitives.core.arguments import flag
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sources import LEARNING_RATE, MOMENTUM, WEIGHT_DECAY
from cldnn.primitives.expr.expression import RESULT, Expr, Read


@dataclass(frozen=True)
class GradWeights(Primitive):
    """Updates a layer's weights and bias in place, from its input and its output's gradient.

        step = lr * (gradient + weight_decay * weights) + momentum * previous
        weights -= step;  previous = step

    The momentum term exists where a `prev` buffer is given. The bias has no decay.
    Inputs are in the order: input, grad, weights, bias, previous weights' step, previous bias's step.
    """

    input: NodeId
    grad: NodeId

    _: KW_ONLY
    output_gradient: bool = False
    """Update nothing, and give the gradient of the weights as the node's value."""

    @property
    def weight_state(self) -> tuple[NodeId, ...]:
        return tuple(id for id in self.input_ids[2::2] if id is not None)

    @property
    def bias_state(self) -> tuple[NodeId, ...]:
        return tuple(id for id in self.input_ids[3::2] if id is not None)

    @property
    def takes_epilogue(self) -> bool:  # type: ignore[override]
        return self.output_gradient

    @property
    def weight_ids(self) -> tuple[NodeId, ...]:
        return self.weight_state

    @property
    def filter_ids(self) -> tuple[NodeId, ...]:
        return self.weight_state

    @property
    def shape_ids(self) -> tuple[NodeId, ...]:
        return self.weight_state if self.output_gradient else ()

    @property
    def fixes_dtype(self) -> bool:
        return True

    def output_format(self, input_format: Format) -> Format:
        return Format.yxfb

    def normalise(self) -> None:
        self._coerce("output_gradient", flag)
        _, _, _, bias, _, previous_bias = self.input_ids
        state = (*self.weight_state, *self.bias_state)
        self.require(bias is not None or previous_bias is None, "prev_bias_grad needs a bias; give one")
        self.require(
            self.output_gradient or len(set(state) - {self.input, self.grad}) == len(state),
            f"it would update one buffer twice, or one that it sums over; give {state} a MutableData each",
        )
        self.require(
            not self.output_gradient or len(state) == 1,
            "with output_gradient nothing is updated; leave out the bias and the prev buffers",
        )

    def forward(self, input: Layout, weights: Layout, bias: Layout | None) -> Layout:
        """The output of the layer that is being trained."""
        raise NotImplementedError

    def infer(self, input: Layout, grad: Layout, weights: Layout, *state: Layout | None) -> Layout:
        self.require_same_dtype(input, grad)
        bias, *previous = state
        output = self.forward(input, weights, bias)
        self.require(
            grad.shape == output.shape,
            f"grad {self.grad!r} has shape {grad.shape}; give it the layer's output shape, {output.shape}",
        )
        for name, step, parameter in zip(self.input_fields[4:], previous, (weights, bias), strict=True):
            if step is not None and parameter is not None:
                self.require_parameter(name, step, input)
                self.require(
                    step.shape == parameter.shape,
                    f"{name} {getattr(self, name)!r} has shape {step.shape}; make it {parameter.shape}",
                )
        return weights

    def updates(self) -> Mapping[NodeId, Expr]:
        if self.output_gradient:
            return {}
        decay = Read(WEIGHT_DECAY) * Read(self.weight_state[0])
        return _descent(RESULT + decay, *self.weight_state) | _descent(RESULT, *self.bias_state)

    def compute_for(self, target: NodeId, inputs: list[Array | None]) -> Array:
        input, grad, weights = inputs[:3]
        assert grad is not None
        return sum_per_feature(grad) if target in self.bias_state else self.compute(input, grad, weights)


def sum_per_feature(array: Array) -> Array:
    total: Array = array.sum((0, *range(2, array.ndim)))
    return total


def _descent(
    gradient: Expr, parameter: NodeId | None = None, previous: NodeId | None = None
) -> dict[NodeId, Expr]:
    if parameter is None:
        return {}
    step = Read(LEARNING_RATE) * gradient
    if previous is None:
        return {parameter: Read(parameter) - step}
    step += Read(MOMENTUM) * Read(previous)
    return {parameter: Read(parameter) - step, previous: step}
