"""Constants of type double, which exporters write for Python's numbers and then cast down.

Devices compute in f32, so double arithmetic is folded on the host, and refused where an input reaches it.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from cldnn.onnx.context import Context
from cldnn.onnx.value import Double, Value
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.primitives.expr.functions import FUNCTIONS

_MOVING = {
    *("Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape"),
    *("Slice", "Split", "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where"),
}
_UNARY = ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Relu", "Round", "Sign", "Sin", "Sqrt", "Tanh")
_FOLDED: dict[str, Callable[..., Array]] = {
    **{operator: FUNCTIONS[operator.lower()] for operator in (*_UNARY, "Add", "Sub", "Mul", "Div", "Pow")},
    "Neg": np.negative,
    "Reciprocal": np.reciprocal,
    "Max": lambda *inputs: reduce(np.maximum, inputs),
    "Min": lambda *inputs: reduce(np.minimum, inputs),
    "Sum": lambda *inputs: reduce(np.add, inputs),
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
_ACCEPTING = {"Cast", "CastLike", "Loop", "Range", "Shape", "Size"}
"""Their rules take doubles as they are."""
_ACCEPTING_SETTINGS = {"Dropout", "Pow", "Resize"}
"""Their first input alone decides the result's type."""


def apply_rule(
    g: Context,
    rule: Callable[..., Any],
    inputs: Sequence[Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Any:
    """`arguments` are the node's `inputs`, as the rule takes them."""
    run = partial(rule, g, **keywords)
    if not any(isinstance(input, Double) for input in inputs) or g.operator in _ACCEPTING:
        return run(*arguments)
    if g.operator in _ACCEPTING_SETTINGS and not isinstance(inputs[0], Double):
        return run(*arguments)
    if g.operator in _MOVING:
        rounded = run(*arguments)
        bits = run(*(each.bits if isinstance(each, Double) else each for each in arguments))
        return [*map(Double.of, rounded, bits)] if isinstance(rounded, list) else Double.of(rounded, bits)
    if g.operator not in _FOLDED:
        raise Error("it cannot compute in double; cast its inputs to float, or export the model in float")
    arrays = [exact(g, input) for input in inputs]
    g.require_foldable(np.broadcast_shapes(*(array.shape for array in arrays)))
    with np.errstate(all="ignore"):
        return g.tensor(np.asarray(_FOLDED[g.operator](*arrays)))


def exact(g: Context, x: Value) -> Array:
    if (array := g.folded(x)) is None:
        raise Error("the type double is supported only for constants; export the model in float")
    return array
