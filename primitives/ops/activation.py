"""Activation functions and their gradients."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import auto
from functools import partial

from cldnn.primitives.core.arguments import real
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.enums import Choice
from cldnn.primitives.core.kinds import Elementwise, Requantizing
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import Gradients, NodeId
from cldnn.primitives.expr.derivatives import differentiate
from cldnn.primitives.expr.expression import Expr, Read, call, clamp, select


class ActivationFunction(Choice):
    none = auto()
    relu = auto()
    leaky_relu = auto()
    bounded_relu = auto()
    lu_bounded_relu = auto()
    clamp = auto()
    elu = auto()
    softrelu = auto()
    logistic = auto()
    tanh = auto()
    gelu = auto()
    gelu_tanh = auto()
    silu = auto()
    mish = auto()
    hard_sigmoid = auto()
    hard_swish = auto()
    linear = auto()
    abs = auto()
    negative = auto()
    square = auto()
    sqrt = auto()
    rsqrt = auto()
    exp = auto()
    log = auto()
    log2 = auto()
    sin = auto()
    cos = auto()
    tan = auto()
    asin = auto()
    acos = auto()
    atan = auto()
    sinh = auto()
    cosh = auto()
    asinh = auto()
    acosh = auto()
    atanh = auto()
    erf = auto()
    sign = auto()
    round = auto()
    floor = auto()
    ceil = auto()
    not_ = "not"


def _gelu_tanh(x: Expr) -> Expr:
    # (1 + tanh(u)) / 2 is logistic(2u), which does not cancel for negative u.
    return x * call("logistic", math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))


_QUICK_GELU = 1.595015, 0.07401192, -0.0007031315


def quick_gelu(x: Expr) -> Expr:
    """Within 3e-5 of GELU, in half the instructions. The polynomial is a minimax fit up to x = 6."""
    return x * call("logistic", x * _in_squares(x, *_QUICK_GELU))


def quick_gelu_slope(x: Expr) -> Expr:
    """The derivative of `quick_gelu`, which is within 2e-4 of GELU's."""
    a, b, c = _QUICK_GELU
    gate = call("logistic", x * _in_squares(x, a, b, c))
    return gate * (1 + x * (1 - gate) * _in_squares(x, a, 3 * b, 5 * c))


def _in_squares(x: Expr, a: float, b: float, c: float) -> Expr:
    square = call("min", x * x, 36.0)
    return a + square * (b + square * c)


# A formula's signature says which of `a` and `b` it takes, and their defaults.
# A function that is not listed is the scalar function of its name.
_FORMULAS: dict[str, Callable[..., Expr]] = {
    "none": lambda x: x,
    "leaky_relu": lambda x, a=0.01: select(call("gt", x, 0), x, x * a),
    "bounded_relu": lambda x, a: call("min", call("relu", x), a),
    "lu_bounded_relu": lambda x, a, b: clamp(x, b, a),
    "clamp": lambda x, a=-math.inf, b=math.inf: clamp(x, a, b),
    "elu": lambda x, a=1.0: select(call("gt", x, 0), x, call("expm1", x) * a),
    "tanh": lambda x, a=1.0, b=1.0: call("tanh", x * b) * a,
    "gelu": lambda x: 0.5 * x * call("erfc", x * -math.sqrt(0.5)),
    "gelu_tanh": _gelu_tanh,
    "silu": lambda x: x * call("logistic", x),
    "mish": lambda x: x * call("tanh", call("softrelu", x)),
    "hard_sigmoid": lambda x, a=0.2, b=0.5: clamp(x * a + b, 0, 1),
    "hard_swish": lambda x: x * clamp(x * (1 / 6) + 0.5, 0, 1),
    "linear": lambda x, a=1.0, b=0.0: x * a + b,
    "square": lambda x: x * x,
}


@dataclass(frozen=True)
class Activation(Elementwise, Requantizing):
    """Applies one function to every element. For `leaky_relu`, `a` may name a vector of slopes."""

    input: NodeId
    function: ActivationFunction | str
    a: float | NodeId | None = None
    b: float | None = None

    @property
    def input_fields(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("input", "a") if isinstance(self.a, str) else ("input",)

    def normalise(self) -> None:
        self._choose("function", ActivationFunction)
        accepted = inspect.signature(_FORMULAS.get(self.function, lambda x: x)).parameters
        for name in "ab":
            if getattr(self, name) is None:
                needed = name in accepted and accepted[name].default is inspect.Parameter.empty
                self.require(not needed, f"{self.function} has no default for {name}; give it a value")
                continue
            self.require(name in accepted, f"{self.function} takes no parameter {name}; leave it out")
            if not (self.function == "leaky_relu" and isinstance(self.a, str)):
                self._coerce(name, real)
        if isinstance(self.a, float) and self.b is not None:
            low, high = {"clamp": (self.a, self.b), "lu_bounded_relu": (self.b, self.a)}.get(
                self.function, (0, 0)
            )
            self.require(low <= high, f"{self.function}'s lower bound {low} is above {high}; swap a and b")

    def infer(self, input: Layout, slopes: Layout | None = None) -> Layout:
        if slopes is not None:
            self.require_per_feature(input, a=slopes)
        return input

    def expression(self) -> Expr:
        a = Read(self.a, per_feature=True) if isinstance(self.a, str) else self.a
        given = {name: value for name, value in (("a", a), ("b", self.b)) if value is not None}
        formula = _FORMULAS.get(self.function, partial(call, str(self.function)))
        return formula(Read(self.input), **given)

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        if (
            self.function == ActivationFunction.gelu
            and g[grad].dtype == DType.f32
            and not g.primitives[self.input].fixes_dtype
        ):
            # By name, so that mixed precision can put a quicker form in its place.
            return [(self.input, g.add(ActivationGrad, self.input, grad, self.function))]
        return super().gradient(g, grad)


@dataclass(frozen=True)
class ActivationGrad(Elementwise):
    """The gradient of an activation's input, from that input and the gradient of its output."""

    input: NodeId
    grad: NodeId
    function: ActivationFunction | str
    a: float | NodeId | None = None
    b: float | None = None

    @property
    def input_fields(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("input", "grad", "a") if isinstance(self.a, str) else ("input", "grad")

    @property
    def _forward(self) -> Activation:
        return Activation(self.id, self.input, self.function, self.a, self.b)

    def __post_init__(self) -> None:
        object.__setattr__(self, "function", self._forward.function)
        super().__post_init__()

    def normalise(self) -> None:
        self.expression()  # It refuses a function that has no derivative.

    def infer(self, input: Layout, grad: Layout, slopes: Layout | None = None) -> Layout:
        self.require_gradient_of(input, grad)
        return self._forward.infer(input, slopes)

    def expression(self) -> Expr:
        gradients = differentiate(self._forward.expression(), Read(self.grad))
        self.require(Read(self.input) in gradients, f"{self.function} has no gradient; use another function")
        return gradients[Read(self.input)]
