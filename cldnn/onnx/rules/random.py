"""Random numbers. They are new in each run, and with a seed each new network draws the same ones."""

import math
from typing import Literal

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.tensors import DTYPES, ElementType, FloatType
from cldnn.onnx.value import Value
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.expr.expression import Coordinate, call

_HALF_STEP = 2.0**-25
"""Of the noise's grid."""


@rule("RandomUniform", "RandomUniformLike")
def uniform(
    g: Context,
    like: Value | None = None,
    *,
    low: float,
    high: float,
    shape: list[int] | None = None,
    dtype: FloatType | None = None,
    seed: float | None = None,
) -> Value:
    return g.compute(g.noise(seed) * (high - low) + low, *_layout(like, shape, dtype))


@rule("RandomNormal", "RandomNormalLike")
def normal(
    g: Context,
    like: Value | None = None,
    *,
    mean: float,
    scale: float,
    shape: list[int] | None = None,
    dtype: FloatType | None = None,
    seed: float | None = None,
) -> Value:
    """By the Box-Muller transform."""
    radius = call("sqrt", call("log", g.noise(seed) + _HALF_STEP) * -2)
    return g.compute(
        radius * call("cos", g.noise(seed) * math.tau) * scale + mean, *_layout(like, shape, dtype)
    )


@rule("Bernoulli")
def bernoulli(
    g: Context, chances: Value, *, dtype: ElementType | None = None, seed: float | None = None
) -> Value:
    return g.compute(call("lt", g.noise(seed), chances.read), *_layout(chances, None, dtype))


@rule("Multinomial")
def multinomial(
    g: Context, logits: Value, *, dtype: Literal[6, 7], sample_size: int, seed: float | None = None
) -> Value:
    """A sample is the number of classes whose running total does not exceed its draw."""
    (batch, classes), row = logits.shape, Coordinate(0)
    chances = g.add(p.Softmax, g.value(g.builder.f32(logits.read, logits.shape)), 1)
    totals = g.add(p.Cumulative, chances, "sum", 1)
    draws = g.value(g.builder.f32(g.noise(seed) * totals.at((row, classes - 1)), (batch, sample_size)))
    is_passed = call("le", totals.at((row, Coordinate(2))), draws.at((row, Coordinate(1))))
    return g.fold(
        "add", call("whole", is_passed), (batch, sample_size, classes - 1), [2], dtype=DTYPES[dtype]
    )


def _layout(like: Value | None, shape: list[int] | None, dtype: int | None) -> tuple[tuple[int, ...], DType]:
    return like.shape if like else tuple(shape or ()), DTYPES[
        dtype
    ] if dtype else like.dtype if like else DType.f32
