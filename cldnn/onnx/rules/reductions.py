"""Operators that look along whole axes."""

import math

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.value import SizeInput, Value, empty
from cldnn.primitives.composites.axes import along, axes_of, axis_of, with_item
from cldnn.primitives.composites.ranking import first_extreme
from cldnn.primitives.core.dtypes import WIDE_INTEGERS, DType
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.expr.expression import (
    Coordinate,
    Expr,
    Read,
    call,
    real,
    select,
    to_integer,
)

# Each one's mode, and what it gives for no values.
_REDUCTIONS = {
    "ReduceL1": ("l1", 0),
    "ReduceL2": ("l2", 0),
    "ReduceLogSum": ("log_sum", -math.inf),
    "ReduceLogSumExp": ("log_sum_exp", -math.inf),
    "ReduceMax": ("max", -math.inf),
    "ReduceMean": ("mean", math.nan),
    "ReduceMin": ("min", math.inf),
    "ReduceProd": ("prod", 1),
    "ReduceSum": ("sum", 0),
    "ReduceSumSquare": ("sum_square", 0),
}
_LARGEST_EXACT_ROOT = 3e9
"""Just under the root of 2^63."""


def _integer_total(g: Context, term: Expr, x: Value, axes: Shape) -> Expr:
    return g.fold("add", term, x.shape, axes, keep_axes=True, dtype=DType.i64).read


def _integer_mean(g: Context, x: Value, axes: Shape) -> Value:
    count = math.prod(x.shape[axis] for axis in axes)
    return g.map(call("quotient", _integer_total(g, x.read, x, axes), count), x.dtype)


def _integer_log_sum(g: Context, x: Value, axes: Shape) -> Value:
    return g.map(to_integer(call("log", _integer_total(g, x.read, x, axes))), x.dtype)


def _integer_log_sum_exp(g: Context, x: Value, axes: Shape) -> Value:
    peak = g.fold("max", x.read, x.shape, axes, keep_axes=True, dtype=x.dtype).read
    wide = g.map(x.read, DType.i64).read
    rest = call("log", g.fold("add", call("exp", wide - peak), x.shape, axes, keep_axes=True).read)
    floor = peak + to_integer(rest)
    return g.map(select(call("lt", floor, 0), peak + to_integer(call("ceil", rest)), floor), x.dtype)


def _integer_l2(g: Context, x: Value, axes: Shape) -> Value:
    """Newton's method makes f32's root exact, as long as the squares fit in i64."""
    wide = g.map(x.read, DType.i64).read
    squares = _integer_total(g, wide * wide, x, axes)
    estimate = call("sqrt", g.fold("add", real(wide) * real(wide), x.shape, axes, keep_axes=True).read)
    root = call("max", to_integer(estimate), 1)
    for _ in range(2):
        root = g.map(call("max", (root + squares // root) // 2, 1), DType.i64).read
    root = select(call("gt", root * root, squares), root - 1, root)
    return g.map(select(call("lt", estimate, _LARGEST_EXACT_ROOT), root, to_integer(estimate)), x.dtype)


# Their results fit the input's type even where a sum on the way does not, and may exceed f32's 24 bits.
_ON_INTEGERS = {
    "mean": _integer_mean,
    "log_sum": _integer_log_sum,
    "log_sum_exp": _integer_log_sum_exp,
    "l2": _integer_l2,
}


@rule(*_REDUCTIONS)
def reduction(
    g: Context, x: Value, axes: list[int] | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Value:
    mode, of_nothing = _REDUCTIONS[g.operator]
    folded = axes_of(axes or ([] if noop_with_empty_axes else None), x.shape)
    if x.size and x.dtype in WIDE_INTEGERS and mode in _ON_INTEGERS:
        result = _ON_INTEGERS[mode](g, x, folded)
        return g.reshape(result, [n for axis, n in enumerate(result.shape) if keepdims or axis not in folded])
    if x.size:
        return g.add(p.Contract, x, mode, folded, keepdims)
    shape = [1 if axis in folded else n for axis, n in enumerate(x.shape) if keepdims or axis not in folded]
    return g.compute(max(of_nothing, 0) if x.dtype == DType.bool else of_nothing, shape, x.dtype)


@rule("ArgMax", "ArgMin")
def arg_extreme(g: Context, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
    axis = axis_of(axis, x.shape)
    last = x.shape[axis] - 1
    if select_last_index:
        x = g.compute(x.at(along(x.rank, axis, last - Coordinate(axis))), x.shape, x.dtype)
    index = g.value(first_extreme(g.builder, x.id, axis, "max" if g.operator == "ArgMax" else "min"))
    if select_last_index:
        index = g.map(last - index.read, DType.i64)
    return index if keepdims else g.reshape(index, with_item(x.shape, axis))


# Where any order is allowed, the sorted one serves too.
@rule("TopK")
def top_k(g: Context, x: Value, k: SizeInput, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Value]:
    if k == 0:
        return [empty(with_item(x.shape, axis_of(axis, x.shape), 0), dtype) for dtype in (x.dtype, DType.i64)]
    indices = g.add(p.TopK, x, k, axis, largest)
    return [g.add(p.GatherElements, x, indices, axis), indices]


@rule("CumSum", "CumProd")
def cumulative(g: Context, x: Value, axis: int, *, exclusive: int, reverse: int) -> Value:
    return g.add(p.Cumulative, x, "sum" if g.operator == "CumSum" else "prod", axis, exclusive, reverse)


@rule("Softmax", "LogSoftmax", "Hardmax")
def softmax(g: Context, x: Value, *, axis: int) -> Value:
    shape, axis = x.shape, axis_of(axis, x.shape)
    if g.version < 13:
        x = g.reshape(x, (*shape[:axis], math.prod(shape[axis:])))
    if g.operator == "Softmax":
        return g.reshape(g.add(p.Softmax, x, axis), shape)
    if g.operator == "Hardmax":
        value = call("eq", Read(first_extreme(g.builder, x.id, axis, "max")), Coordinate(axis))
    else:
        shifted = x.read - g.fold("max", x.read, x.shape, [axis], keep_axes=True).read
        # The peak's own 1 is kept apart, or it would swallow the rest where the peak is nearly certain.
        terms = select(shifted, call("exp", shifted), 0), call("eq", shifted, 0)
        rest, peaks = (g.fold("add", term, x.shape, [axis], keep_axes=True).read for term in terms)
        value = shifted - call("log1p", rest + (peaks - 1))
    return g.reshape(g.compute(value, x.shape, x.dtype), shape)
