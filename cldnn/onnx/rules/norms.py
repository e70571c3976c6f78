"""Normalisation. Whatever the `stash_type`, statistics are taken in f32, or in f64 if the input is that."""

import math
from collections.abc import Sequence
from typing import Literal

from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.arithmetic import converted
from cldnn.onnx.tensors import DTYPES, FloatType
from cldnn.onnx.value import Value
from cldnn.primitives import BatchNorm, GroupNorm, LayerNorm, Lrn, RmsNorm
from cldnn.primitives.composites.axes import axes_of, axis_of
from cldnn.primitives.expr.derivatives import root_of_sum
from cldnn.primitives.expr.expression import Coordinate, Expr, call, select


@rule("BatchNormalization")
def batch_norm(
    g: Context,
    x: Value,
    scale: Value,
    shift: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    spatial: Literal[1] = 1,
    training_mode: int = 0,
) -> list[Value]:
    if not x.size:  # As in PyTorch, an empty batch leaves the statistics as they are.
        return [x, mean, variance]
    shape, x = x.shape, g.reshape(x, (x.size, 1)) if x.rank == 1 else x
    y = g.reshape(
        g.add(BatchNorm, x, mean, variance, scale, shift, epsilon, training_mode, 1 - momentum), shape
    )
    if not training_mode:
        return [y]
    moments = zip((mean, variance), _moments(g, x, [0, *range(2, x.rank)]), strict=True)
    return [
        y,
        *(
            g.map(old.read * momentum + g.reshape(new, old.shape).read * (1 - momentum), old.dtype)
            for old, new in moments
        ),
    ]


@rule("LayerNormalization")
def layer_norm(
    g: Context,
    x: Value,
    scale: Value,
    shift: Value | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: FloatType,
) -> list[Value]:
    if not x.size:
        kept = x.shape[: axis_of(axis, x.shape)]
        undefined = g.compute(math.nan, (*kept, *[1] * (x.rank - len(kept))), DTYPES[stash_type])
        return [x, undefined, undefined]
    y = g.add(LayerNorm, x, scale, shift, axis, epsilon)
    mean, variance = _moments(g, x, range(axis_of(axis, x.shape), x.rank))
    dtype = DTYPES[stash_type]
    return [y, converted(g, mean, dtype), g.map(call("rsqrt", variance.read + epsilon), dtype)]


@rule("RMSNormalization")
def rms_norm(
    g: Context, x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: FloatType
) -> Value:
    return converted(g, g.add(RmsNorm, x, scale, None, axis, epsilon), scale.dtype)


@rule("InstanceNormalization", "GroupNormalization")
def group_norm(
    g: Context,
    x: Value,
    scale: Value,
    shift: Value,
    *,
    epsilon: float,
    num_groups: int | None = None,
    stash_type: FloatType = 1,
) -> Value:
    if not x.size:
        return x
    if num_groups and g.version < 21:
        group = [Coordinate(0) // (x.shape[1] // num_groups)]
        scale, shift = (g.compute(each.at(group), x.shape[1:2], x.dtype) for each in (scale, shift))
    return g.add(GroupNorm, x, scale, shift, num_groups, epsilon)


@rule("MeanVarianceNormalization")
def mean_variance_norm(g: Context, x: Value, *, axes: list[int], epsilon: float = 1e-9) -> Value:
    if not x.size:
        return x
    mean, variance = _moments(g, x, axes_of(axes or None, x.shape))
    return g.map((x.read - mean.read) / (root_of_sum(variance.read) + epsilon), x.dtype)


@rule("LRN")
def lrn(g: Context, x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    return g.add(Lrn, x, size, alpha, beta, bias)


@rule("LpNormalization")
def lp_norm(g: Context, x: Value, *, axis: int, p: Literal[1, 2]) -> Value:
    term = call("abs", x.read) if p == 1 else x.read * x.read
    total = g.fold("add", term, x.shape, [axis_of(axis, x.shape)], keep_axes=True).read
    return g.map(select(total, x.read / (total if p == 1 else call("sqrt", total)), 0), x.dtype)


def _moments(g: Context, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    def mean_of(term: Expr) -> Value:
        total = g.fold("add", term, x.shape, axes, keep_axes=True)
        return g.value(g.builder.f32(total.read / (x.size // total.size), total.shape))

    mean = mean_of(x.read)
    return mean, mean_of((x.read - mean.read) * (x.read - mean.read))
