"""Functions of one tensor, element by element."""

from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias, cast

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.value import Value
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.expr.expression import Expr, call, clamp, select, to_integer

_ACTIVATIONS = {
    **{
        operator: operator.lower()
        for operator in [
            "Abs",
            "Acos",
            "Acosh",
            "Asin",
            "Asinh",
            "Atan",
            "Atanh",
            "Ceil",
            "Cos",
            "Cosh",
            "Erf",
            "Exp",
            "Floor",
            "Log",
            "Mish",
            "Relu",
            "Round",
            "Sign",
            "Sin",
            "Sinh",
            "Sqrt",
            "Tan",
            "Tanh",
        ]
    },
    "HardSwish": "hard_swish",
    "Neg": "negative",
    "Sigmoid": "logistic",
    "Softplus": "softrelu",
}
_FORMULAS: dict[str, Callable[[Expr], Expr]] = {
    "Expm1": partial(call, "expm1"),
    "Log1p": partial(call, "log1p"),
    "Reciprocal": lambda x: 1 / x,
    "Softsign": lambda x: x / (call("abs", x) + 1),
}


Parametric: TypeAlias = Literal[
    "Affine",
    "Elu",
    "HardSigmoid",
    "LeakyRelu",
    "ParametricSoftplus",
    "Relu",
    "ScaledTanh",
    "Selu",
    "Sigmoid",
    "Softplus",
    "Softsign",
    "Tanh",
    "ThresholdedRelu",
]
"""The activations that other operators name in their attributes."""
PARAMETRIC: dict[str, tuple[Callable[..., Expr], tuple[float, ...]]] = {
    "Affine": (lambda x, a, b: x * a + b, (1, 0)),
    "Elu": (lambda x, a: select(call("gt", x, 0), x, call("expm1", x) * a), (1,)),
    "HardSigmoid": (lambda x, a, b: clamp(x * a + b, 0.0, 1.0), (0.2, 0.5)),
    "LeakyRelu": (lambda x, a: select(call("gt", x, 0), x, x * a), (0.01,)),
    "ParametricSoftplus": (lambda x, a, b: call("softrelu", x * b) * a, (1, 1)),
    "Relu": (partial(call, "relu"), ()),
    "ScaledTanh": (lambda x, a, b: call("tanh", x * b) * a, (1, 1)),
    "Selu": (lambda x, a, b: select(call("gt", x, 0), x, call("expm1", x) * a) * b, (1.67326319, 1.05070102)),
    "Sigmoid": (partial(call, "logistic"), ()),
    "Softplus": (partial(call, "softrelu"), ()),
    "Softsign": (_FORMULAS["Softsign"], ()),
    "Tanh": (partial(call, "tanh"), ()),
    "ThresholdedRelu": (lambda x, a: select(call("gt", x, a), x, 0), (1,)),
}
"""Each one's function, and the defaults of its parameters."""


def activated(name: str, *parameters: float | None) -> Callable[[Expr], Expr]:
    function, defaults = PARAMETRIC[name]
    chosen = [
        own if given is None else given
        for own, given in zip(defaults, (*parameters, None, None), strict=False)
    ]
    return lambda x: function(x, *chosen)


@rule(*_ACTIVATIONS)
def activation(g: Context, x: Value) -> Value:
    function = _ACTIVATIONS[g.operator]
    return (
        g.add(p.Activation, x, function) if x.is_float else g.map(to_integer(call(function, x.read)), x.dtype)
    )


@rule(*_FORMULAS)
def formula(g: Context, x: Value) -> Value:
    return g.map(_FORMULAS[g.operator](x.read), x.dtype)


@rule("LeakyRelu", "Elu")
def with_slope(g: Context, x: Value, *, alpha: float) -> Value:
    return g.add(p.Activation, x, "elu" if g.operator == "Elu" else "leaky_relu", alpha)


@rule("HardSigmoid")
def hard_sigmoid(g: Context, x: Value, *, alpha: float, beta: float) -> Value:
    return g.add(p.Activation, x, "hard_sigmoid", alpha, beta)


@rule("Gelu")
def gelu(g: Context, x: Value, *, approximate: Literal["none", "tanh"]) -> Value:
    return g.add(p.Activation, x, "gelu" if approximate == "none" else "gelu_tanh")


@rule("Selu")
def selu(g: Context, x: Value, *, alpha: float, gamma: float) -> Value:
    return g.add(p.Activation, g.add(p.Activation, x, "elu", alpha), "linear", gamma)


@rule("Celu")
def celu(g: Context, x: Value, *, alpha: float) -> Value:
    return g.map(select(call("gt", x.read, 0), x.read, call("expm1", x.read / alpha) * alpha), x.dtype)


@rule("Swish")
def swish(g: Context, x: Value, *, alpha: float) -> Value:
    return g.map(x.read * call("logistic", x.read * alpha), x.dtype)


@rule("ThresholdedRelu")
def thresholded_relu(g: Context, x: Value, *, alpha: float) -> Value:
    return g.map(select(call("gt", x.read, alpha), x.read, 0), x.dtype)


@rule("Shrink")
def shrink(g: Context, x: Value, *, bias: float, lambd: float) -> Value:
    bias = int(bias) if bias.is_integer() and not x.is_float else bias  # Integers then stay exact.
    shrunk = select(
        call("lt", x.read, -lambd), x.read + bias, select(call("gt", x.read, lambd), x.read - bias, 0)
    )
    return g.map(shrunk if x.is_float else to_integer(shrunk), x.dtype)


@rule("PRelu")
def prelu(g: Context, x: Value, slope: Value) -> Value:
    return g.map(select(call("gt", x.read, 0), x.read, x.read * slope.read), x.dtype)


@rule("Clip")
def clip(g: Context, x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    def limit(given: Value | float | None) -> Expr | float | None:
        if not isinstance(given, Value):
            return given
        return g.reshape(given, ()).read if (known := g.known(given)) is None else known.item()

    low, high = limit(min), limit(max)
    if isinstance(low, float) and isinstance(high, float) and low <= high:
        return g.add(p.Activation, x, "clamp", low, high)
    value = x.read if low is None else call("max", x.read, low)
    return g.map(value if high is None else call("min", value, high), x.dtype)


@rule("Dropout")
def dropout(
    g: Context, x: Value, ratio: float | None = None, training_mode: bool = False, *, seed: int | None = None
) -> list[Value]:
    mask_dtype = DType.bool if g.version >= 10 else x.dtype
    if not training_mode or ratio == 0:
        return [x, g.compute(1, x.shape, mask_dtype)]
    rate = 0.5 if ratio is None else ratio
    dropped = g.add(p.Dropout, x, rate, (seed or 0) % 2**32)
    keeps = cast(p.Dropout, g.builder.primitives[dropped.id]).keeps()
    return [dropped, g.compute(keeps, x.shape, mask_dtype)]
