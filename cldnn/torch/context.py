"""A rule turns one ATen operator into primitives. It builds with the ONNX importer's context and rules.

It takes all the arguments of the operator's schema by position, with a `Value` for each tensor. If it raises
an `Error`, the operator runs in PyTorch.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import onnx

from cldnn.onnx.context import Context
from cldnn.onnx.functions import Functions
from cldnn.onnx.rule import RULES as ONNX_RULES
from cldnn.onnx.rule import newest_opset
from cldnn.onnx.value import Value
from cldnn.primitives.core.dtypes import ALL_FLOATS, DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import is_symbolic
from cldnn.primitives.core.sources import RUN
from cldnn.primitives.expr.expression import Expr, Noise, Operand, Read, number, real
from cldnn.training.backward import derive_gradients

F = TypeVar("F", bound=Callable[..., Any])
Argument: TypeAlias = Value | float

RULES: dict[str, Callable[..., Any]] = {}
"""By an operator's name, with or without its overload: `add`, or `max.dim`."""


def rule(*operators: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


def rule_for(target: Any) -> Callable[..., Any] | None:
    if getattr(target, "namespace", None) not in ("aten", "prims"):
        return None
    name = str(target).removeprefix("aten.")
    return RULES.get(name) or RULES.get(name.rpartition(".")[0])


def require(condition: object, lack: str) -> None:
    if not condition:
        raise Error(f"cldnn lacks it {lack}")


class AtenContext(Context):
    node: Any
    """The one that is being imported."""
    results: Sequence[Value | None]
    """The shape and dtype that PyTorch has inferred for each of its results. They have no nodes."""

    def __init__(self, reserved: Sequence[str]) -> None:
        super().__init__(reserved, lambda _: None, Functions(onnx.ModelProto()), ())
        self.version = newest_opset()

    @property
    def result(self) -> Value:
        return next(filter(None, self.results))

    def as_result(self, term: Operand, position: int | None = None) -> Value:
        """A node with `term` at each position of the result."""
        result = self.result if position is None else self.results[position]
        assert result
        return self.compute(term, result.shape, result.dtype)

    def read(self, argument: Argument, dtype: DType | None = None) -> Expr:
        """For arithmetic in that type, which is by default the result's."""
        is_real = (dtype or self.result.dtype) in ALL_FLOATS
        if isinstance(argument, Value):
            return real(argument.read) if is_real and not argument.is_float else argument.read
        if is_symbolic(argument):
            return real(argument) if is_real else number(argument)
        return number(float(argument) if is_real else int(argument))

    def by_onnx(self, operator: str, *arguments: Any, **attributes: Any) -> Value:
        self.operator, self.outputs = operator, len(self.results)
        value: Value = ONNX_RULES["", operator].function(self, *arguments, **attributes)
        return value

    def noise(self, seed: float | None = None) -> Expr:
        """It follows the number of the run, which each call draws from PyTorch's generator."""
        self.draws[scope := self.builder.scope] += 1
        stream = zlib.crc32(f"{scope} {self.draws[scope]}".encode()) >> 1
        return Noise(RUN, seed=Read(self.constant(stream, DType.i32).id))

    def gradients(self, forward: Callable[..., Value], inputs: Sequence[Value], grad: Value) -> list[Value]:
        """Those of `forward(*inputs)`, as the trainer derives them. What is not needed is dropped later."""
        builder, scope = self.builder, self.builder.scope
        # One tensor may be given twice, and has a gradient for each.
        own = [x if inputs.count(x) == 1 else self.map(x.read, x.dtype) for x in inputs]
        with builder.expanding():
            known = len(builder.primitives)
            output = forward(*own)
            nodes = [*map(self.primitive, own), *list(builder.primitives.values())[known:]]
            found = derive_gradients(builder, nodes, output.id, grad.id, {x.id for x in own})
        builder.scope = scope
        return [self.value(found[x.id]) for x in own]
