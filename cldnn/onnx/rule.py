"""A rule turns one operator into primitives. Its signature says what it understands:

    def squeeze(g: Context, x: Value, axes: list[int] | None = None, *, mode: Literal["a", "b"]) -> Value

Positional parameters take the inputs. One that is no `Value` decides a shape, so it is evaluated first.
Any parameter takes the attribute of its name, which lets one rule serve all opsets. No other attribute is
accepted, nor a value outside a `Literal`. Defaults come from the operator's schema, for the model's opset.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import onnx
from onnx import defs

OLDEST_OPSET, NEWEST_OPSET = 7, 29

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """Those after the context."""
        return dict(list(inspect.signature(self.function).parameters.items())[1:])

    @property
    def follows_definition(self) -> bool:
        """Whether it runs the function that ONNX defines the operator by, which takes every attribute."""
        return "definition" in self.parameters

    def input_kind(self, position: int) -> Any:
        positional = [each for each in self.parameters.values() if each.kind != each.KEYWORD_ONLY]
        return (
            _without_none(positional[min(position, len(positional) - 1)].annotation) if positional else None
        )

    def choices(self, attribute: str) -> tuple[object, ...]:
        """The values that it is limited to, if it is."""
        kind = _without_none(self.parameters[attribute].annotation)
        return get_args(kind) if get_origin(kind) is Literal else ()


RULES: dict[tuple[str, str], Rule] = {}


def rule(*operators: str, domain: str = "") -> Callable[[F], F]:
    def register(function: F) -> F:
        RULES.update(dict.fromkeys(((domain, operator) for operator in operators), Rule(function)))
        return function

    return register


def newest_opset() -> int:
    """That both the rules and the installed onnx know."""
    return min(NEWEST_OPSET, defs.onnx_opset_version())


def rule_of(node: onnx.NodeProto) -> Rule | None:
    return RULES.get((node.domain, node.op_type))


def opset_for(node: onnx.NodeProto, opsets: Mapping[str, int]) -> int:
    """ONNX Runtime's optimiser writes layer norms into models from before the standard had them."""
    opset = opsets.get(node.domain, 0)
    return max(opset, 17) if node.op_type == "LayerNormalization" else opset


def schema_of(node: onnx.NodeProto, opset: int) -> defs.OpSchema | None:
    found = not node.domain and defs.has(node.op_type, opset)
    return defs.get_schema(node.op_type, opset) if found else None


def _without_none(kind: Any) -> Any:
    if get_origin(kind) in (UnionType, Union):
        return next(option for option in get_args(kind) if option is not NoneType)
    return kind
