"""Operators that make a tensor out of numbers, or at random."""

from typing import Any

from cldnn.onnx.value import Value
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import is_symbolic
from cldnn.primitives.expr.expression import Coordinate, call, select
from cldnn.torch.context import Argument, AtenContext, require, rule


@rule(
    "empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided", "zeros_like"
)
def zeros(g: AtenContext, *unused: Any) -> Value:
    return scalar(g, 0)


@rule("scalar_tensor")
def scalar(g: AtenContext, value: Argument, *unused: Any) -> Value:
    if g.result.shape or isinstance(value, Value) or is_symbolic(value):
        return g.as_result(g.read(value))
    return g.constant(value, g.result.dtype)


@rule("full", "full_like", "fill")
def full(g: AtenContext, like: object, value: Argument, *unused: Any) -> Value:
    return scalar(g, value)


@rule("arange.start_step")
def arange(g: AtenContext, start: float, end: float, step: float, *unused: Any) -> Value:
    return g.as_result(Coordinate(0) * g.read(step) + g.read(start))


@rule("prims.iota")
def iota(g: AtenContext, length: int, start: int, step: int, *unused: Any) -> Value:
    return arange(g, start, length, step)


@rule("rand.default", "rand_like.default")
def uniform(g: AtenContext, *unused: Any) -> Value:
    require(g.result.dtype in (DType.f32, DType.f64), "in 16 bits")  # It might be rounded up to 1.
    return g.as_result(g.noise())


@rule("randn.default", "randn_like.default")
def normal(g: AtenContext, *unused: Any) -> Value:
    return g.by_onnx("RandomNormalLike", g.result, mean=0, scale=1)


@rule("bernoulli.default", "bernoulli.p", "bernoulli.Tensor")
def bernoulli(g: AtenContext, x: Value, *others: Any) -> Value:
    *chance, generator = others
    require(generator is None, "with a generator")
    return g.as_result(call("lt", g.noise(), g.read(chance[0] if chance else x, DType.f32)))


@rule("native_dropout")
def dropout(g: AtenContext, x: Value, rate: float, trains: bool | None) -> list[Value]:
    rate = 0 if trains is False else rate
    keeps = call("ge", g.noise(), rate)
    return [
        g.as_result(select(keeps, x.read * (1 / (1 - rate) if rate < 1 else 0), 0), 0),
        g.as_result(keeps, 1),
    ]
