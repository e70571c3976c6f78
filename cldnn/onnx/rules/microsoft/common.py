"""What ONNX Runtime's operators share."""

from functools import partial

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.value import Value
from cldnn.primitives.core.errors import Error

microsoft = partial(rule, domain="com.microsoft")


def summed(g: Context, x: Value, *others: Value | None) -> Value:
    terms = [x, *filter(None, others)]
    return g.add(p.Eltwise, terms, "sum") if terms[1:] and x.size else x


def channels_first(g: Context, x: Value, is_last: int) -> Value:
    return g.add(p.Permute, x, (0, x.rank - 1, *range(1, x.rank - 1))) if is_last else x


def channels_back(g: Context, x: Value, is_last: int) -> Value:
    return g.add(p.Permute, x, (0, *range(2, x.rank), 1)) if is_last else x


def refuse_inputs(**inputs: Value | None) -> None:
    for name, input in inputs.items():
        if input:
            raise Error(
                f"its input {name} is not supported; use the model as it was before that optimisation"
            )
