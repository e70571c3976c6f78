"""Batch, layer and group norms, and their gradients."""

import math
from collections.abc import Sequence
from typing import Any

from cldnn import primitives as p
from cldnn.onnx.rules.arithmetic import converted
from cldnn.onnx.value import Value
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.expr.expression import Expr, Operand, Read, call, number, ratio, real
from cldnn.primitives.ops.batch_norm import input_gradient
from cldnn.torch.context import AtenContext, rule


def _per_feature(x: Value | None, default: float = 0) -> Expr:
    return number(default) if x is None else Read(x.id, per_feature=True)


def _feature_sums(g: AtenContext, term: Expr, x: Value) -> Value:
    return g.value(g.builder.sum_per_feature(term, x.shape))


def _wide(g: AtenContext, term: Expr, like: Value) -> Value:
    return g.value(g.builder.f32(term, like.shape))


def _results(g: AtenContext, first: Value | None, *terms: Operand) -> list[Value | None]:
    return [
        first,
        *(
            x and g.as_result(term, at)
            for at, (x, term) in enumerate(zip(g.results[1:], terms, strict=False), 1)
        ),
    ]


@rule("_native_batch_norm_legit_no_training")
def batch_norm(
    g: AtenContext,
    x: Value,
    scale: Value | None,
    shift: Value | None,
    mean: Value,
    variance: Value,
    *numbers: float,
) -> list[Value | None]:
    return [g.add(p.BatchNorm, x, mean, variance, scale, shift, numbers[-1]), None, None]


@rule("_native_batch_norm_legit.no_stats")
def batch_norm_alone(
    g: AtenContext, x: Value, scale: Value | None, shift: Value | None, *rest: Any
) -> list[Value | None]:
    return batch_norm_training(g, x, scale, shift, None, None, *rest)


@rule("_native_batch_norm_legit_functional")
def batch_norm_training(
    g: AtenContext,
    x: Value,
    scale: Value | None,
    shift: Value | None,
    old_mean: Value | None,
    old_variance: Value | None,
    trains: bool,
    momentum: float,
    epsilon: float,
) -> list[Value | None]:
    """After the output: the batch's mean and inverse deviation, and the new running statistics."""
    if old_mean and old_variance and not trains:
        return [*batch_norm(g, x, scale, shift, old_mean, old_variance, epsilon), old_mean, old_variance]
    count = x.size // x.shape[1]
    mean = _wide(g, (total := _feature_sums(g, x.read, x)).read / count, total)
    centred = x.read - _per_feature(mean)
    variance = _wide(g, _feature_sums(g, centred * centred, x).read / count, mean)
    terms = [mean.read, call("rsqrt", variance.read + epsilon)]
    if old_mean and old_variance:
        observed = (old_mean, mean.read), (old_variance, variance.read * real(count) / (count - 1))
        terms += (old.read * (1 - momentum) + new * momentum for old, new in observed)
    return _results(g, g.add(p.BatchNorm, x, mean, variance, scale, shift, epsilon), *terms)


@rule("native_batch_norm_backward")
def batch_norm_backward(
    g: AtenContext,
    grad: Value,
    x: Value,
    scale: Value | None,
    running_mean: Value | None,
    running_variance: Value | None,
    mean: Value | None,
    spread: Value | None,
    trains: bool,
    epsilon: float,
    *unused: Any,
) -> list[Value | None]:
    inverse = _per_feature(spread) if trains else call("rsqrt", _per_feature(running_variance) + epsilon)
    normalised = (x.read - _per_feature(mean if trains else running_mean)) * inverse
    of_shift, of_scale = (_feature_sums(g, term, x) for term in (grad.read, grad.read * normalised))
    factor = inverse * _per_feature(scale, 1)
    sums = _per_feature(of_shift), _per_feature(of_scale)
    of_x = (
        input_gradient(grad.read, normalised, factor, *sums, x.size // x.shape[1])
        if trains
        else grad.read * factor
    )
    return _results(g, g.compute(of_x, x.shape, x.dtype), of_scale.read, of_shift.read)


@rule("native_layer_norm")
def layer_norm(
    g: AtenContext, x: Value, shape: Sequence[int], scale: Value | None, shift: Value | None, epsilon: float
) -> list[Value | None]:
    axes = range(x.rank - len(shape), x.rank)
    return _results(
        g, g.add(p.LayerNorm, x, scale, shift, axes[0], epsilon), *_statistics(g, x, axes, epsilon)
    )


@rule("native_layer_norm_backward")
def layer_norm_backward(
    g: AtenContext,
    grad: Value,
    x: Value,
    shape: Sequence[int],
    mean: Value,
    spread: Value,
    scale: Value | None,
    *unused: Any,
) -> list[Value | None]:
    rows, axes = range(x.rank - len(shape)), range(x.rank - len(shape), x.rank)
    normalised, scaled = (
        (x.read - mean.read) * spread.read,
        grad.read if scale is None else grad.read * scale.read,
    )
    sums = (g.fold("add", term, x.shape, axes, keep_axes=True).read for term in (scaled, scaled * normalised))
    of_x = g.compute(
        input_gradient(scaled, normalised, spread.read, next(sums), next(sums), math.prod(shape)),
        x.shape,
        x.dtype,
    )
    return _results(
        g, of_x, *(g.fold("add", term, x.shape, rows).read for term in (grad.read * normalised, grad.read))
    )


@rule("native_group_norm")
def group_norm(
    g: AtenContext, x: Value, scale: Value | None, shift: Value | None, *numbers: Any
) -> list[Value | None]:
    batch, *_, groups, epsilon = numbers
    rows = g.reshape(x, (batch, groups, x.size // (batch * groups)))
    statistics = (g.map(term, DType.f32) for term in _statistics(g, rows, [2], epsilon))
    return [
        g.add(p.GroupNorm, x, scale, shift, groups, epsilon),
        *(
            converted(g, g.reshape(own, like.shape), like.dtype)
            for own, like in zip(statistics, filter(None, g.results[1:]), strict=True)
        ),
    ]


def _statistics(g: AtenContext, x: Value, axes: Sequence[int], epsilon: float) -> tuple[Expr, Expr]:
    """The mean and the inverse deviation."""

    def mean_of(term: Expr) -> Expr:
        share = ratio(1, math.prod(x.shape[axis] for axis in axes))
        return g.fold("add", term, x.shape, axes, keep_axes=True).read * share

    centred = x.read - (mean := mean_of(x.read))
    return mean, call("rsqrt", mean_of(centred * centred) + epsilon)
