"""Operators that look along whole axes."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from cldnn import primitives as p
from cldnn.onnx.rules import reductions
from cldnn.onnx.rules.arithmetic import converted
from cldnn.onnx.value import Value
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.formulas import Combine
from cldnn.primitives.expr.derivatives import chain
from cldnn.primitives.expr.expression import Expr, call, real, select
from cldnn.torch.context import AtenContext, rule

Axes: TypeAlias = Sequence[int] | int | None
"""None, or none, stands for all."""

_OPERATORS = {
    **dict.fromkeys(("amax", "max", "any"), "ReduceMax"),
    **dict.fromkeys(("amin", "min"), "ReduceMin"),
    "sum": "ReduceSum",
    "mean": "ReduceMean",
    "prod": "ReduceProd",
}


def _axes_of(x: Value, axes: Axes) -> list[int]:
    listed = [axes] if isinstance(axes, int) else axes
    return sorted(axis % x.rank for axis in listed) if listed and x.rank else [*range(x.rank)]


def _name(g: AtenContext) -> str:
    return str(g.node.target.overloadpacket.__name__)


@rule("amax", "amin", "any", "sum.dim_IntList", "mean.dim", "prod.dim_int", "prims.sum", "prims.prod")
def reduce(g: AtenContext, x: Value, axes: Axes = None, *unused: Any) -> Value:
    is_idle = _name(g) == "any" and axes == []
    x, folded = converted(g, x, g.result.dtype), [] if is_idle else _axes_of(x, axes)
    found = g.by_onnx(_OPERATORS[_name(g)], x, folded, keepdims=1) if folded else x
    return g.reshape(found, g.result.shape)


@rule("sum.default", "mean.default", "prod.default", "max.default", "min.default")
def reduce_all(g: AtenContext, x: Value, *unused: Any) -> Value:
    return reduce(g, x)


@rule("argmax", "argmin")
def arg_extreme(g: AtenContext, x: Value, axis: int | None, *unused: Any) -> Value:
    return g.reshape(_first_extreme(g, x, axis), g.results[-1].shape)  # type: ignore[union-attr]


@rule("max.dim", "min.dim")
def extreme(g: AtenContext, x: Value, axis: int, *unused: Any) -> list[Value]:
    return [reduce(g, x, axis), arg_extreme(g, x, axis)]


def _first_extreme(g: AtenContext, x: Value, axis: int | None) -> Value:
    if axis is None or not x.rank:
        x, axis = g.reshape(x, [x.size]), 0
    return g.by_onnx("ArgMax" if "max" in _name(g) else "ArgMin", x, axis=axis, keepdims=1)


@rule("var.correction", "var_mean.correction", "prims.var")
def variance(g: AtenContext, x: Value, axes: Axes, correction: float | None, *unused: Any) -> list[Value]:
    folded = _axes_of(x, axes)
    count = real(math.prod(x.shape[axis] for axis in folded))
    mean = _folded(g, "add", x.read, x, folded) / count
    squares = _folded(g, "add", (x.read - mean) * (x.read - mean), x, folded)
    spread = squares / call("max", count - (1 if correction is None else correction), 0)
    return [_as_result(g, term) for term in (spread, mean)[: len(g.results)]]


@rule("linalg_vector_norm")
def norm(g: AtenContext, x: Value, order: float, axes: Axes, *unused: Any) -> Value:
    size, folded = call("abs", x.read), _axes_of(x, axes)
    if math.isinf(order):
        return _as_result(g, _folded(g, "max" if order > 0 else "min", size, x, folded))
    terms: dict[float, Expr] = {0: call("ne", size, 0), 1: size, 2: size * size}
    total = _folded(g, "add", terms.get(order, call("pow", size, order)), x, folded)
    return _as_result(
        g, total if order in (0, 1) else call("sqrt", total) if order == 2 else call("pow", total, 1 / order)
    )


def _folded(g: AtenContext, combine: Combine, term: Expr, x: Value, axes: Sequence[int]) -> Expr:
    return g.fold(combine, term, x.shape, axes, keep_axes=True).read


def _as_result(g: AtenContext, term: Expr) -> Value:
    return g.reshape(g.map(term, g.result.dtype), g.result.shape)


@rule("cumsum", "cumprod")
def cumulative(g: AtenContext, x: Value, axis: int, *unused: Any) -> Value:
    x = converted(g, x, g.result.dtype)
    return g.add(p.Cumulative, x, _name(g).removeprefix("cum"), axis) if x.rank else x


@rule("topk")
def top_k(g: AtenContext, x: Value, k: int, axis: int, largest: bool, *unused: Any) -> list[Value]:
    if not x.rank:
        return [x, g.constant(0, DType.i64)]
    return reductions.top_k(g, x, k, axis=axis, largest=largest)


@rule("sort.default", "sort.stable")
def sort(g: AtenContext, x: Value, *others: Any) -> list[Value]:
    *_, axis, descending = others
    return top_k(g, x, x.shape[axis] if x.rank else 1, axis, descending)


@rule("_softmax", "_log_softmax")
def softmax(g: AtenContext, x: Value, axis: int, *unused: Any) -> Value:
    rows = g.reshape(converted(g, x, g.result.dtype), x.shape or (1,))
    return g.reshape(g.by_onnx("LogSoftmax" if "log" in _name(g) else "Softmax", rows, axis=axis), x.shape)


@rule("_safe_softmax")
def safe_softmax(g: AtenContext, x: Value, axis: int, *unused: Any) -> Value:
    highest = _folded(g, "max", x.read, x, _axes_of(x, axis))
    return g.as_result(select(call("ne", highest, -math.inf), softmax(g, x, axis).read, 0))


@rule("_softmax_backward_data")
def softmax_backward(g: AtenContext, grad: Value, y: Value, axis: int, *unused: Any) -> Value:
    return g.as_result(chain(grad.read - _folded(g, "add", grad.read * y.read, y, _axes_of(y, axis)), y.read))
