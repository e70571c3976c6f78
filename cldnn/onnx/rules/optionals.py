"""Values that may be absent. One that is present stands for itself."""

import onnx

from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.value import Value, empty
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.limits import MAX_RANK

_ABSENT = empty((0,) * MAX_RANK, DType.bool)
"""As an empty tensor that no model has a use for, it passes through branches and loops like any other."""


@rule("Optional")
def optional(g: Context, x: Value = _ABSENT, *, type: onnx.TypeProto | None = None) -> Value:
    return x


@rule("OptionalHasElement")
def has_element(g: Context, x: Value = _ABSENT) -> Value:
    return g.constant(x != _ABSENT)


@rule("OptionalGetElement")
def element(g: Context, x: Value) -> Value:
    if x == _ABSENT:
        raise Error("the optional is empty; test it with OptionalHasElement first")
    return x
